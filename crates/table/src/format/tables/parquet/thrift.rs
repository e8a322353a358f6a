//! Enough of Thrift's compact protocol for page headers and indexes, and to look over a footer.

use stridewise_core::error::{Result, bail};

/// The kinds of value, as the low four bits of a field's first byte give them.
pub(super) mod kind {
    pub const STOP: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I32: u8 = 5;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const SET: u8 = 10;
    pub const STRUCT: u8 = 12;
}

const MAX_DEPTH: usize = 32;
/// No integer that we need has a greater field id.
const MAX_INTEGER_ID: usize = 8;
/// The bit that is set in each byte of a varint but the last.
const MORE_BYTES: u8 = 0x80;
/// In place of a list's length, when that follows as a number of its own.
const LONG_LIST: u8 = 15;

/// Takes `len` bytes from the front.
#[inline]
pub(super) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    let have = bytes.len();
    match bytes.split_off(..len) {
        Some(front) => Ok(front),
        None => bail!(Format, "damaged or truncated data: {len} bytes are needed, {have} are left"),
    }
}

/// Takes an unsigned number from the front. Each byte holds seven of its bits, the lowest first.
#[inline]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = take(bytes, 1)?[0];
        value |= u64::from(byte & !MORE_BYTES) << shift;
        if byte & MORE_BYTES == 0 {
            return Ok(value);
        }
    }
    bail!(Format, "damaged data: a number has more than 64 bits")
}

/// Takes a signed number from the front. The [`varint`]s 0, 1, 2, 3 stand for 0, -1, 1, -2.
pub(super) fn zigzag(bytes: &mut &[u8]) -> Result<i64> {
    let code = varint(bytes)?;
    let half = (code / 2) as i64;
    Ok(if code % 2 == 0 { half } else { -half - 1 })
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= usize::from(MORE_BYTES) {
        out.push(value as u8 | MORE_BYTES);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The value of a field that is written.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    /// A size of at most `i32::MAX`, or the 32 bits of a checksum.
    I32(usize),
    Struct(&'a [(usize, Value<'a>)]),
}

/// Appends a struct. Each field comes with its id, and the ids ascend by 15 at most.
pub(super) fn put_struct(out: &mut Vec<u8>, fields: &[(usize, Value<'_>)]) {
    let mut last_id = 0;
    for &(id, value) in fields {
        match value {
            Value::I32(number) => {
                out.push(field_header(id - last_id, kind::I32));
                // This is its zigzag code.
                let signed = number as i32;
                put_varint(out, ((signed << 1) ^ (signed >> 31)) as u32 as usize);
            }
            Value::Struct(inner) => {
                out.push(field_header(id - last_id, kind::STRUCT));
                put_struct(out, inner);
            }
        }
        last_id = id;
    }
    out.push(kind::STOP);
}

/// The byte that begins a field whose id is `step` past that of the field before.
pub(super) fn field_header(step: usize, kind: u8) -> u8 {
    (step as u8) << 4 | kind
}

/// A struct's integers and booleans, by the field ids that `ids` names.
pub(super) type Integers = [Option<i64>; MAX_INTEGER_ID + 1];

pub(super) struct ThriftReader<'a> {
    pub rest: &'a [u8],
    /// How many structs have been passed.
    pub structs: usize,
    depth: usize,
}

impl<'a> ThriftReader<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, structs: 0, depth: 0 }
    }

    /// Reads a struct. `other` must read or skip each field, given its id and kind, that is not
    /// among the integers returned.
    pub fn fields(
        &mut self,
        other: &mut dyn FnMut(&mut Self, usize, u8) -> Result<()>,
    ) -> Result<Integers> {
        self.structs += 1;
        let (mut integers, mut id) = (Integers::default(), 0_usize);
        loop {
            // The high bits are the step from the last id, or 0 if the id follows in full.
            let byte = take(&mut self.rest, 1)?[0];
            let (step, kind) = (usize::from(byte >> 4), byte & 0x0f);
            if kind == kind::STOP {
                return Ok(integers);
            }
            id = if step == 0 { zigzag(&mut self.rest)? as usize } else { id.wrapping_add(step) };
            let value = match kind {
                kind::TRUE | kind::FALSE => i64::from(kind == kind::TRUE),
                kind::I16 | kind::I32 | kind::I64 => zigzag(&mut self.rest)?,
                _ => {
                    other(self, id, kind)?;
                    continue;
                }
            };
            if let Some(slot) = integers.get_mut(id) {
                *slot = Some(value);
            }
        }
    }

    /// Reads a struct, skipping all but its integers.
    pub fn integers(&mut self) -> Result<Integers> {
        self.fields(&mut |reader, _, kind| reader.skip(kind))
    }

    /// The length and the items' kind of the list that begins here.
    pub fn list(&mut self) -> Result<(u64, u8)> {
        let byte = take(&mut self.rest, 1)?[0];
        let len = match byte >> 4 {
            LONG_LIST => varint(&mut self.rest)?,
            short => u64::from(short),
        };
        Ok((len, byte & 0x0f))
    }

    pub fn binary(&mut self) -> Result<&'a [u8]> {
        let len = varint(&mut self.rest)?;
        take(&mut self.rest, len as usize)
    }

    /// Skips a value. Each takes a byte at least, so a list cannot be longer than the input.
    pub fn skip(&mut self, kind: u8) -> Result<()> {
        self.depth += 1;
        match kind {
            _ if self.depth > MAX_DEPTH => bail!(Format, "damaged metadata: it nests too deep"),
            kind::TRUE | kind::FALSE | kind::BYTE => _ = take(&mut self.rest, 1)?,
            kind::I16 | kind::I32 | kind::I64 => _ = varint(&mut self.rest)?,
            kind::DOUBLE => _ = take(&mut self.rest, size_of::<f64>())?,
            kind::BINARY => _ = self.binary()?,
            kind::LIST | kind::SET => {
                let (len, kind) = self.list()?;
                for _ in 0..len {
                    self.skip(kind)?;
                }
            }
            kind::STRUCT => _ = self.integers()?,
            _ => bail!(Format, "damaged metadata: unknown Thrift type {kind}"),
        }
        self.depth -= 1;
        Ok(())
    }
}
