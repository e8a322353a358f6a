//! The names of a table's columns, which views of it share.

use std::collections::HashMap;
use std::fmt;

use stridewise_core::error::{Result, bail};

/// The most names in a message. Asking for an absent column of a wide table then costs little.
const MOST_SHOWN: usize = 100;

/// Names in order, which are found in constant time. A table from Arrow may repeat one.
#[derive(Clone, Default)]
pub(super) struct Names {
    list: Vec<String>,
    /// `None` for a name that is repeated.
    places: HashMap<String, Option<usize>>,
}

/// The first names, and how many others there are.
impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.list.split_at_checked(MOST_SHOWN) {
            Some((first, others @ [_, ..])) => write!(f, "{first:?} and {} more", others.len()),
            _ => write!(f, "{:?}", self.list),
        }
    }
}

impl Names {
    pub(super) fn list(&self) -> &[String] {
        &self.list
    }

    pub(super) fn push(&mut self, name: &str) {
        let place = Some(self.list.len());
        self.places.entry(name.into()).and_modify(|known| *known = None).or_insert(place);
        self.list.push(name.into());
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// The place of the one column of that name, if there is any.
    pub(super) fn find(&self, name: &str) -> Result<Option<usize>> {
        match self.places.get(name) {
            Some(None) => bail!(Value, "two columns are named {name:?}; rename one"),
            found => Ok(found.copied().flatten()),
        }
    }

    /// Fails if a name is repeated.
    pub(super) fn check_distinct(&self) -> Result<()> {
        self.list.iter().try_for_each(|name| self.find(name).map(drop))
    }

    /// Fails unless `other` has the same names, in any order.
    pub(super) fn check_same(&self, other: &Self) -> Result<()> {
        let (ours, theirs) = (&self.list, &other.list);
        if ours.len() != theirs.len() || !ours.iter().all(|name| other.contains(name)) {
            bail!(Value, "columns {theirs:?} differ from columns {ours:?}; select the same ones");
        }
        Ok(())
    }
}
