//! Arrays seen as a table's rows.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use stridewise::{Column, DType, Result, Table};
use stridewise_core::error::bail;
use stridewise_table::format::Format;
use stridewise_table::format::bundle::Entry;
use stridewise_table::format::tables::Part;

use super::{ArrayColumn, Arrays, Named, RowsAre, blame};
use crate::shapes::Shapes;

/// The columns of a table in which each array is a row.
pub(super) const NAME_COLUMN: &str = "name";
const ARRAY_COLUMN: &str = "array";
/// About how much is copied into one part of the table.
const PART_BYTES: u64 = 32 << 20;
/// Such rows cost time and memory here, but nothing in a file, which may claim any number.
const MAX_EMPTY_ROWS: usize = 1 << 24;

/// Columns whose rows are read when they are wanted.
pub(crate) struct ArrayTable {
    pub rows: usize,
    pub columns: Vec<(String, ArrayColumn)>,
    /// What each row was called, if it had a name.
    names: Option<Vec<String>>,
    pub arrays: Arc<Arrays>,
    /// The dtype that each array is to have.
    dtypes: Vec<DType>,
    /// What a row takes in the columns that are one array each.
    stacked_bytes: usize,
}

/// The arrays of a column: one whose first axis runs along the rows, or one for each row.
enum Members {
    Stacked(usize),
    Numbered(Vec<(usize, usize)>),
}

impl ArrayTable {
    /// The table of `arrays`, each of which is to have its dtype in `dtypes`. Unless `rows` says what
    /// a row is, this takes the first way that suits them, in the order of the manual's list.
    pub fn new(arrays: &Arc<Arrays>, dtypes: Vec<DType>, rows: Option<RowsAre>) -> Result<Self> {
        let arrays = arrays.clone();
        let table =
            Self { rows: 0, columns: Vec::new(), names: None, arrays, dtypes, stacked_bytes: 0 };
        match rows.map_or_else(|| table.suitable_rows(), Ok)? {
            RowsAre::Arrays => Ok(table.by_array()),
            RowsAre::Files => table.by_file(),
            RowsAre::FirstAxis => table.by_first_axis(),
        }
    }

    fn suitable_rows(&self) -> Result<RowsAre> {
        let arrays = &self.arrays;
        if arrays.is_collection && self.files_agree() {
            return Ok(RowsAre::Files);
        }
        let count = self.dtypes.len();
        let kinds = self.kinds().len();
        let are_columns = match arrays.is_collection {
            true => count > 1 && kinds == count,
            false => {
                count == 1 || kinds > 1 || arrays.entries().iter().all(|e| numbered(e).is_some())
            }
        };
        if are_columns && self.first_axes().is_ok() {
            return Ok(RowsAre::FirstAxis);
        }
        if arrays.are_rows() {
            self.require_alike(0..count)?;
        }
        Ok(RowsAre::Arrays)
    }

    /// The dtype and the rank, which the rows of a column must share.
    fn kind(&self, index: usize) -> (DType, usize) {
        (self.dtypes[index], self.arrays.entries()[index].shape.len())
    }

    fn kinds(&self) -> Vec<(DType, usize)> {
        let mut seen = HashSet::new();
        (0..self.dtypes.len()).map(|i| self.kind(i)).filter(|kind| seen.insert(*kind)).collect()
    }

    fn require_alike(&self, mut members: impl Iterator<Item = usize>) -> Result<()> {
        let Some(first) = members.next() else { return Ok(()) };
        let Some(other) = members.find(|&i| self.kind(i) != self.kind(first)) else {
            return Ok(());
        };
        let [this, that] = [other, first]
            .map(|i| format!("{} {:?}", self.dtypes[i], self.arrays.entries()[i].shape));
        let [here, there] = [other, first].map(|i| self.arrays.place(i));
        bail!(
            Value,
            "{here}: {this} cannot share a column with {that} of {there}, since rows have one dtype \
             and one rank; see --dtype, --skip and --rows"
        )
    }

