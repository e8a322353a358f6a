//! Reads a block's coefficients from their Huffman codes (ITU-T T.81, F.2.2), or passes over them.
//!
//! Each look in a table has to wait for the one before, so the tables take several symbols at once.

use super::bits::{Bits, number_at_top};
use super::idct::{Block, PLACES};

pub(super) const LONGEST_CODE: usize = 16;
/// How many bits index the tables for one symbol, for reading and for skipping. All of them must
/// share the processor's first cache.
const SYMBOL_BITS: u32 = 10;
const READ_BITS: u32 = 11;
const SKIP_BITS: u32 = 12;
/// The number of a block's last coefficient.
const LAST: usize = 63;
/// The symbol for 16 zeros. Any other that has no size ends its block.
const ZEROS: u8 = 0xf0;

/// A Huffman code, which gives one symbol at a time.
pub(super) struct Code<'a> {
    /// The length and the symbol of the code that some bits start with, if they hold all of it.
    short: [(u8, u8); 1 << SYMBOL_BITS],
    /// For each length, the least 16 bits that start with a longer code.
    limits: [u16; LONGEST_CODE],
    /// For each length, what turns a code into the place of its symbol.
    shifts: [usize; LONGEST_CODE],
    counts: &'a [u8; LONGEST_CODE],
    symbols: &'a [u8],
}

impl<'a> Code<'a> {
    /// From the number of codes of each length and a symbol for each code, if there is such a code.
    pub fn new(counts: &'a [u8; LONGEST_CODE], symbols: &'a [u8]) -> Option<Self> {
        let (mut limits, mut shifts) = ([0; LONGEST_CODE], [0; LONGEST_CODE]);
        let (mut code, mut place) = (0usize, 0usize);
        for (index, count) in counts.map(usize::from).into_iter().enumerate() {
            shifts[index] = place.wrapping_sub(code);
            (code, place) = (code + count, place + count);
            limits[index] = u16::try_from(code << (LONGEST_CODE - 1 - index)).ok()?;
            code *= 2;
        }
        let mut short = [(0, 0); 1 << SYMBOL_BITS];
        let mut start = 0;
        for (len, symbol) in codes_within(counts, symbols, SYMBOL_BITS) {
            let end = start + (1 << (SYMBOL_BITS - len));
            short[start..end].fill((len as u8, symbol));
            start = end;
        }
        Some(Self { short, limits, shifts, counts, symbols })
    }

    /// Takes a symbol, and leaves enough bits for the number that follows it.
    #[inline(always)]
    fn take_symbol(&self, bits: &mut Bits<'_>) -> Option<u8> {
        let (len, symbol) = match self.short[bits.peek(SYMBOL_BITS)] {
            (0, _) => self.find(bits.peek(LONGEST_CODE as u32) as u16)?,
            found => found,
        };
        bits.refill();
        bits.drop(len.into());
        Some(symbol)
    }

    /// The length and the symbol of the code that `bits` start with.
    #[inline(always)]
    fn find(&self, bits: u16) -> Option<(u8, u8)> {
        let index: u16 = self.limits.iter().map(|&limit| u16::from(limit <= bits)).sum();
        let shift = *self.shifts.get(usize::from(index))?;
        let code = usize::from(bits >> (LONGEST_CODE as u16 - 1 - index));
        Some((index as u8 + 1, *self.symbols.get(code.wrapping_add(shift))?))
    }

    /// Takes the change in a block's mean. The symbols must be below 16.
    #[inline(always)]
    pub fn take_difference(&self, bits: &mut Bits<'_>) -> Option<i16> {
        let size = self.take_symbol(bits)?;
        Some(bits.take_number(size.into()))
    }
}

/// The length and the symbol of each code of up to `longest` bits, in the order of their bits.
fn codes_within<'a>(
    counts: &'a [u8],
    symbols: &'a [u8],
    longest: u32,
) -> impl Iterator<Item = (u32, u8)> + 'a {
    let lens = (1..=longest).zip(counts).flat_map(|(len, &count)| (0..count).map(move |_| len));
    lens.zip(symbols.iter().copied())
}

/// How many places on a symbol's coefficient is and how many bits it has, unless the block ends.
#[inline(always)]
fn meaning(symbol: u8) -> Option<(u8, u32)> {
    let (zeros, size) = (symbol >> 4, symbol & 0xf);
    (size != 0 || symbol == ZEROS).then_some((zeros + 1, size.into()))
}

/// Up to two coefficients, and perhaps the block's end. A lone one is there twice.
#[derive(Clone, Copy, Default)]
struct Read {
    bits: u8,
    /// How many places on each coefficient is.
    advances: [u8; 2],
    is_last: bool,
    values: [i16; 2],
}

/// Any number of symbols, as fields that add up: their bits, then their places, then the end.
type Skip = u16;
const SKIP_ADVANCE: Skip = 1 << 6;
const SKIP_END: Skip = 1 << 15;

/// The code of a block's coefficients but the first. Where the bits of an index do not hold its
/// first symbol, an entry goes past every block's end.
pub(super) struct Details<'a> {
    code: Code<'a>,
    reads: Box<[Read; 1 << READ_BITS]>,
    skips: Box<[Skip; 1 << SKIP_BITS]>,
}

