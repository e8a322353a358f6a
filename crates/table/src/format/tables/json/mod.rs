//! JSON Lines, and JSON that is one array of objects.

mod learner;
mod lexer;
mod rows;
mod values;

use std::sync::Arc;

use arrow_schema::Schema;
use stridewise_core::error::{Result, bail};

pub(super) use learner::Learner;
use rows::{Sample, next_row};
use values::Parser;
pub(super) use values::Values;

use super::blocks::{Access, BlockFile, ByteStream, Cutter, Parsed, RowFormat, Wanted};
use super::format_options::FormatOptions;
use super::text::{
    Children, Framing, Grammar, Lesson, Rows, Splitter, Text, TextCutter, learn_from,
};
use crate::format::Format;

/// How to read the table of which these files are `samples`.
pub(super) fn learn(samples: &[Arc<BlockFile>], options: &FormatOptions) -> Result<RowFormat> {
    let mut all = Sample::default();
    let mut has_arrays = false;
    for (is_array, sample) in learn_from::<Sample>(samples, options, begin)? {
        has_arrays |= is_array;
        all.merge(sample);
    }
    let schema = options.schema.clone().unwrap_or_else(|| Schema::new(all.types.fields()).into());
    Children::new(schema.fields(), false, false)?;
    if let Some(fault) = all.first_fault.filter(|_| all.rows == 0) {
        return Err(fault);
    }
    let options = Arc::new(options.clone());
    let cutter = move |file: Arc<BlockFile>, wanted| -> Box<dyn Cutter> {
        // If any of the samples is an array, each file's start must be looked at.
        let is_seekable = !has_arrays && !file.is_compressed;
        let grammar = JsonFile { options: options.clone(), wanted, is_array: false, is_seekable };
        Box::new(TextCutter::new(file, grammar, is_seekable))
    };
    let format = if has_arrays { Format::Json } else { Format::JsonLines };
    let access = if has_arrays { Access::Sequential } else { Access::Seek };
    Ok(RowFormat { format, schema, access, cutter: Box::new(cutter) })
}

/// Reads what comes before the first row, and says whether the file is an array.
fn begin(splitter: &mut Splitter, stream: &mut ByteStream) -> Result<bool> {
    loop {
        let chunk = splitter.begin(stream)?;
        let text = chunk.as_slice().trim_ascii_start();
        let blank = chunk.len() - text.len();
        let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        match text {
            [] if blank > 0 => _ = splitter.advance(stream, &chunk, blank),
            [b'[', ..] => {
                splitter.advance(stream, &chunk, blank + 1);
                splitter.framing = Framing::array();
                return Ok(true);
            }
            _ if first_line.trim_ascii_end() == b"{" && first_line.len() < text.len() => bail!(
                Format,
                "line {}: an object is spread over several lines, but a table is one object a line, \
                 or one array of objects. `jq -c .` writes the first, and `jq -c '.KEY[]'` the rows \
                 under a key",
                splitter.line()
            ),
            _ => return Ok(false),
        }
    }
}

#[derive(Clone)]
struct JsonFile {
    options: Arc<FormatOptions>,
    wanted: Wanted,
    is_array: bool,
    is_seekable: bool,
}

impl Grammar for JsonFile {
    fn begin(&mut self, splitter: &mut Splitter, stream: &mut ByteStream) -> Result<()> {
        self.is_array = begin(splitter, stream)?;
        // Other readers may be entering it in the middle.
        if self.is_array && self.is_seekable {
            bail!(
                Format,
                "this is one JSON array, and the other files are JSON Lines: open it apart"
            );
        }
        Ok(())
    }

    fn parse(&self, text: &Text) -> Result<Parsed> {
        let mut padding = 0;
        let rows = Rows::new(text, &self.wanted, &self.options)?;
        rows.parse(|rows, run, start| {
            next_row(run, start, self.is_array, |lexer| {
                let mut parser = Parser { lexer: lexer.clone(), padding };
                let outcome = parser.object(&mut rows.columns, rows.len, 0);
                padding = parser.padding;
                lexer.at = parser.lexer.at;
                rows.len += 1;
                outcome
            })
        })
    }
}
