//! NumPy's npy: a header that is a Python dict, and then the values.

use std::io::Read;

use stridewise_core::dtype::{DType, Kind};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::memory::{ALIGNMENT, Buffer};
use stridewise_core::tensor::Tensor;

use super::entry::{Bytes, Member, byte_count};
use super::literal::{Literal, parse_dict};
use super::range::{FileRange, stores_error_or};
use super::{Contents, Entry, StoredType};

pub(in crate::format) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses more than 10,000 bytes unless it is told otherwise.
const MAX_HEADER_BYTES: usize = 1 << 20;
const KINDS: [(char, Kind); 5] = [
    ('b', Kind::Bool),
    ('i', Kind::Signed),
    ('u', Kind::Unsigned),
    ('f', Kind::Float),
    ('c', Kind::Complex),
];
/// Stands for the `descr` that is a list of fields.
const STRUCTURED: &str = "structured";

pub(super) fn read(bytes: &FileRange) -> Result<Contents> {
    let header = Header::read(&mut bytes.reader(), "array", bytes.len())?;
    header.entry.stored.dtype()?;
    // Like NumPy, this ignores whatever follows the values.
    let values = bytes.slice(header.len..header.len + header.entry.nbytes)?;
    let values = values.of_array(header.entry.nbytes);
    Ok(Contents { members: vec![header.member(Bytes::Plain(values))], ..Contents::default() })
}

/// The array of the npy file in `bytes`, which is a view of them unless it is big-endian.
pub(in crate::format) fn tensor_in(bytes: &Buffer) -> Result<Tensor> {
    let header = Header::read(&mut bytes.as_slice(), "array", bytes.len())?;
    let values = bytes.slice(header.len..header.len + header.entry.nbytes)?;
    header.member(Bytes::Plain(FileRange::AtHand(values.clone()))).tensor(values)
}

pub(in crate::format) struct Header {
    pub entry: Entry,
    /// Where the values begin.
    pub len: usize,
    fortran: bool,
    big_endian: bool,
}

impl Header {
    /// Reads the start of an npy file, and checks its claims against the file's `size`.
    pub fn read(file: &mut dyn Read, name: &str, size: usize) -> Result<Self> {
        let mut len = 0;
        let mut next = |count: usize| {
            len += count;
            if len > size {
                bail!(Format, "truncated header: it needs {len} bytes, and the file has {size}");
            }
            let mut bytes = vec![0; count];
            let blame = |cause| error!(Format, "cannot unpack it: {cause}").caused_by(cause);
            file.read_exact(&mut bytes).map_err(|cause| stores_error_or(cause, blame))?;
            Ok::<_, Error>(bytes)
        };
        let length_bytes = match next(8)?.split_at(6) {
            (MAGIC, [1, 0]) => 2,
            (MAGIC, [2 | 3, 0]) => 4,
            (MAGIC, version) => bail!(Format, "unknown npy version {}.{}", version[0], version[1]),
            (magic, _) => bail!(Format, "wrong magic \"{}\": not npy", magic.escape_ascii()),
        };
        let length = next(length_bytes)?.iter().rfold(0, |n, &byte| n << 8 | usize::from(byte));
        if length > MAX_HEADER_BYTES {
            bail!(
                Format,
                "huge header length: {length} bytes, and the limit is {MAX_HEADER_BYTES}"
            );
        }
        let (descr, fortran, shape) = fields(&next(length)?).map_err(|e| e.within("bad header"))?;
        let available = size - len;
        let entry = match dtype_of(&descr) {
            Some(dtype) => Entry::new(name, dtype, &shape)?,
            None => {
                byte_count(&shape, 8)?;
                let stored = StoredType::NumPy(descr.clone());
                Entry { name: name.to_owned(), stored, shape, nbytes: available }
            }
        };
        if entry.nbytes > available {
            let Entry { stored, shape, nbytes, .. } = entry;
            bail!(
                Format,
                "truncated file, or the shape exceeds the file: {stored} {shape:?} needs {nbytes} \
                 bytes, found {available}"
            );
        }
        Ok(Self { entry, len, fortran, big_endian: descr.starts_with('>') })
    }