    fn add_listed(&mut self, name: &str, members: &[(usize, usize)]) {
        let arrays = self.arrays.clone();
        let mut rows = vec![None; self.rows];
        let mut shapes = Shapes::default();
        members.iter().for_each(|&(row, index)| rows[row] = Some(index));
        rows.iter().for_each(|row| shapes.add(row.map(|i| arrays.entries()[i].shape.as_slice())));
        let dtype = self.dtypes[members[0].1];
        self.columns.push((name.to_owned(), ArrayColumn::Listed { arrays, rows, dtype, shapes }));
    }

    /// Arrays of differing kinds go to differing columns, and are null in the others.
    fn by_array(mut self) -> Self {
        self.rows = self.dtypes.len();
        self.names = Some(self.arrays.entries().iter().map(|entry| entry.name.clone()).collect());
        let kinds = self.kinds();
        for &(dtype, rank) in &kinds {
            let members = (0..self.rows).filter(|&i| self.kind(i) == (dtype, rank)).map(|i| (i, i));
            let name =
                if kinds.len() == 1 { ARRAY_COLUMN.into() } else { format!("{dtype}_{rank}d") };
            self.add_listed(&name, &members.collect::<Vec<_>>());
        }
        self
    }

    /// For each name within the files, the files that have it and their arrays.
    fn by_key(arrays: &Arrays) -> Vec<(&str, Vec<(usize, usize)>)> {
        let origins = arrays.origins.iter().enumerate();
        grouped(origins.map(|(index, (file, key))| (key.as_str(), (*file, index))))
    }

    /// Whether the files are several bundles of the same names.
    fn files_agree(&self) -> bool {
        let files = &self.arrays.bundles;
        files.len() > 1
            && files.iter().all(|file| file.format != Format::Npy)
            && Self::by_key(&self.arrays).iter().all(|(_, members)| members.len() == files.len())
    }

    fn by_file(mut self) -> Result<Self> {
        self.rows = self.arrays.bundles.len();
        for (key, members) in Self::by_key(&self.arrays.clone()) {
            self.require_alike(members.iter().map(|&(_, index)| index))?;
            self.add_listed(key, &members);
        }
        let stems = self.arrays.bundles.iter().map(|file| file.stem.clone());
        let is_free = self.columns.iter().all(|(name, _)| name != NAME_COLUMN);
        self.names = is_free.then(|| stems.collect());
        Ok(self)
    }

    /// The count of rows, and the arrays of each column. Those named like `x.0` and `x.1` are the
    /// rows of a column `x`, which is how a ragged column is written.
    fn first_axes(&self) -> Result<(usize, Vec<(String, Members)>)> {
        let entries = self.arrays.entries();
        let keyed = entries.iter().enumerate().map(|(index, entry)| match numbered(entry) {
            Some((column, row)) => ((column, true), (row, index)),
            None => ((entry.name.as_str(), false), (0, index)),
        });
        let groups = grouped(keyed);
        let length = |index: usize| entries[index].shape.first().copied();
        let stacked = groups.iter().find(|((_, is_numbered), _)| !is_numbered);
        let longest = groups.iter().map(|(_, members)| members.len()).max().unwrap_or(0);
        let rows = stacked.and_then(|(_, members)| length(members[0].1)).unwrap_or(longest);
        let (mut columns, mut names) = (Vec::new(), HashSet::new());
        for ((name, is_numbered), members) in groups {
            let mut taken = HashSet::new();
            let mut fits = |&(row, index): &(usize, usize)| match is_numbered {
                true => row < rows && taken.insert(row),
                false => length(index) == Some(rows),
            };
            let misfit = members.iter().find(|member| !fits(member));
            if let Some(&(_, index)) = misfit.or(members.first().filter(|_| !names.insert(name))) {
                let (place, shape) = (self.arrays.place(index), &entries[index].shape);
                bail!(
                    Value,
                    "{place}: with shape {shape:?} it does not fit a table of {rows} rows; see --skip and --rows"
                );
            }
            self.require_alike(members.iter().map(|&(_, index)| index))?;
            let first = members[0].1;
            columns.push((
                name.to_owned(),
                if is_numbered { Members::Numbered(members) } else { Members::Stacked(first) },
            ));
        }
        Ok((rows, columns))
    }