impl<'a> Details<'a> {
    pub fn new(code: Code<'a>) -> Option<Self> {
        let (reads, skips) = (reads_of(&code).try_into().ok()?, skips_of(&code).try_into().ok()?);
        Some(Self { code, reads, skips })
    }

    /// Writes those that are not zero. `None` means that the data is damaged.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits<'_>, block: &mut Block) -> Option<()> {
        let mut store = |at: usize, value| block[usize::from(PLACES[at % 64]) % 64] = value;
        let mut at = 0;
        loop {
            let read = &self.reads[bits.peek(READ_BITS)];
            let [first, second] = read.advances.map(|advance| at + usize::from(advance));
            // Symbols that follow the last coefficient belong to the next block.
            if second < LAST {
                bits.refill();
                bits.drop(read.bits.into());
                store(first, read.values[0]);
                store(second, read.values[1]);
                at = second;
                if read.is_last {
                    return Some(());
                }
            } else {
                let value;
                (at, value) = self.take_one(bits, at)?;
                store(at, value);
                if at == LAST {
                    return Some(());
                }
            }
        }
    }

    /// Takes the bits that [`Self::read`] would, and fails where it would.
    #[inline(always)]
    pub fn skip(&self, bits: &mut Bits<'_>) -> Option<()> {
        let mut at = 0;
        loop {
            let skip = self.skips[bits.peek(SKIP_BITS)];
            let next = at + usize::from(skip % SKIP_END / SKIP_ADVANCE);
            if next < LAST {
                bits.refill();
                bits.drop((skip % SKIP_ADVANCE).into());
                at = next;
                if skip >= SKIP_END {
                    return Some(());
                }
            } else {
                (at, _) = self.take_one(bits, at)?;
                if at == LAST {
                    return Some(());
                }
            }
        }
    }

    /// The number and the value of the coefficient that follows the one numbered `at`.
    #[inline(always)]
    fn take_one(&self, bits: &mut Bits<'_>, at: usize) -> Option<(usize, i16)> {
        let Some((advance, size)) = meaning(self.code.take_symbol(bits)?) else {
            return Some((LAST, 0));
        };
        let (at, value) = (at + usize::from(advance), bits.take_number(size));
        (at <= LAST || size == 0).then_some((at.min(LAST), value))
    }
}

fn reads_of(code: &Code<'_>) -> Box<[Read]> {
    const MISS: Read = Read { bits: 0, advances: [LAST as u8; 2], is_last: false, values: [0; 2] };
    const LEN: usize = 1 << READ_BITS;

    let mut singles = Vec::with_capacity(LEN);
    for (len, symbol) in codes_within(code.counts, code.symbols, READ_BITS) {
        let spare = READ_BITS - len;
        singles.extend((0..1u64 << spare).map(|rest| match meaning(symbol) {
            // It stores a zero in the next place, which does no harm.
            None => Read { bits: len as u8, advances: [1; 2], is_last: true, values: [0; 2] },
            Some((_, size)) if size > spare => MISS,
            Some((advance, size)) => Read {
                bits: (len + size) as u8,
                advances: [advance; 2],
                is_last: false,
                values: [number_at_top(rest.rotate_right(spare), size); 2],
            },
        }));
    }
    singles.resize(LEN, MISS);

    let joined = |(index, mut read): (usize, Read)| {
        for may_be_coefficient in [true, false] {
            let next = &singles[(index << read.bits) % LEN];
            let bits = read.bits + next.bits;
            if read.is_last || next.bits == 0 || u32::from(bits) > READ_BITS {
                break;
            } else if next.is_last {
                (read.bits, read.is_last) = (bits, true);
            } else if may_be_coefficient {
                (read.bits, read.values[1]) = (bits, next.values[0]);
                read.advances[1] += next.advances[0];
            }
        }
        read
    };
    singles.iter().copied().enumerate().map(joined).collect()
}

/// The table for each width of index is made from narrower ones, which say what follows a symbol.
fn skips_of(code: &Code<'_>) -> Box<[Skip]> {
    // The table for `width` bits starts at `1 << width`.
    let mut tables: Vec<Skip> = vec![0; 2 << SKIP_BITS];
    for width in 1..=SKIP_BITS {
        let (narrower, mut table) = tables.split_at_mut(1 << width);
        for (len, symbol) in codes_within(code.counts, code.symbols, width) {
            let entries;
            (entries, table) = table.split_at_mut(1 << (width - len));
            let Some((advance, size)) = meaning(symbol) else {
                entries.fill(len as Skip + SKIP_END);
                continue;
            };
            // The number's own bits may lie past the index, since their values do not matter.
            let own = (len + size) as Skip + Skip::from(advance) * SKIP_ADVANCE;
            let count = 1 << width.saturating_sub(len + size);
            let followers = &narrower[count..2 * count];
            if count == 1 {
                entries.fill(own);
                continue;
            }
            for entries in entries.chunks_exact_mut(count) {
                entries.iter_mut().zip(followers).for_each(|(entry, rest)| *entry = own + rest);
            }
        }
    }
    let miss = LAST as Skip * SKIP_ADVANCE;
    tables[1 << SKIP_BITS..].iter().map(|&skip| if skip == 0 { miss } else { skip }).collect()
}
