//! Enough of Thrift's compact protocol for page headers and indexes, and to look over a footer.

use crate::{Result, bail};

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

/// Takes an unsigned LEB128 number from the front.
#[inline]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = take(bytes, 1)?[0];
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!(Format, "damaged data: a number has more than 64 bits")
}

/// Takes a signed number from the front: a [`varint`] whose lowest bit is the sign.
pub(super) fn zigzag(bytes: &mut &[u8]) -> Result<i64> {
    varint(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a struct of 32-bit integers, and perhaps one more struct of those.
///
/// Each field comes with its id. The ids ascend, by 15 at most.
pub(super) fn put_struct(
    out: &mut Vec<u8>,
    integers: &[(usize, usize)],
    nested: Option<(usize, &[(usize, usize)])>,
) {
    let mut last_id = 0;
    for &(id, value) in integers {
        out.push(((id - last_id) as u8) << 4 | kind::I32);
        put_varint(out, value << 1);
        last_id = id;
    }
    if let Some((id, fields)) = nested {
        out.push(((id - last_id) as u8) << 4 | kind::STRUCT);
        put_struct(out, fields, None);
    }
    out.push(kind::STOP);
}

/// A struct's integers and booleans, by field id. None that we need has an id over 8.
pub(super) type Integers = [Option<i64>; 9];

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

    /// Passes a value, which takes a byte at least.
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
                (0..len).try_for_each(|_| self.skip(kind))?;
            }
            kind::STRUCT => _ = self.integers()?,
            _ => bail!(Format, "damaged metadata: unknown Thrift type {kind}"),
        }
        self.depth -= 1;
        Ok(())
    }
}
