//! Safetensors: a length, a JSON header, and the tensors' values with no gap between them.

use std::cmp::Reverse;
use std::fmt;
use std::io::Write;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, MapAccess, Visitor};
use serde_json::json;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::ALIGNMENT;

use super::entry::{Bytes, Member, byte_count};
use super::range::FileRange;
use super::save::{BundlePlan, Fill, Sink};
use super::{Contents, Entry, Metadata, StoredType};

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: usize = 100_000_000;
const METADATA_KEY: &str = "__metadata__";
const DTYPES: [(&str, DType); 16] = [
    ("BOOL", DType::Bool),
    ("I8", DType::Int8),
    ("I16", DType::Int16),
    ("I32", DType::Int32),
    ("I64", DType::Int64),
    ("U8", DType::UInt8),
    ("U16", DType::UInt16),
    ("U32", DType::UInt32),
    ("U64", DType::UInt64),
    ("F16", DType::Float16),
    ("BF16", DType::BFloat16),
    ("F32", DType::Float32),
    ("F64", DType::Float64),
    ("F8_E4M3", DType::Float8E4M3Fn),
    ("F8_E5M2", DType::Float8E5M2),
    ("C64", DType::Complex64),
];
/// The types that we have no dtype for, with their bits.
const NARROW: [(&str, usize); 6] = [
    ("F8_E8M0", 8),
    ("F8_E4M3FNUZ", 8),
    ("F8_E5M2FNUZ", 8),
    ("F6_E2M3", 6),
    ("F6_E3M2", 6),
    ("F4", 4),
];

#[derive(Deserialize)]
struct Claim {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

/// The header in its own order and with any repeated name, both of which a map would lose.
#[derive(Default)]
struct Header {
    claims: Vec<(String, Claim)>,
    metadata: Option<Option<Metadata>>,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name != METADATA_KEY {
                self.claims.push((name, map.next_value()?));
            } else if self.metadata.replace(map.next_value()?).is_some() {
                return Err(de::Error::duplicate_field(METADATA_KEY));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

pub(super) fn read(bytes: &FileRange) -> Result<Contents> {
    let start = bytes.first(size_of::<u64>())?;
    let length =
        start.as_slice().first_chunk().ok_or_else(|| error!(Format, "truncated header"))?;
    let length = u64::from_le_bytes(*length);
    if length > MAX_HEADER_BYTES as u64 {
        bail!(Format, "huge header length: {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    }
    let (length, rest) = (length as usize, bytes.slice(start.len()..bytes.len())?);
    if length > rest.len() {
        bail!(Format, "truncated header: it needs {length} bytes, found {}", rest.len());
    }
    let header: Header = serde_json::from_slice(rest.first(length)?.as_slice())
        .map_err(|cause| error!(Format, "bad header: {cause}").caused_by(cause))?;
    super::entry::positions(header.claims.iter().map(|(name, _)| name.as_str()))?;
    let data = rest.slice(length..rest.len())?;
    let members = header.claims.iter().map(|(name, claim)| {
        member(name, claim, &data).map_err(|error| error.within(format_args!("tensor {name:?}")))
    });
    let members = members.collect::<Result<_>>()?;
    check_tiling(&header.claims, data.len())?;
    Ok(Contents { members, metadata: header.metadata.flatten().unwrap_or_default() })
}

fn member(name: &str, claim: &Claim, data: &FileRange) -> Result<Member> {
    let Claim { dtype, shape, data_offsets: (begin, end) } = claim;
    let entry = if let Some(&(_, dtype)) = DTYPES.iter().find(|(code, _)| code == dtype) {
        Entry::new(name, dtype, shape)?
    } else if let Some(&(code, bits)) = NARROW.iter().find(|(code, _)| code == dtype) {
        let (stored, nbytes) = (StoredType::Narrow(code), byte_count(shape, bits)?);
        Entry { name: name.to_owned(), stored, shape: shape.clone(), nbytes }
    } else {
        bail!(Format, "unknown dtype {dtype:?}");
    };
    let Ok(bytes) = data.slice(*begin..*end) else {
        let size = data.len();
        bail!(Format, "truncated file, or offsets out of range: {begin} to {end} of {size} bytes");
    };
    if bytes.len() != entry.nbytes {
        let (needed, found) = (entry.nbytes, bytes.len());
        bail!(
            Format,
            "byte count differs from shape: {dtype} {shape:?} needs {needed}, found {found}"
        );
    }
    Ok(Member { entry, bytes: Bytes::Plain(bytes), fortran: false, big_endian: false })
}

/// The format leaves no byte unclaimed, so that a file cannot also be something else.
fn check_tiling(claims: &[(String, Claim)], size: usize) -> Result<()> {
    let mut ranges: Vec<_> =
        claims.iter().map(|(name, claim)| (claim.data_offsets, name)).collect();
    ranges.sort_unstable();
    let mut covered = 0;
    for ((begin, end), name) in ranges {
        if begin != covered {
            let fault =
                if begin < covered { "overlapping offsets" } else { "a gap in the offsets" };
            bail!(
                Format,
                "{fault}: tensor {name:?} begins at {begin}, and those before end at {covered}"
            );
        }
        covered = end;
    }
    if covered != size {
        bail!(Format, "{} trailing bytes after the last tensor", size - covered);
    }
    Ok(())
}

/// The format's name for each entry's type.
pub(super) fn codes(plan: &BundlePlan<'_>) -> Result<Vec<&'static str>> {
    plan.each_entry(|entry| {
        if entry.name == METADATA_KEY {
            bail!(Value, "safetensors reserves this name");
        }
        if let StoredType::Narrow(code) = entry.stored {
            return Ok(code);
        }
        let dtype = entry.stored.dtype()?;
        let code = DTYPES.iter().find(|(_, known)| *known == dtype).map(|&(code, _)| code);
        code.ok_or_else(|| error!(Type, "safetensors cannot hold {dtype}: save as npz"))
    })
}

/// Writes the entries in `range`, whose types have these `codes`.
pub(super) fn write(
    file: &mut dyn Write,
    plan: &BundlePlan<'_>,
    codes: &[&str],
    range: Range<usize>,
    fill: &mut Fill<'_>,
) -> Result<()> {
    // Padding between tensors is forbidden, so they are aligned by going from widest to narrowest.
    let mut order: Vec<_> = range.clone().collect();
    order.sort_by_key(|&index| Reverse(plan.entries[index].stored.dtype().map_or(0, DType::size)));
    let mut fields = vec![String::new(); range.len()];
    let mut end = 0_usize;
    for &index in &order {
        let Entry { name, shape, nbytes, .. } = &plan.entries[index];
        let begin = end;
        end = end.saturating_add(*nbytes);
        let claim = json!({ "dtype": codes[index], "shape": shape, "data_offsets": [begin, end] });
        fields[index - range.start] = format!("{}:{claim}", json!(name));
    }
    if !plan.metadata.is_empty() {
        fields.insert(0, format!("{}:{}", json!(METADATA_KEY), json!(plan.metadata)));
    }
    let mut header = format!("{{{}}}", fields.join(",")).into_bytes();
    header.resize((8 + header.len()).next_multiple_of(ALIGNMENT) - 8, b' ');
    if header.len() > MAX_HEADER_BYTES {
        let length = header.len();
        bail!(Value, "the header would take {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    }
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    order.into_iter().try_for_each(|index| {
        Sink::drive(index, &plan.entries[index], fill, &mut |bytes| file.write_all(bytes))
    })
}
