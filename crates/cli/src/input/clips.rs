//! Columns of encoded audio.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stridewise::{ErrorKind, Result, Stats, Table};
use stridewise_core::threads::parallel_map;
use stridewise_media::audio::codec::{AudioHeader, Description, audio_format, describe_audio};
use stridewise_media::audio::{Request, decode};

use super::encoded::{Encoded, look_at};
use crate::shapes::Shapes;
use crate::terminal::numbers::{counted, grouped};

/// So many samples of a long recording are decoded at a time.
const STEP_SAMPLES: u64 = 1 << 24;

/// What the clips in a binary column are.
#[derive(Default)]
pub(crate) struct Clips {
    pub name: String,
    /// Whether clips are decoded. Otherwise only the damage that their headers show is found.
    decodes: bool,
    /// Samples and channels, as they are stored. A clip that does not tell them counts as a null row.
    pub shapes: Shapes,
    pub nulls: usize,
    /// The size of the rows, still encoded.
    pub nbytes: usize,
    /// How many clips last each number of whole seconds.
    pub durations: BTreeMap<usize, usize>,
    /// Of the decoded samples, with each clip at its own rate and its channels mixed.
    pub figures: Option<Stats>,
    seconds: f64,
    codecs: BTreeMap<&'static str, usize>,
    rates: BTreeMap<u32, usize>,
    channels: BTreeMap<usize, usize>,
    /// The sound clips in a codec that we lack.
    lacking: usize,
    broken: usize,
    /// The broken rows that do not even begin as a clip does.
    foreign: usize,
}

/// What one file turned out to be.
struct Found {
    nbytes: usize,
    is_foreign: bool,
    /// `None` if it is broken.
    description: Option<Description>,
    figures: Option<Stats>,
}

impl Clips {
    pub fn new(name: String, decodes: bool) -> Self {
        Self { name, decodes, ..Self::default() }
    }

    pub fn add(&mut self, rows: &Table) -> Result<()> {
        let cells = rows.cells(&self.name)?;
        let look = |row| {
            let examine = |bytes: &[u8]| examine(bytes, self.decodes);
            Ok(look_at(&cells.value(row)?, cells.is_remote(row), examine))
        };
        for row in parallel_map(0..cells.len(), look)? {
            let header = match row {
                Encoded::File(found) => self.add_file(found?)?,
                Encoded::Null => {
                    self.nulls += 1;
                    None
                }
                Encoded::Unfollowed => {
                    self.broken += 1;
                    None
                }
            };
            let shape = header.map(|header| [header.len as usize, header.channels]);
            self.shapes.add(shape.as_ref().map(|shape| &shape[..]));
        }
        Ok(())
    }

    fn add_file(&mut self, found: Found) -> Result<Option<AudioHeader>> {
        self.nbytes = self.nbytes.saturating_add(found.nbytes);
        self.figures = merged(self.figures.take(), found.figures)?;
        let (codec, header) = match found.description {
            Some(Description::Decodable(header)) => (header.codec, Some(header)),
            Some(Description::Lacking(codec, header)) => {
                self.lacking += 1;
                (header.map_or(codec, |header| header.codec), header)
            }
            None => {
                self.broken += 1;
                self.foreign += usize::from(found.is_foreign);
                return Ok(None);
            }
        };
        *self.codecs.entry(codec).or_default() += 1;
        if let Some(header) = header {
            *self.rates.entry(header.rate).or_default() += 1;
            *self.channels.entry(header.channels).or_default() += 1;
            *self.durations.entry(header.seconds() as usize).or_default() += 1;
            self.seconds += header.seconds();
        }
        Ok(header)
    }

    /// Whether the rows so far are mostly clips. Other bytes may begin like one by chance.
    pub fn are_clips(&self) -> bool {
        let sound = self.codecs.values().sum::<usize>();
        sound > 0 && sound >= self.foreign
    }

    /// Such as `1.25 hours; 998 FLAC, 2 MP3; 1,000 at 16000 Hz; 1,000 mono; 1 broken row`.
    pub fn summary(&self) -> String {
        fn list<K>(counts: &BTreeMap<K, usize>, name: impl Fn(&K) -> String) -> String {
            let item = |(key, &count)| format!("{} {}", grouped(count), name(key));
            counts.iter().map(item).collect::<Vec<_>>().join(", ")
        }
        let hours = self.seconds / 3600.0;
        let mut parts = vec![
            match hours < 1.0 {
                true => format!("{hours:.4} hours ({:.1} seconds)", self.seconds),
                false => format!("{hours:.2} hours"),
            },
            list(&self.codecs, ToString::to_string),
            list(&self.rates, |rate| format!("at {rate} Hz")),
            list(&self.channels, |&channels| match channels {
                1 => "mono".into(),
                2 => "stereo".into(),
                _ => format!("of {channels} channels"),
            }),
        ];
        parts.retain(|part| !part.is_empty());
        if self.lacking > 0 {
            parts.push(format!("{} that decode_audio cannot read", counted(self.lacking, "row")));
        }
        parts.extend((self.broken > 0).then(|| counted(self.broken, "broken row")));
        parts.join("; ")
    }

    pub fn json(&self) -> Value {
        json!({
            "codecs": self.codecs,
            "rates": self.rates,
            "channels": self.channels,
            "seconds": self.seconds,
            "hours": self.seconds / 3600.0,
            "null_rows": self.nulls,
            "broken_rows": self.broken,
            "unsupported_rows": self.lacking,
            "bytes": self.nbytes,
        })
    }
}

fn examine(bytes: &[u8], decodes: bool) -> Result<Found> {
    let examined = describe_audio(bytes).and_then(|description| match description {
        Description::Decodable(header) if decodes => Ok((description, figures_of(bytes, header)?)),
        _ => Ok((description, None)),
    });
    let (description, figures) = match examined {
        Ok((description, figures)) => (Some(description), figures),
        Err(error) if error.kind() == ErrorKind::Format => (None, None),
        Err(error) => return Err(error),
    };
    let is_foreign = audio_format(bytes).is_none();
    Ok(Found { nbytes: bytes.len(), is_foreign, description, figures })
}

fn figures_of(bytes: &[u8], header: AudioHeader) -> Result<Option<Stats>> {
    let seconds = |len| AudioHeader { len, ..header }.seconds();
    let mut figures = None;
    for start in (0..header.len).step_by(STEP_SAMPLES as usize) {
        let request = Request {
            rate: header.rate,
            mono: true,
            offset: seconds(start),
            duration: Some(seconds(STEP_SAMPLES)),
            max_samples: STEP_SAMPLES,
        };
        figures = merged(figures, Some(Stats::of(&decode(bytes, &request)?, None)?))?;
    }
    Ok(figures)
}

/// The figures of the values of both.
pub(crate) fn merged(first: Option<Stats>, second: Option<Stats>) -> Result<Option<Stats>> {
    match (first, second) {
        (Some(first), Some(second)) => first.merge(&second).map(Some),
        (first, second) => Ok(first.or(second)),
    }
}
