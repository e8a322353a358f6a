//! Enough of Thrift's compact protocol for page headers, and to look over a footer.

use crate::{Result, bail};

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
pub(super) const BINARY: u8 = 8;
pub(super) const LIST: u8 = 9;
pub(super) const STRUCT: u8 = 12;
const MAX_DEPTH: usize = 32;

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

/// Appends a struct's next fields, which are these i32s.
pub(super) fn put_integers(out: &mut Vec<u8>, values: &[usize]) {
    for &value in values {
        out.push(1 << 4 | I32);
        put_varint(out, value << 1);
    }
}

/// A struct's integers and booleans, by field id.
pub(super) type Integers = [Option<i64>; 9];

pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    /// How many structs have been passed.
    pub structs: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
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
            let byte = take(&mut self.rest, 1)?[0];
            let (step, kind) = (usize::from(byte >> 4), byte & 15);
            if kind == 0 {
                return Ok(integers);
            }
            id = if step == 0 { zigzag(&mut self.rest)? as usize } else { id.wrapping_add(step) };
            let value = match kind {
                TRUE | FALSE => i64::from(kind == TRUE),
                4..=6 => zigzag(&mut self.rest)?,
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
        let len = if byte >> 4 == 15 { varint(&mut self.rest)? } else { u64::from(byte >> 4) };
        Ok((len, byte & 15))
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
            1..=3 => _ = take(&mut self.rest, 1)?,
            4..=6 => _ = varint(&mut self.rest)?,
            7 => _ = take(&mut self.rest, 8)?,
            BINARY => _ = self.binary()?,
            LIST | 10 => {
                let (len, kind) = self.list()?;
                (0..len).try_for_each(|_| self.skip(kind))?;
            }
            STRUCT => _ = self.integers()?,
            _ => bail!(Format, "damaged metadata: unknown Thrift type {kind}"),
        }
        self.depth -= 1;
        Ok(())
    }
}
