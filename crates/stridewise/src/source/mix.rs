//! Several tables drawn from as one.

use std::fmt;

use stridewise_core::error::{Result, bail};
use stridewise_table::table::Table;

use crate::expr::Expr;
use crate::order::Weights;
use crate::source::LazyTable;

/// A [`Loader`](crate::Loader)'s rows, drawn from several tables, lazy or not.
///
/// An epoch has as many rows as the sources together. A rank goes through its whole share of a
/// source before it repeats a row. Only the columns that fields use must agree, in their types and
/// in the classes that they number.
///
/// ```
/// use stridewise::{Collator, Column, Field, Loader, LoaderOptions, Mix, Table, Tensor};
///
/// let table = |rows| {
///     let values = Tensor::from_vec(vec![0_u8; rows], &[rows])?;
///     Table::from_columns([("value", Column::from_tensor(values)?)])
/// };
/// let mix = Mix::new([("web", table(90)?), ("code", table(10)?)])?
///     .weights([("web", 3.0), ("code", 1.0)])?
///     .column("source")?;
/// let collator = Collator::new([("source", Field::new())])?;
/// let loader = Loader::new(&mix, collator, LoaderOptions::new().batch_size(100))?;
/// let batch = loader.iter().next().unwrap()?;
/// assert_eq!(batch.tensor("source")?.as_slice::<i64>()?.iter().sum::<i64>(), 25);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone)]
pub struct Mix {
    /// Empty for a table on its own, which a Loader takes as a mix of one.
    pub(crate) names: Vec<String>,
    pub(crate) sources: Vec<MixSource>,
    pub(crate) weights: Option<Weights>,
    pub(crate) by: Option<Expr>,
    pub(crate) column: Option<String>,
}

/// One of the tables of a [`Mix`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MixSource {
    /// Rows in memory, or in mapped files.
    Table(Table),
    /// Rows that are read as they are needed.
    Lazy(LazyTable),
}

impl From<Table> for MixSource {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

impl From<LazyTable> for MixSource {
    fn from(table: LazyTable) -> Self {
        Self::Lazy(table)
    }
}

impl From<&Table> for Mix {
    fn from(table: &Table) -> Self {
        Self::unnamed(table.clone().into())
    }
}

impl From<&LazyTable> for Mix {
    fn from(table: &LazyTable) -> Self {
        Self::unnamed(table.clone().into())
    }
}

impl From<&Mix> for Mix {
    fn from(mix: &Mix) -> Self {
        mix.clone()
    }
}

impl MixSource {
    pub(crate) fn stored_rows(&self) -> usize {
        match self {
            Self::Table(table) => table.len(),
            Self::Lazy(table) => table.stored_rows(),
        }
    }

    /// See [`LazyTable::why_uncounted`].
    pub(crate) fn why_uncounted(&self) -> Option<&'static str> {
        match self {
            Self::Table(_) => None,
            Self::Lazy(table) => table.why_uncounted(),
        }
    }

    /// The columns without their rows, unless only a user's function could tell them.
    pub(crate) fn schema(&self) -> Result<Option<Table>> {
        match self {
            Self::Table(table) => table.slice(..0).map(Some),
            Self::Lazy(table) if table.is_mapped() => Ok(None),
            Self::Lazy(table) => table.schema().map(Some),
        }
    }
}

impl Mix {
    /// Named sources, each drawn from in proportion to its rows.
    pub fn new<N: Into<String>, S: Into<MixSource>>(
        sources: impl IntoIterator<Item = (N, S)>,
    ) -> Result<Self> {
        let mut mix =
            Self { names: Vec::new(), sources: Vec::new(), weights: None, by: None, column: None };
        for (name, source) in sources {
            let name = name.into();
            if mix.names.contains(&name) {
                bail!(Value, "two sources are named {name:?}");
            }
            mix.names.push(name);
            mix.sources.push(source.into());
        }
        if mix.sources.is_empty() {
            bail!(Value, "a mix needs at least one source");
        }
        Ok(mix)
    }

    pub(crate) fn unnamed(source: MixSource) -> Self {
        Self { names: Vec::new(), sources: vec![source], weights: None, by: None, column: None }
    }

    /// The same mix, with every lazy table [settled](LazyTable::settled).
    pub(crate) fn settled(mut self) -> Result<Self> {
        for (number, source) in self.sources.iter_mut().enumerate() {
            if let MixSource::Lazy(table) = source {
                *table = table.settled().map_err(|error| match self.names.get(number) {
                    Some(name) => error.within(format_args!("source {name:?}")),
                    None => error,
                })?;
            }
        }
        Ok(self)
    }

