//! Named columns of one length: tensor columns, and Arrow columns of any other type.
//!
//! A table's column is an `Entry`: a list of chunks, as a [`Column`] is. The two stay apart because
//! a Column's chunks are checked and of one dtype, so that batching reads a row with no test and no
//! failure. An entry's may be unchecked, broken or of several types until they are first used.

mod arrays;
mod arrow60;
mod batches;
mod cells;
mod codes;
mod compare;
mod encoder;
mod entry;
mod fingerprint;
mod home;
mod labels;
mod names;
mod origin;
mod parts;
mod plan;
mod portable;
mod reference;
mod retype;
mod row_type;
mod stored;
mod value;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use arrow_schema::Metadata;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_store::location::Location;

use crate::column::parts::{resolve_range, wrap_indices};
use crate::column::{ArrowData, Column};
pub use cells::{Cell, Cells};
pub use codes::DictionaryCodes;
pub(crate) use encoder::TableEncoder;
use entry::{Entry, Picker};
pub use labels::Labels;
use names::Names;
pub use origin::Origin;
pub use portable::PortableEntry;
pub use reference::TableReference;
pub use value::Value;

/// Named columns of one length.
///
/// A column of tensors is checked when it is first used, so a broken one leaves the others usable.
/// Columns of other types, such as strings, stay as Arrow has them. No method copies values.
///
/// ```
/// # use stridewise_table::column::Column;
/// # use stridewise_table::table::Table;
/// # use stridewise_core::tensor::Tensor;
/// let pixels = Column::from_tensor(Tensor::from_vec(vec![0_u8; 12], &[3, 2, 2])?)?;
/// let table = Table::from_columns([("pixels", pixels)])?
///     .with_strings("label", [Some("cat"), Some("dog"), None])?;
/// assert_eq!(table.tensor_names(), ["pixels"]);
/// assert_eq!(table.take(&[1, 0])?.strings("label", None)?, [Some("dog".into()), Some("cat".into())]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Table {
    len: usize,
    names: Arc<Names>,
    /// One for each name.
    entries: Vec<Arc<Entry>>,
    metadata: Metadata,
    labels: Labels,
    home: Option<Arc<Location>>,
}

impl Table {
    /// A table of columns of one length.
    pub fn from_columns<N: AsRef<str>>(
        columns: impl IntoIterator<Item = (N, Column)>,
    ) -> Result<Self> {
        columns.into_iter().try_fold(Self::default(), |table, (name, column)| {
            if table.names.contains(name.as_ref()) {
                bail!(Value, "two columns are named {:?}", name.as_ref());
            }
            table.with_column(name.as_ref(), column)
        })
    }

    /// The table with `column` added, or put in the place of the column of that name.
    pub fn with_column(self, name: &str, column: Column) -> Result<Self> {
        self.with_entry(name, Entry::from_column(column))
    }

    /// The table with a column of strings added, or put in the place of the column of that name.
    pub fn with_strings<S: AsRef<str>>(
        self,
        name: &str,
        strings: impl IntoIterator<Item = Option<S>>,
    ) -> Result<Self> {
        self.with_arrow(name, &arrays::from_strings(strings)?)
    }

