//! Named columns of one length: tensors, and whatever else is carried along.

#[cfg(feature = "arrow60")]
mod arrow60;
mod batches;
mod carried;
mod compare;
mod entry;
mod portable;
mod stored;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use arrow_schema::Metadata;
use stridewise_core::internal::ErrorMethods;
use stridewise_core::{Error, Result, bail, error};

use crate::column::parts::{resolve_range, wrap_indices};
use crate::{ArrowData, Column};
pub(crate) use batches::TableEncoder;
use entry::Entry;
pub use portable::PortableEntry;

/// Named columns of one length.
///
/// A column of tensors is checked when it is first used, so a broken one leaves the others usable.
/// Columns of other types, such as strings, are carried along. No method copies values.
///
/// ```
/// # use stridewise::{Column, Table, Tensor};
/// let pixels = Column::from_tensor(Tensor::from_vec(vec![0_u8; 12], &[3, 2, 2])?)?;
/// let table = Table::from_columns([("pixels", pixels)])?
///     .with_strings("label", [Some("cat"), Some("dog"), None])?;
/// assert_eq!(table.tensor_names(), ["pixels"]);
/// assert_eq!(table.take(&[1, 0])?.strings("label", None)?, [Some("dog".into()), Some("cat".into())]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Table {
    len: usize,
    entries: Vec<(String, Arc<Entry>)>,
    metadata: Metadata,
}

