//! Columns of encoded images, known by their headers.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stridewise::{
    Collate, Collator, DecodeImage, Field, Nulls, Output, Result, Table, Tensor, col,
};
use stridewise_core::interrupt::checkpoint;
use stridewise_media::image::codec::{ImageHeader, image_format, image_header};

use super::encoded::{Encoded, look_at};
use crate::shapes::Shapes;
use crate::terminal::numbers::{counted, grouped};

/// What the headers in a binary column say.
#[derive(Default)]
pub(crate) struct Images {
    pub name: String,
    /// Height, width and channels, as they are stored. A broken image counts as a null row.
    pub shapes: Shapes,
    /// How many there are of each format and mode, such as `JPEG` and `RGB`.
    kinds: BTreeMap<(&'static str, &'static str), usize>,
    /// The rows that are neither null nor an image with a sound header.
    pub broken: usize,
    /// The rows that do not even begin as an image does.
    foreign: usize,
    /// The broken rows that are paths in a table from a URL.
    unfollowed: usize,
    /// The size of the rows, still encoded.
    pub nbytes: usize,
    /// Those among the rows that were added last that have a sound header.
    pub last_sound: Vec<i64>,
}

impl Images {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn add(&mut self, rows: &Table) -> Result<()> {
        let cells = rows.cells(&self.name)?;
        self.last_sound.clear();
        for row in 0..cells.len() {
            checkpoint()?;
            let examine = |bytes: &[u8]| self.add_bytes(bytes);
            let shape = match look_at(&cells.value(row)?, cells.is_remote(row), examine) {
                Encoded::File(shape) => shape,
                Encoded::Null => None,
                Encoded::Unfollowed => {
                    self.broken += 1;
                    self.unfollowed += 1;
                    None
                }
            };
            self.shapes.add(shape.as_ref().map(|shape| &shape[..]));
            self.last_sound.extend(shape.map(|_| row as i64));
        }
        Ok(())
    }

    /// Gives the image's shape, unless it is broken.
    fn add_bytes(&mut self, bytes: &[u8]) -> Option<[usize; 3]> {
        self.nbytes = self.nbytes.saturating_add(bytes.len());
        if let Ok(ImageHeader { format, mode, height, width, channels, .. }) = image_header(bytes) {
            *self.kinds.entry((format, mode)).or_default() += 1;
            return Some([height, width, channels]);
        }
        self.broken += 1;
        self.foreign += usize::from(image_format(bytes).is_none());
        None
    }

    /// Whether the rows so far are mostly images. Other bytes may begin like one by chance.
    pub fn are_images(&self) -> bool {
        let likely = self.shapes.rows - self.shapes.nulls + self.unfollowed;
        likely > 0 && likely >= self.foreign
    }

    pub fn nulls(&self) -> usize {
        self.shapes.nulls - self.broken
    }

    /// Such as `998 JPEG RGB, 1 PNG L, 1 broken row`.
    pub fn summary(&self) -> String {
        let kinds =
            self.kinds.iter().map(|((format, mode), &n)| format!("{} {format} {mode}", grouped(n)));
        let broken = (self.broken > 0).then(|| counted(self.broken, "broken row"));
        kinds.chain(broken).collect::<Vec<_>>().join(", ")
    }

    pub fn json(&self) -> Value {
        let (mut formats, mut modes) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for (&(format, mode), count) in &self.kinds {
            *formats.entry(format).or_default() += count;
            *modes.entry(mode).or_default() += count;
        }
        let mut json = json!({ "formats": formats, "modes": modes, "broken_rows": self.broken });
        self.shapes.describe(&mut json);
        json["null_rows"] = self.nulls().into();
        json["bytes"] = self.nbytes.into();
        json
    }
}

/// The pixels of some rows of a column of images, or `None` for a null row.
pub(crate) fn decode(
    rows: &Table,
    picks: &[i64],
    name: &str,
    how: DecodeImage,
) -> Result<Vec<Option<Tensor>>> {
    let field = Field::new().source(col(name).decode_image(how)).as_list(true);
    let field = field.collate(Collate::new().nulls(Nulls::Pad));
    match Collator::new([(name, field)])?.run(rows, Some(picks))?.into_outputs().pop() {
        Some(Output::List(images)) => Ok(images),
        _ => unreachable!("a field that is as_list gives a list"),
    }
}
