//! `open_tokens`.

use pyo3::prelude::*;
use stridewise::TokenReader;

use super::{PyLazyTable, Recipe};
use crate::glue::detached;
use crate::store::{Address, addresses, to_storage, with_cache};
use crate::tensor::{Count, PyDType};

/// A LazyTable of `input_ids`: every whole run of `length` tokens that starts at a multiple of
/// `stride` in a file. It reads bare `.bin` files, llm.c's and `.npy`.
///
/// source: a file, a folder, a glob or a list of those, at a path or a URL.
/// dtype: the type of the stored tokens, such as "uint16". Files without a header need it.
/// stride: by default `length`. For inputs and their next tokens, take one less.
/// split: a name such as "train", which picks that split's files. A folder that mixes splits
///     needs it.
/// cache, cache_bytes: a folder that keeps what is fetched from a URL, and the most that it holds, by
///     default half the free space.
/// storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(signature = (
    source, length, *, dtype=None, stride=None, split=None, cache=None, cache_bytes=None,
    storage_options=None, filesystem=None
))]
#[allow(clippy::too_many_arguments)]
fn open_tokens(
    source: &Bound<'_, PyAny>,
    length: Count,
    dtype: Option<PyDType>,
    stride: Option<Count>,
    split: Option<String>,
    cache: Option<Address>,
    cache_bytes: Option<Count>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyLazyTable> {
    let options = with_cache(source.py(), storage_options, cache, cache_bytes)?;
    let storage = to_storage(options.as_ref(), filesystem)?;
    let recipe = Recipe::new(options.as_ref(), filesystem)?;
    let mut reader = TokenReader::new(addresses(source)?, length.get("length")?).storage(storage);
    if let Some(PyDType(dtype)) = dtype {
        reader = reader.dtype(dtype);
    }
    if let Some(stride) = stride {
        reader = reader.stride(stride.get("stride")?);
    }
    if let Some(split) = split {
        reader = reader.split(split);
    }
    Ok(PyLazyTable(detached(source.py(), || reader.open())?, recipe))
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(open_tokens, module)?)
}