    fn by_first_axis(mut self) -> Result<Self> {
        let (rows, columns) = self.first_axes()?;
        if rows > MAX_EMPTY_ROWS && rows > self.arrays.nbytes() {
            let label = &self.arrays.label;
            bail!(
                Format,
                "{label}: {rows} rows that hold no values; the limit is {MAX_EMPTY_ROWS}"
            );
        }
        self.rows = rows;
        for (name, members) in columns {
            match members {
                Members::Numbered(members) => self.add_listed(&name, &members),
                Members::Stacked(index) => {
                    self.stacked_bytes += self.arrays.entries()[index].nbytes / rows.max(1);
                    let column = Column::from_tensor(self.arrays.get(index)?)?;
                    self.columns.push((name, ArrayColumn::Stacked(column, self.dtypes[index])));
                }
            }
        }
        Ok(self)
    }

    /// Fails if the rows are arrays of differing kinds, each null in the others' columns.
    pub fn require_whole_rows(&self) -> Result<()> {
        let is_split = self.names.is_some() && self.rows == self.dtypes.len();
        if is_split { self.require_alike(0..self.rows) } else { Ok(()) }
    }

    /// The arrays that are a row of some column.
    fn arrays_at(&self, row: usize) -> impl Iterator<Item = usize> {
        self.columns.iter().filter_map(move |(_, column)| column.array_at(row))
    }

    /// How an error refers to a row: by its number, and by its file if there is any doubt.
    pub fn name_of_row(&self, row: usize) -> String {
        let Arrays { bundles, origins, .. } = &*self.arrays;
        match self.arrays_at(row).next().filter(|_| bundles.len() > 1) {
            Some(index) => format!("row {row} (in {})", bundles[origins[index].0].file),
            None => format!("row {row}"),
        }
    }

    /// Divides the rows into parts of a bounded size, and of at most `most_rows`: one part at least.
    pub fn parts(&self, most_rows: usize) -> Vec<Part> {
        let entries = self.arrays.entries();
        let empty = Part { rows: 0, bytes: 0, piece_rows: most_rows, is_seekable: true };
        let mut parts = vec![empty];
        for row in 0..self.rows {
            if parts.last().is_some_and(|part| part.rows == most_rows || part.bytes >= PART_BYTES) {
                parts.push(empty);
            }
            // A mapped file takes a page at least, and only so many may be mapped at once.
            let listed = self.arrays_at(row).map(|index| entries[index].nbytes.max(4096));
            let part = parts.last_mut().expect("there is one from the start");
            part.rows += 1;
            part.bytes += (self.stacked_bytes.max(1) + listed.sum::<usize>()) as u64;
        }
        parts
    }

    /// Some of the rows, as a table.
    pub fn slice(&self, rows: Range<usize>) -> Result<Table> {
        let mut table = Table::default();
        if let Some(names) = &self.names {
            table = table.with_strings(NAME_COLUMN, names[rows.clone()].iter().map(Some))?;
        }
        for (name, column) in &self.columns {
            let place = format_args!("{}: column {name:?}", self.arrays.label);
            let column = column.slice(rows.clone()).map_err(|error| blame(error, place))?;
            table = table.with_column(name, column)?;
        }
        Ok(table)
    }

    /// The rows as tables of a bounded size: one at least.
    pub fn scan(&self) -> impl Iterator<Item = Result<Table>> {
        let mut end = 0;
        self.parts(usize::MAX).into_iter().map(move |part| {
            end += part.rows;
            self.slice(end - part.rows..end)
        })
    }
}

/// The column and the row that a name like `x.12` stands for.
fn numbered(entry: &Entry) -> Option<(&str, usize)> {
    let (column, digits) = entry.name.rsplit_once('.')?;
    Some((column, digits.parse().ok().filter(|_| !digits.starts_with('+'))?))
}

/// The values of each key, with the keys in the order of their first appearance.
fn grouped<K: Copy + Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (key, value) in pairs {
        let place = *places.entry(key).or_insert_with(|| {
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(value);
    }
    groups
}