impl Table {
    /// A table of columns of one length.
    pub fn from_columns<N: AsRef<str>>(
        columns: impl IntoIterator<Item = (N, Column)>,
    ) -> Result<Self> {
        columns.into_iter().try_fold(Self::default(), |table, (name, column)| {
            if table.column_names().contains(&name.as_ref()) {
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
        self.with_arrow(name, &carried::from_strings(strings))
    }

    /// As [`Table::with_strings`], for byte strings.
    pub(crate) fn with_bytes<B: AsRef<[u8]>>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<B>>,
    ) -> Result<Self> {
        self.with_arrow(name, &carried::from_bytes(values))
    }

    /// As [`Table::with_column`], for Arrow arrays of any type.
    pub(crate) fn with_arrow(self, name: &str, data: &ArrowData) -> Result<Self> {
        self.with_entry(name, Entry::from_arrays(data, None))
    }

    fn with_entry(mut self, name: &str, entry: Entry) -> Result<Self> {
        if let Some((other, _)) = self.entries.iter().find(|(other, _)| other != name)
            && entry.len() != self.len
        {
            let (len, expected) = (entry.len(), self.len);
            bail!(Value, "column {name:?} has {len} rows, but column {other:?} has {expected}");
        }
        self.len = entry.len();
        match self.entries.iter_mut().find(|(other, _)| other == name) {
            Some((_, place)) => *place = Arc::new(entry),
            None => self.entries.push((name.into(), Arc::new(entry))),
        }
        Ok(self)
    }

    /// The table with these pairs added to its metadata.
    pub fn with_metadata<K: Into<String>, V: Into<String>>(
        mut self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.metadata.extend(pairs);
        self
    }

    /// The rows of `tables` one after another, with the first one's metadata. They must have the
    /// same columns, in any order; shapes and dialects may differ.
    pub fn concat(tables: &[Self]) -> Result<Self> {
        let [first, rest @ ..] = tables else { bail!(Value, "there are no tables to join") };
        if rest.is_empty() {
            return Ok(first.clone());
        }
        let names = first.column_names();
        let mut len = first.len;
        for table in rest {
            let others = table.column_names();
            if others.len() != names.len() || names.iter().any(|name| !others.contains(name)) {
                bail!(Value, "columns {others:?} differ from columns {names:?}");
            }
            let sum = len.checked_add(table.len).filter(|&sum| sum <= isize::MAX as usize);
            len = sum.ok_or_else(|| error!(Overflow, "the joined tables have too many rows"))?;
        }
        first.map(len, |name, _| {
            let entries = tables.iter().map(|table| table.entry(name));
            Ok(Entry::concat(&entries.collect::<Result<Vec<_>>>()?))
        })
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
        self.entries.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The names of the columns whose type is that of tensors or of numbers.
    pub fn tensor_names(&self) -> Vec<&str> {
        let tensors = self.entries.iter().filter(|(_, entry)| entry.holds_tensors());
        tensors.map(|(name, _)| name.as_str()).collect()
    }

    /// The pairs of the Arrow schema's metadata, by key.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The tensors of a column, or of a struct's child if `name` is like `"struct.child"`.
    pub fn column(&self, name: &str) -> Result<Column> {
        self.entry(name)?.column(name)
    }

    /// Whether `name` is a column of strings.
    pub(crate) fn holds_strings(&self, name: &str) -> Result<bool> {
        Ok(self.entry(name)?.fields().any(|field| carried::is_text(field.data_type())))
    }

    /// The Arrow type that a column came in, in words; `None` if it did not come from Arrow.
    pub(crate) fn stored_type(&self, name: &str) -> Result<Option<String>> {
        Ok(self.entry(name)?.fields().next().map(|field| match field.extension_type_name() {
            Some(extension) => extension.into(),
            None => field.data_type().to_string(),
        }))
    }

    /// The strings of a column or of a struct's child: all of them, or those at `indices`.
    pub fn strings(&self, name: &str, indices: Option<&[i64]>) -> Result<Vec<Option<String>>> {
        let entry = self.entry(name)?;
        let text = |row| Ok(entry.text(name, row)?.map(String::from));
        match indices {
            Some(indices) => wrap_indices(indices, self.len)?.into_iter().map(text).collect(),
            None => (0..self.len).map(text).collect(),
        }
    }

    /// A view of a range of rows.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let rows = resolve_range(rows, self.len)?;
        self.map(rows.len(), |_, entry| entry.slice(rows.clone()))
    }

    /// A view of the listed rows. Negative indices count from the end.
    pub fn take(&self, indices: &[i64]) -> Result<Self> {
        let rows: Arc<[usize]> = wrap_indices(indices, self.len)?.into();
        self.map(rows.len(), |_, entry| Ok(Entry::pick(entry.clone(), rows.clone())))
    }

    /// The table of the listed columns or children of structs, in the listed order.
    pub fn select<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<Self> {
        let mut entries: Vec<(String, _)> = Vec::new();
        for name in names {
            let name = name.as_ref();
            if entries.iter().any(|(other, _)| other == name) {
                bail!(Value, "column {name:?} is selected twice");
            }
            entries.push((name.into(), self.entry(name)?));
        }
        Ok(Self { len: self.len, entries, metadata: self.metadata.clone() })
    }

    fn map(&self, len: usize, change: impl Fn(&str, &Arc<Entry>) -> Result<Entry>) -> Result<Self> {
        let changed =
            |(name, entry): &(String, _)| Ok((name.clone(), Arc::new(change(name, entry)?)));
        let entries = self.entries.iter().map(changed).collect::<Result<_>>()?;
        Ok(Self { len, entries, metadata: self.metadata.clone() })
    }

    /// The column of exactly that name, or else the child that the name's dots lead to.
    fn entry(&self, name: &str) -> Result<Arc<Entry>> {
        let mut named = self.entries.iter().filter(|(other, _)| other == name);
        match (named.next(), named.next()) {
            (Some((_, entry)), None) => return Ok(entry.clone()),
            (Some(_), Some(_)) => bail!(Value, "two columns are named {name:?}"),
            (None, _) => {}
        }
        let child = |(parent, entry): &(String, Arc<Entry>)| {
            entry.descendant(name.strip_prefix(parent.as_str())?.strip_prefix('.')?)
        };
        let missing =
            || error!(Key, "no column {name:?}; the columns are {:?}", self.column_names());
        self.entries.iter().find_map(child).ok_or_else(missing)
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