    /// As [`Table::with_strings`], for byte strings.
    #[doc(hidden)]
    pub fn with_bytes<B: AsRef<[u8]>>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<B>>,
    ) -> Result<Self> {
        self.with_arrow(name, &arrays::from_bytes(values)?)
    }

    /// As [`Table::with_column`], for Arrow arrays of any type.
    #[doc(hidden)]
    pub fn with_arrow(self, name: &str, data: &ArrowData) -> Result<Self> {
        self.with_stored(name, data, &Origin::default())
    }

    /// As [`Table::with_arrow`], for arrays whose `origin` messages should name.
    #[doc(hidden)]
    pub fn with_stored(self, name: &str, data: &ArrowData, origin: &Origin) -> Result<Self> {
        self.with_entry(name, Entry::from_arrays(data, origin))
    }

    fn with_entry(mut self, name: &str, entry: Entry) -> Result<Self> {
        if let Some((other, _)) = self.columns().find(|(other, _)| *other != name)
            && entry.len() != self.len
        {
            let (len, expected) = (entry.len(), self.len);
            bail!(Value, "column {name:?} has {len} rows, but column {other:?} has {expected}");
        }
        self.len = entry.len();
        self.labels.forget(name);
        match self.names.find(name)? {
            Some(place) => self.entries[place] = Arc::new(entry),
            None => self.push(name, Arc::new(entry)),
        }
        Ok(self)
    }

    /// The table of entries that each have `len` rows.
    fn from_entries<N: AsRef<str>>(
        len: usize,
        entries: impl IntoIterator<Item = (N, Arc<Entry>)>,
        metadata: Metadata,
    ) -> Self {
        let labels = Labels::of_metadata(&metadata);
        let mut table = Self { len, metadata, labels, ..Self::default() };
        entries.into_iter().for_each(|(name, entry)| table.push(name.as_ref(), entry));
        table
    }

    fn push(&mut self, name: &str, entry: Arc<Entry>) {
        Arc::make_mut(&mut self.names).push(name);
        self.entries.push(entry);
    }

    /// The table with these pairs added to its metadata.
    pub fn with_metadata<K: Into<String>, V: Into<String>>(
        mut self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.metadata.extend(pairs);
        self.labels = self.labels.or(&Labels::of_metadata(&self.metadata));
        self
    }

    /// The rows of `tables` one after another, with the first one's metadata. They must have the
    /// same columns, in any order. Shapes and dialects may differ, and so may the widths of numbers,
    /// which are widened without loss. The names of a label column's classes must not differ.
    pub fn concat(tables: &[Self]) -> Result<Self> {
        let [first, rest @ ..] = tables else { bail!(Value, "there are no tables to join") };
        if rest.is_empty() {
            return Ok(first.clone());
        }
        let mut columns = vec![Vec::with_capacity(tables.len()); first.entries.len()];
        let mut len = 0_usize;
        let mut labels = first.labels.clone();
        for table in tables {
            labels.check_same(&table.labels, &first.names)?;
            labels = labels.or(&table.labels);
            let entries = table.entries_named(&first.names)?;
            columns.iter_mut().zip(entries).for_each(|(column, entry)| column.push(entry));
            let sum = len.checked_add(table.len).filter(|&sum| sum <= isize::MAX as usize);
            len = sum.ok_or_else(|| error!(Overflow, "the joined tables have too many rows"))?;
        }
        let entries = columns.iter().map(|column| Entry::concat(column).map(Arc::new));
        let home = Self::common_home(tables);
        Ok(Self { labels, home, ..first.with_entries(len, entries.collect::<Result<_>>()?) })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The names of all columns.
    pub fn column_names(&self) -> Vec<&str> {
        self.columns().map(|(name, _)| name).collect()
    }

    /// The names of the columns whose type is that of tensors or of numbers.
    pub fn tensor_names(&self) -> Vec<&str> {
        let tensors = self.columns().filter(|(_, entry)| entry.row_type.holds_tensors);
        tensors.map(|(name, _)| name).collect()
    }

    /// The pairs of the Arrow schema's metadata, by key.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The tensors of a column, or of a struct's child if `name` is like `"struct.child"`.
    pub fn column(&self, name: &str) -> Result<Column> {
        self.entry(name)?.column(name)
    }

    /// The Arrow type that a column came in, in words; `None` if it did not come from Arrow.
    #[doc(hidden)]
    pub fn stored_type(&self, name: &str) -> Result<Option<String>> {
        Ok(self.entry(name)?.row_type.stored.as_ref().map(|field| {
            match field.extension_type_name() {
                Some(extension) => extension.into(),
                None => field.data_type().to_string(),
            }
        }))
    }

    /// A view of a range of rows.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let rows = resolve_range(rows, self.len)?;
        self.map(rows.len(), |_, entry| entry.slice(rows.clone()))
    }

    /// A view of the listed rows. Negative indices count from the end.
    pub fn take(&self, indices: &[i64]) -> Result<Self> {
        let mut picker = Picker::new(wrap_indices(indices, self.len)?.into());
        self.map(indices.len(), |_, entry| picker.pick(entry))
    }

    /// The table of the listed columns or children of structs, in the listed order.
    pub fn select<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<Self> {
        self.select_by(names, Self::entry)
    }

    fn select_by<N: AsRef<str>>(
        &self,
        names: impl IntoIterator<Item = N>,
        find: fn(&Self, &str) -> Result<Arc<Entry>>,
    ) -> Result<Self> {
        let mut chosen = self.without_columns();
        for name in names {
            let name = name.as_ref();
            if chosen.names.contains(name) {
                bail!(Value, "column {name:?} is selected twice");
            }
            chosen.push(name, find(self, name)?);
        }
        Ok(chosen)
    }

    fn columns(&self) -> impl Iterator<Item = (&str, &Arc<Entry>)> {
        self.names.list().iter().map(String::as_str).zip(&self.entries)
    }

    /// The entries in the order of `names`, which must be the table's own in some order.
    fn entries_named(&self, names: &Arc<Names>) -> Result<Vec<Arc<Entry>>> {
        if Arc::ptr_eq(names, &self.names) || names.list() == self.names.list() {
            return Ok(self.entries.clone());
        }
        names.check_same(&self.names)?;
        names.list().iter().map(|name| self.entry(name)).collect()
    }

    fn map(
        &self,
        len: usize,
        mut change: impl FnMut(&str, &Arc<Entry>) -> Result<Entry>,
    ) -> Result<Self> {
        let entries = self.columns().map(|(name, entry)| change(name, entry).map(Arc::new));
        Ok(self.with_entries(len, entries.collect::<Result<_>>()?))
    }

    /// A table with the same names and metadata, and other rows.
    fn with_entries(&self, len: usize, entries: Vec<Arc<Entry>>) -> Self {
        let metadata = self.metadata.clone();
        let labels = self.labels.clone();
        Self { len, names: self.names.clone(), entries, metadata, labels, home: self.home.clone() }
    }

    /// A table with the same length and metadata, to push columns onto.
    fn without_columns(&self) -> Self {
        Self { names: Arc::default(), ..self.with_entries(self.len, Vec::new()) }
    }

    /// The column of exactly that name, or else the child that the name's dots lead to.
    fn entry(&self, name: &str) -> Result<Arc<Entry>> {
        if let Some(place) = self.names.find(name)? {
            return Ok(self.entries[place].clone());
        }
        for (dot, _) in name.match_indices('.') {
            let parent = self.names.find(&name[..dot])?.map(|place| &self.entries[place]);
            if let Some(child) = parent.and_then(|parent| parent.descendant(&name[dot + 1..])) {
                return Ok(child);
            }
        }
        self.labels.check_not_withheld(name)?;
        bail!(Key, "no column {name:?}; the columns are {}", self.names)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} rows, columns={:?})", self.len, self.column_names())
    }
}

/// Names the column in `error`.
fn in_column(error: Error, name: &str) -> Error {
    error.within(format_args!("column {name:?}"))
}