    /// Refuses sources that number the classes of one of `columns` differently.
    pub(crate) fn check_classes(&self, columns: &[String]) -> Result<()> {
        let mut earlier: Vec<(&String, Table)> = Vec::new();
        for (name, source) in self.names.iter().zip(&self.sources) {
            let stored = match source {
                MixSource::Table(table) => table.clone(),
                MixSource::Lazy(table) if !table.is_mapped() => table.schema()?,
                // A map may be there to renumber the labels, so a mapped table's stored classes
                // prove nothing. Folders are still compared, since `classes` is the way to renumber
                // those.
                MixSource::Lazy(table) if table.classes().is_none() => continue,
                MixSource::Lazy(table) => table.stored().clone(),
            };
            let used =
                stored.select(columns.iter().filter(|name| stored.select([name]).is_ok()))?;
            for (other, theirs) in &earlier {
                let name_both = format!("sources {other:?} and {name:?}");
                theirs.check_same_classes(&used).map_err(|error| error.within(name_both))?;
            }
            if used.has_classes() && !used.column_names().is_empty() {
                earlier.push((name, used));
            }
        }
        Ok(())
    }

    /// Gives each source this share of the rows. The weights need not add up to 1.
    pub fn weights<N: AsRef<str>>(
        self,
        weights: impl IntoIterator<Item = (N, f64)>,
    ) -> Result<Self> {
        self.schedule([(0, weights)])
    }

    /// Gives the sources [`weights`](Self::weights) that change. Each entry starts after so many
    /// rows, or tokens, of all lanes together, and the first after 0.
    pub fn schedule<N: AsRef<str>, W: IntoIterator<Item = (N, f64)>>(
        mut self,
        entries: impl IntoIterator<Item = (u64, W)>,
    ) -> Result<Self> {
        let entry = |(start, weights)| Ok((start, self.shares(weights)?));
        let entries = entries.into_iter().map(entry).collect::<Result<Weights>>()?;
        let starts: Vec<_> = entries.iter().map(|(start, _)| *start).collect();
        if starts.first() != Some(&0) || !starts.is_sorted_by(|a, b| a < b) {
            bail!(Value, "the starts of a schedule must begin with 0 and grow, but are {starts:?}");
        }
        self.weights = Some(entries);
        Ok(self)
    }

    /// Makes the weights shares of the lengths of `lengths`, such as tokens, and not of rows.
    pub fn by(mut self, lengths: impl Into<Expr>) -> Result<Self> {
        let lengths = lengths.into();
        lengths.check()?;
        self.by = Some(lengths);
        Ok(self)
    }

    /// Each source's weight, so that they add up to 1.
    fn shares<N: AsRef<str>>(
        &self,
        weights: impl IntoIterator<Item = (N, f64)>,
    ) -> Result<Vec<f64>> {
        let mut given = vec![None; self.sources.len()];
        for (name, weight) in weights {
            let name = name.as_ref();
            let Some(source) = self.names.iter().position(|other| other == name) else {
                bail!(Value, "weights names {name:?}, but the sources are {:?}", self.names);
            };
            if !(weight.is_finite() && weight >= 0.0) {
                bail!(Value, "the weight of {name:?} must be a number from 0 up, not {weight}");
            }
            if weight > 0.0 && self.sources[source].stored_rows() == 0 {
                bail!(Value, "source {name:?} is empty, so its weight must be 0, not {weight}");
            }
            given[source] = Some(weight);
        }
        if let Some(source) = given.iter().position(Option::is_none) {
            bail!(Value, "weights lacks {:?}: give every source one, or 0", self.names[source]);
        }
        let total: f64 = given.iter().flatten().sum();
        if !(total.is_finite() && total > 0.0) {
            bail!(Value, "the weights must add up to a number above 0, not {total}");
        }
        Ok(given.into_iter().flatten().map(|weight| weight / total).collect())
    }

    /// Adds an int64 column of each row's source number, from 0.
    pub fn column(mut self, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        for (source, owner) in self.sources.iter().zip(&self.names) {
            if source.schema()?.is_some_and(|schema| schema.column_names().contains(&name.as_str()))
            {
                bail!(Value, "source {owner:?} has a column {name:?} already: choose another name");
            }
        }
        self.column = Some(name);
        Ok(self)
    }
}

impl fmt::Debug for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { names, weights, column, .. } = self;
        write!(f, "Mix({names:?}, weights={weights:?}, column={column:?})")
    }
}
