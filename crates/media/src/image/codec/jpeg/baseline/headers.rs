//! What the headers of a baseline JPEG say of its one scan.

use super::super::segments::{ADOBE, Frame, START_OF_SCAN, Segments};
use super::bytes_at;
use super::huffman::{Code, Details, LONGEST_CODE};
use super::idct::{Block, PLACES};

const BASELINE_FRAME: u8 = 0xc0;
/// The same, but that it may have more tables.
const EXTENDED_FRAME: u8 = 0xc1;
const HUFFMAN_TABLES: u8 = 0xc4;
const QUANTISATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
/// In Adobe's segment, the place of the number that is 1 for YCbCr.
const ADOBE_TRANSFORM: usize = 11;
/// Up to this width, libjpeg repeats coarse colours where it would otherwise blend them.
const NARROW: u16 = 4;
/// The number of tables of each kind.
const TABLES: usize = 4;

/// The number of codes of each length, and their symbols.
type StoredCode<'a> = (&'a [u8; LONGEST_CODE], &'a [u8]);

/// A scan that holds all of a grey or YCbCr image.
pub(in super::super) struct Scan<'a> {
    /// The height and the width.
    pub(super) size: [usize; 2],
    /// How many blocks of brightness a unit has, down and across, to one of each colour.
    pub(super) sampling: [usize; 2],
    pub(super) components: Vec<Component<'a>>,
    /// The colours mostly share one, and they take long to make.
    pub(super) details: Vec<Details<'a>>,
    /// The number of units from one restart to the next, or 0.
    pub(super) restart_interval: usize,
    /// The rest of the file.
    pub(super) segments: Segments<'a>,
}

pub(super) struct Component<'a> {
    pub steps: Block,
    pub means: Code<'a>,
    /// A place in the scan's.
    pub details: usize,
}

#[derive(Default)]
struct Tables<'a> {
    steps: [Option<&'a [u8; 64]>; TABLES],
    /// For means, and for details.
    codes: [[Option<StoredCode<'a>>; TABLES]; 2],
}

impl<'a> Scan<'a> {
    /// The scan of a file that has this frame, unless it is of another kind or its headers are odd.
    pub fn find(bytes: &'a [u8], frame: &Frame<'_>) -> Option<Self> {
        if !matches!(frame.marker, BASELINE_FRAME | EXTENDED_FRAME) || frame.bits != 8 {
            return None;
        }
        let sampling = match *frame.components {
            [[b'R', ..], [b'G', ..], [b'B', ..]] => return None,
            [_] | [[_, 0x11, _], [_, 0x11, _], [_, 0x11, _]] => [1, 1],
            [[_, both, _], [_, 0x11, _], [_, 0x11, _]] => [both & 0xf, both >> 4].map(usize::from),
            _ => return None,
        };
        match sampling {
            [1 | 2, 2] if frame.width <= NARROW => return None,
            // Its colours are blended down the image and not across, which `Planes` does not do.
            [2, 1] => return None,
            [1..=4, 1..=4] => {}
            _ => return None,
        }

        let (mut tables, mut restart_interval) = (Tables::default(), 0);
        let mut segments = Segments::new(bytes);
        let header = loop {
            let segment = segments.next().ok()?;
            let body = segment.body;
            match segment.marker {
                START_OF_SCAN => break body,
                HUFFMAN_TABLES => tables.read_codes(body)?,
                QUANTISATION_TABLES => tables.read_steps(body)?,
                RESTART_INTERVAL => {
                    restart_interval = u16::from_be_bytes(bytes_at(body, 0)?).into()
                }
                ADOBE if frame.components.len() > 1 && body.starts_with(b"Adobe") => {
                    body.get(ADOBE_TRANSFORM).filter(|&&transform| transform == 1)?;
                }
                _ => {}
            }
        };

        // A count, a name and a choice of codes for each component, and three bytes of no use here.
        let (choices, _) = header.get(1..)?.split_last_chunk::<3>()?;
        let (choices, _) = choices.as_chunks::<2>();
        let names = choices.iter().map(|choice| choice[0]);
        if !names.eq(frame.components.iter().map(|component| component[0])) {
            return None;
        }
        let (mut components, mut details, mut last_choice) = (Vec::new(), Vec::new(), None);
        for (&[_, codes], &[_, _, steps]) in choices.iter().zip(frame.components) {
            if last_choice.replace(codes & 0xf) != last_choice {
                details.push(Details::new(tables.code(1, codes & 0xf)?)?);
            }
            let (steps, means) = (tables.steps(steps)?, tables.code(0, codes >> 4)?);
            components.push(Component { steps, means, details: details.len() - 1 });
        }
        let size = [frame.height, frame.width].map(usize::from);
        Some(Self { size, sampling, components, details, restart_interval, segments })
    }
}

impl<'a> Tables<'a> {
    fn read_codes(&mut self, mut body: &'a [u8]) -> Option<()> {
        while let Some((&name, rest)) = body.split_first() {
            let (counts, rest) = rest.split_first_chunk()?;
            let symbols;
            (symbols, body) = rest.split_at_checked(counts.map(usize::from).iter().sum())?;
            let (kind, number) = (usize::from(name >> 4), usize::from(name & 0xf));
            if kind == 0 && symbols.iter().any(|&size| size >= 16) {
                return None;
            }
            *self.codes.get_mut(kind)?.get_mut(number)? = Some((counts, symbols));
        }
        Some(())
    }

    /// A table of 16-bit steps has a name that is out of range.
    fn read_steps(&mut self, mut body: &'a [u8]) -> Option<()> {
        while let Some((&name, rest)) = body.split_first() {
            let steps;
            (steps, body) = rest.split_first_chunk()?;
            *self.steps.get_mut(usize::from(name))? = Some(steps);
        }
        Some(())
    }

    fn code(&self, kind: usize, number: u8) -> Option<Code<'a>> {
        let (counts, symbols) = (*self.codes[kind].get(usize::from(number))?)?;
        Code::new(counts, symbols)
    }

    fn steps(&self, number: u8) -> Option<Block> {
        let mut steps = [0; 64];
        for (&place, &step) in PLACES.iter().zip((*self.steps.get(usize::from(number))?)?) {
            steps[usize::from(place)] = step.into();
        }
        Some(steps)
    }
}
