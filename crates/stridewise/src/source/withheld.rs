//! A lazy table whose secrets were left out of its stored form.
//!
//! Such a table keeps its length, its columns and its identity, so the checkpoint that holds it
//! still loads, and so does the state of a Loader over it. Only reading it fails.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stridewise_core::error::{Error, Result, error};
use stridewise_store::file::SavedFile;
use stridewise_store::foreign::ForeignFileSystem;
use stridewise_store::storage::Storage;
use stridewise_store::system::{Contents, Stat};
use stridewise_table::format::tables::Shards;
use stridewise_table::table::Table;

use super::LazyTable;
use super::operation::Operation;
use super::origin::Origin;

/// Pickles hold this as JSON, so every later release must read it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Withheld {
    /// What [`Shards::withheld`] gives.
    Shards(String),
    /// What [`LazyTable::saved`] gives. Files have no footers, so restoring them reads nothing.
    Files(Value),
}

#[doc(hidden)]
impl LazyTable {
    /// Whether any of its files is reached through its storage options.
    pub fn is_remote(&self) -> bool {
        self.files().iter().any(|file| !file.is_local())
    }

    /// Whether any of its URLs has a password or a signature.
    pub fn has_secret_urls(&self) -> bool {
        self.files().iter().any(|file| !file.is_local() && file.saved().has_secret())
    }

    /// The table as it was opened, before any other call, as JSON that holds no secret.
    pub fn withheld(&self) -> Result<String> {
        let withheld = match &self.origin {
            Origin::Shards(shards) => Withheld::Shards(shards.withheld()?),
            Origin::Files(_) | Origin::Custom(_) => {
                let mut saved = serde_json::from_str(&self.saved()?).map_err(damaged)?;
                remove_secrets(&mut saved)?;
                Withheld::Files(saved)
            }
        };
        serde_json::to_string(&withheld).map_err(damaged)
    }

    /// The table that [`LazyTable::withheld`] describes. It makes no request, then or later.
    pub fn from_withheld(withheld: &str) -> Result<Self> {
        let storage = Storage::with_foreign(Vec::new(), Some(Arc::new(OutOfReach)), true);
        match serde_json::from_str(withheld).map_err(damaged)? {
            Withheld::Shards(shards) => {
                Self::of(Origin::Shards(Shards::from_withheld(&shards, &storage, refusal())?))
            }
            Withheld::Files(saved) => Self::restore(&saved.to_string(), &storage),
        }
    }

    /// The calls that decide its rows, by which a Loader's state knows it.
    pub fn calls_choosing_rows(&self) -> &str {
        &self.calls.choosing_rows
    }

    /// A withheld table after a map and any later calls, which gave `schema`. The function would
    /// never be called.
    pub fn with_withheld_maps(&self, schema: Option<Table>, calls_choosing_rows: String) -> Self {
        let map = Operation::Map(Arc::new(|_| Err(refusal())));
        let mut table = self.then(map, schema).noting(".map(...)");
        Arc::make_mut(&mut table.calls).choosing_rows = calls_choosing_rows;
        table
    }
}

/// Changes every [`SavedFile`] in `saved`.
fn remove_secrets(saved: &mut Value) -> Result<()> {
    match saved {
        Value::Object(parts) if parts.contains_key("stat") => {
            let file = SavedFile::deserialize(&*saved).map_err(damaged)?;
            *saved = serde_json::to_value(file.without_secrets()).map_err(damaged)?;
            Ok(())
        }
        Value::Object(parts) => parts.values_mut().try_for_each(remove_secrets),
        Value::Array(items) => items.iter_mut().try_for_each(remove_secrets),
        _ => Ok(()),
    }
}

fn damaged(cause: serde_json::Error) -> Error {
    error!(Value, "this is not a saved LazyTable: {cause}").caused_by(cause)
}

fn refusal() -> Error {
    let message = "this table comes from a pickle, which left out the secrets in its \
                   storage_options, filesystem or URLs: open it again with them. A table that takes \
                   its credentials from the environment loses nothing in a pickle";
    Error::os(libc::EACCES, message)
}

/// Trying without the secrets could read as another user, or wait for a service that is not there.
struct OutOfReach;

impl ForeignFileSystem for OutOfReach {
    fn stat(&self, _name: &str) -> Result<Stat> {
        Err(refusal())
    }

    fn is_folder(&self, _name: &str) -> Result<bool> {
        Err(refusal())
    }

    fn list(&self, _folder: &str, _recursive: bool) -> Result<Contents> {
        Err(refusal())
    }

    fn read(&self, _name: &str, _stat: &Stat, _start: usize, _out: &mut [u8]) -> Result<()> {
        Err(refusal())
    }

    fn put(&self, _local: &Path, _name: &str) -> Result<()> {
        Err(refusal())
    }

    fn remove(&self, _name: &str) -> Result<()> {
        Err(refusal())
    }
}
