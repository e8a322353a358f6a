//! The options that say which dtype each tensor is to have.

use stridewise::{DType, Error, Result};
use stridewise_core::error::bail;

use crate::input::{Pattern, matching};

#[derive(clap::Args)]
pub(super) struct Casts {
    /// Cast the floating tensors to this; others are left alone
    #[arg(long, value_name = "T")]
    dtype: Option<DType>,

    /// Cast the tensors or columns that match, of any kind, as in input_ids=uint16; repeat it, or
    /// put commas between
    #[arg(long, value_name = "GLOB=TYPE", value_delimiter = ',', value_parser = parse_cast)]
    cast: Vec<(Pattern, DType)>,

    /// Keep the tensors or columns that match as they are. The rest are cast if there is a --dtype
    /// or a --cast, and are otherwise left out
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<Pattern>,
}

fn parse_cast(text: &str) -> Result<(Pattern, DType)> {
    let Some((glob, dtype)) = text.rsplit_once('=') else {
        bail!(Value, "a cast is like input_ids=uint16, or '*=float16' for every tensor");
    };
    Ok((glob.into(), dtype.parse()?))
}

impl Casts {
    /// The globs of `--keep` if, for want of any cast, they pick what is to be written.
    pub fn take_selection(&mut self) -> Vec<Pattern> {
        let has_casts = self.dtype.is_some() || !self.cast.is_empty();
        if has_casts { Vec::new() } else { std::mem::take(&mut self.keep) }
    }

    /// The dtype that each tensor is to be cast to, if any. A foreign type comes as `None`.
    ///
    /// `--keep` goes before the last `--cast` that matches, and that before `--dtype`.
    pub fn plan(&self, names: &[&str], dtypes: &[Option<DType>]) -> Result<Vec<Option<DType>>> {
        let casts = Pattern::assign(&self.cast, names)?;
        let kept = matching(&self.keep, names)?;
        let (mut plan, mut integers) = (Vec::new(), Vec::new());
        for (((&name, &dtype), is_kept), named) in names.iter().zip(dtypes).zip(kept).zip(casts) {
            plan.push(match (named, dtype) {
                _ if is_kept => None,
                (Some(cast), Some(_)) => Some(cast),
                (Some(_), None) => {
                    bail!(Type, "{name:?} is of a type that cannot be cast; --keep spares it")
                }
                (None, Some(dtype)) if dtype.is_float() => self.dtype,
                (None, dtype) => {
                    integers.extend(dtype.map(|_| name));
                    None
                }
            });
        }
        let has_floats = dtypes.iter().flatten().any(|dtype| dtype.is_float());
        self.check_dtype(has_floats, integers.first().copied())?;
        Ok(plan)
    }

    /// Fails if `--dtype` has not done what it seems to say. It passed over `other`, among
    /// others.
    fn check_dtype(&self, has_floats: bool, other: Option<&str>) -> Result<()> {
        match (self.dtype, other) {
            (Some(dtype), Some(name)) if !has_floats || !dtype.is_float() => bail!(
                Value,
                "--dtype casts only floating tensors, so it would leave {name:?} as it is; in its \
                 place, --cast GLOB={dtype} casts any"
            ),
            (Some(_), None) if !has_floats => {
                bail!(Value, "--dtype finds no floating tensor to cast; leave it out")
            }
            _ => Ok(()),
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
