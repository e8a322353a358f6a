//! CSV and TSV.
//!
//! A line break may lie within quotes, and no look at the bytes around it can tell for sure. So a
//! file is entered by going through the quotes before that place, which is far quicker than parsing.

mod cells;
mod fields;
mod header;
mod rows;
mod sample;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use stridewise_core::error::{Result, bail};

use cells::Kinds;
use header::Header;
use rows::CsvFile;
use sample::Sample;

use super::blocks::{Access, BlockFile, Cutter, RowFormat, Wanted};
use super::format_options::{FormatOptions, Quoting};
use super::listing::some_of;
use super::text::{Children, Dialect, TextCutter, learn_from};
use crate::format::Format;

/// How to read the table of which these files are `samples`.
pub(super) fn learn(
    format: Format,
    samples: &[Arc<BlockFile>],
    options: &FormatOptions,
) -> Result<RowFormat> {
    let separator = separator(format, options)?;
    let quote = quote(separator, options)?;
    let dialect = Dialect { separator, newline: b'\n', quote, is_spaced: false };
    let mut seen = HashSet::new();
    if let Some(names) = &options.names
        && (names.is_empty() || !names.iter().all(|name| seen.insert(name)))
    {
        let option = options.spelling.option("names");
        bail!(Value, "{option} takes a different name for each column, not {}", some_of(names));
    }
    let lessons = learn_from::<Sample>(samples, options, |splitter, stream| {
        Header::read(splitter, stream, dialect, options)
    })?;
    let schema = options.schema.clone().unwrap_or_else(|| schema_of(&lessons, options));
    if let Some(nested) = schema.fields().iter().find(|field| field.data_type().is_nested()) {
        bail!(
            Type,
            "the schema gives {:?} a nested type, which {format} cannot hold",
            nested.name()
        );
    }
    Children::new(schema.fields(), false, false)?;
    let all = Wanted { schema: schema.clone(), refuses_new_columns: options.is_learnt() };
    for (file, (header, _)) in samples.iter().zip(&lessons) {
        rows::targets(header, &all, options).map_err(|error| error.within(&file.file))?;
    }
    let options = Arc::new(options.clone());
    let cutter = move |file, wanted| -> Box<dyn Cutter> {
        let grammar = CsvFile { options: options.clone(), dialect, wanted, layout: None };
        Box::new(TextCutter::new(file, grammar, false))
    };
    Ok(RowFormat { format, schema, access: Access::Walk, cutter: Box::new(cutter) })
}

fn separator(format: Format, options: &FormatOptions) -> Result<u8> {
    match options.separator {
        None if format == Format::Tsv => Ok(b'\t'),
        None => Ok(b','),
        Some(own)
            if own.is_ascii() && !own.is_ascii_alphanumeric() && !"\"\r\n.-+".contains(own) =>
        {
            Ok(own as u8)
        }
        Some(own) => bail!(
            Value,
            "{} takes an ASCII character that is no quote, line break, letter or part of a number, \
             not {own:?}",
            options.spelling.option("separator")
        ),
    }
}

fn quote(separator: u8, options: &FormatOptions) -> Result<Option<u8>> {
    match options.quoting {
        Quoting::Usual => Ok(Some(b'"')),
        Quoting::None => Ok(None),
        Quoting::By(own)
            if own.is_ascii_punctuation() && own as u8 != separator && !".-+".contains(own) =>
        {
            Ok(Some(own as u8))
        }
        Quoting::By(own) => bail!(
            Value,
            "a quote is ASCII punctuation, and neither the separator nor part of a number, not {own:?}"
        ),
    }
}

/// The columns of the first file that has any, in the types that all files show.
fn schema_of(lessons: &[(Header, Sample)], options: &FormatOptions) -> SchemaRef {
    let mut kinds = HashMap::<_, Kinds>::new();
    for (header, sample) in lessons {
        for (name, &own) in header.names.iter().zip(&sample.kinds) {
            kinds.entry(name.as_ref()).or_default().merge(own);
        }
    }
    let first = lessons.iter().map(|(header, _)| &header.names).find(|names| !names.is_empty());
    let names: Vec<_> = match first {
        Some(names) => names.iter().flatten().collect(),
        None => options.names.iter().flatten().collect(),
    };
    let has_decimal_commas = kinds.values().any(|own| own.has_decimal_commas);
    let field = |name: &String| {
        let own = kinds.get(&Some(name)).copied().unwrap_or_default();
        Field::new(name, own.data_type(has_decimal_commas), true)
    };
    Arc::new(Schema::new(names.into_iter().map(field).collect::<Vec<_>>()))
}