    /// Whether its values lie in row-major order, and little-endian.
    pub fn is_native(&self) -> bool {
        !(self.big_endian || self.fortran && self.entry.shape.len() > 1)
    }

    pub(super) fn member(self, bytes: Bytes) -> Member {
        Member { entry: self.entry, bytes, fortran: self.fortran, big_endian: self.big_endian }
    }
}

/// The header's `descr`, `fortran_order` and `shape`.
fn fields(text: &[u8]) -> Result<(String, bool, Vec<usize>)> {
    let pairs = parse_dict(text)?;
    let field = |key: &str| {
        pairs.iter().find(|pair| pair.0 == Literal::Text(key.as_bytes())).map(|pair| &pair.1)
    };
    let (3, Some(descr), Some(&Literal::Bool(fortran)), Some(Literal::Sequence(shape))) =
        (pairs.len(), field("descr"), field("fortran_order"), field("shape"))
    else {
        bail!(Format, "it must hold a descr, a boolean fortran_order and a tuple shape, once each");
    };
    let descr = match descr {
        Literal::Text(text) => text[..text.len().min(64)].escape_ascii().to_string(),
        Literal::Sequence(_) => STRUCTURED.to_owned(),
        _ => bail!(Format, "its descr is neither text nor a list"),
    };
    let extent = |literal: &Literal<'_>| match *literal {
        Literal::Int(n) if n < 0 => bail!(Format, "negative dimension {n} in the shape"),
        Literal::Int(n) => n.try_into().map_err(|_| error!(Format, "shape overflows: extent {n}")),
        _ => bail!(Format, "its shape holds something other than integers"),
    };
    Ok((descr, fortran, shape.iter().map(extent).collect::<Result<_>>()?))
}

fn without_byte_order(descr: &str) -> &str {
    descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr)
}

fn dtype_of(descr: &str) -> Option<DType> {
    match without_byte_order(descr) {
        "?" => Some(DType::Bool),
        code => KINDS.iter().find_map(|&(letter, kind)| {
            DType::of_kind(kind, code.strip_prefix(letter)?.parse().ok()?)
        }),
    }
}

/// Says what a type that we do not read is, and what to do about it.
pub(super) fn refusal(descr: &str) -> Error {
    let what = match without_byte_order(descr) {
        STRUCTURED => {
            return error!(Format, "a structured dtype: save its fields as separate arrays");
        }
        "V2" => {
            "is probably bfloat16, whose name npy does not record. If so, read it with \
             numpy.load(path).view(ml_dtypes.bfloat16), and save it as safetensors"
        }
        "V1" => {
            "is probably an 8-bit float, whose name npy does not record. If you know which, read \
             it with numpy.load(path).view(ml_dtypes.float8_e4m3fn) or the like"
        }
        "f1" => {
            "is probably float8_e5m2, which NumPy writes but cannot read. If so, view the bytes \
             after the header as ml_dtypes.float8_e5m2, and save them as safetensors"
        }
        code => match code.chars().next() {
            Some('O') => "is the object dtype: a pickle, never opened because it can run code",
            Some('U' | 'S') => "holds text, not numbers",
            Some('M' | 'm') => "holds dates or durations: save them as int64",
            _ => return error!(Format, "unknown dtype '{descr}'"),
        },
    };
    error!(Format, "dtype '{descr}' {what}")
}

/// The header for a row-major tensor, padded so that the values are aligned.
pub(super) fn header(entry: &Entry) -> Result<Vec<u8>> {
    let dtype = entry.stored.dtype()?;
    let named = DType::of_kind(dtype.kind(), dtype.size()) == Some(dtype);
    let Some((letter, _)) = KINDS.iter().find(|(_, kind)| named && *kind == dtype.kind()) else {
        bail!(Type, "npy and npz cannot record {dtype}: save as safetensors, or cast to float32");
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let shape: String = entry.shape.iter().map(|extent| format!("{extent}, ")).collect();
    let dict = format!(
        "{{'descr': '{order}{letter}{}', 'fortran_order': False, 'shape': ({}), }}",
        dtype.size(),
        shape.trim_end()
    );
    let prefix = MAGIC.len() + 4;
    let length = (prefix + dict.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    let text = format!("{dict:0$}\n", length - 1);
    // The limit on rank keeps the length within version 1's two bytes.
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}
