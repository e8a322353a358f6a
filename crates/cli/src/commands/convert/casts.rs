//! The options that say which dtype each tensor is to have.

use std::str::FromStr;

use stridewise::internal::{bail, warn};
use stridewise::{DType, Error, Result};

use crate::input::{Pattern, matching};

#[derive(clap::Args)]
pub(super) struct Casts {
    /// Cast the floating tensors to this; others are left alone
    #[arg(long, value_name = "T")]
    dtype: Option<DType>,

    /// Cast the tensors or columns that match, of any kind, as in input_ids=uint16; repeat it, or
    /// put commas between
    #[arg(long, value_name = "GLOB=TYPE", value_delimiter = ',')]
    cast: Vec<Cast>,

    /// Keep the tensors or columns that match as they are. The rest are cast if there is a --dtype
    /// or a --cast, and are otherwise left out
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<Pattern>,
}

#[derive(Clone)]
struct Cast {
    pattern: Pattern,
    dtype: DType,
}

impl FromStr for Cast {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((glob, dtype)) = text.rsplit_once('=') else {
            bail!(Value, "a cast is like input_ids=uint16, or '*=float16' for every tensor");
        };
        Ok(Self { pattern: Pattern::new(glob), dtype: dtype.parse()? })
    }
}

impl Casts {
    /// The globs of `--keep` if, for want of any cast, they pick what is to be written.
    pub fn take_selection(&mut self) -> Vec<Pattern> {
        let has_casts = self.dtype.is_some() || !self.cast.is_empty();
        if has_casts { Vec::new() } else { std::mem::take(&mut self.keep) }
    }

    /// Whether `--cast` spells out this name in full.
    pub fn names(&self, name: &str) -> bool {
        self.cast.iter().any(|cast| cast.pattern.text == name)
    }

    /// The dtype that each tensor is to be cast to, if any. A foreign type comes as `None`.
    ///
    /// `--keep` goes before the last `--cast` that matches, and that before `--dtype`.
    pub fn plan(&self, names: &[&str], dtypes: &[Option<DType>]) -> Result<Vec<Option<DType>>> {
        let patterns: Vec<_> = self.cast.iter().map(|cast| cast.pattern.clone()).collect();
        matching(&patterns, names)?;
        let kept = matching(&self.keep, names)?;
        let (mut plan, mut floats, mut integers) = (Vec::new(), 0, Vec::new());
        for ((&name, &dtype), is_kept) in names.iter().zip(dtypes).zip(kept) {
            let named = self.cast.iter().rev().find(|cast| cast.pattern.matches(name));
            plan.push(match (named, dtype) {
                _ if is_kept => None,
                (Some(cast), Some(_)) => Some(cast.dtype),
                (Some(_), None) => {
                    bail!(Type, "{name:?} is of a type that cannot be cast; --keep spares it")
                }
                (None, Some(dtype)) if dtype.is_float() => {
                    floats += 1;
                    self.dtype
                }
                (None, dtype) => {
                    integers.extend(dtype.map(|_| name));
                    None
                }
            });
        }
        self.warn_of_idle_dtype(floats, integers.first().copied());
        Ok(plan)
    }

    /// `--dtype` met so many `floats`, and passed over `other` among others.
    fn warn_of_idle_dtype(&self, floats: usize, other: Option<&str>) {
        match (self.dtype, other) {
            (Some(dtype), Some(name)) if floats == 0 || !dtype.is_float() => warn(format!(
                "--dtype casts only floating tensors, so it left {name:?} as it was; \
                 --cast GLOB={dtype} casts any"
            )),
            (Some(_), None) if floats == 0 => warn("--dtype found no floating tensor to cast"),
            _ => {}
        }
    }
}

/// The library's remedy for a value that does not fit is an option that `convert` lacks.
pub(super) fn with_own_remedy(error: Error) -> Error {
    match error.to_string().strip_suffix("saturate would clamp it") {
        Some(cause) => Error::new(
            error.kind(),
            format!("{cause}cast to a wider type, or spare it with --keep"),
        ),
        None => error,
    }
}
