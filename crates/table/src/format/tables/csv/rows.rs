//! Parses the rows of one file.

use std::collections::HashMap;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use super::cells;
use super::fields::Fields;
use super::header::{Header, quote_remedy};
use crate::format::tables::blocks::{ByteStream, Parsed, Wanted};
use crate::format::tables::format_options::FormatOptions;
use crate::format::tables::listing::{Spelling, some_of};
use crate::format::tables::text::{
    Dialect, Fault, Grammar, Number, Rows, Splitter, Text, Values, shown,
};

/// A title and the notes under it take no more lines than this.
const EARLY_ROWS: usize = 20;

/// What becomes of the next fields.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Column(usize),
    /// So many are passed over.
    Unused(usize),
    /// It has no name, so it must be empty.
    Unnamed,
}

#[derive(Clone)]
pub(super) struct CsvFile {
    pub options: Arc<FormatOptions>,
    /// As far as the options say. The file's start tells the rest.
    pub dialect: Dialect,
    pub wanted: Wanted,
    pub layout: Option<Arc<Layout>>,
}

/// What the start of the file has shown.
pub(super) struct Layout {
    header: Header,
    targets: Vec<Target>,
    /// Where the first row begins.
    position: usize,
}

/// What becomes of each field under `header`. Files may have their columns in any order.
pub(super) fn targets(
    header: &Header,
    wanted: &Wanted,
    options: &FormatOptions,
) -> Result<Vec<Target>> {
    let columns: Vec<_> = wanted.schema.fields().iter().map(|field| field.name()).collect();
    let mut places: HashMap<_, _> = columns.iter().copied().zip(0..).collect();
    let target = |name: &Option<String>| match name {
        Some(name) => places.remove(name).map_or(Target::Unused(1), Target::Column),
        None => Target::Unnamed,
    };
    let mut targets = Vec::new();
    for target in header.names.iter().map(target) {
        match (targets.last_mut(), target) {
            (Some(Target::Unused(count)), Target::Unused(more)) => *count += more,
            _ => targets.push(target),
        }
    }
    let has_others = targets.iter().any(|target| matches!(target, Target::Unused(_)));
    if !targets.is_empty() && (!places.is_empty() || has_others && wanted.refuses_new_columns) {
        let own = some_of(&header.names.iter().flatten().collect::<Vec<_>>());
        let source = if options.is_learnt() { "the other files" } else { "the schema" };
        bail!(
            Format,
            "its columns {own} differ from those of {source}, {}. If it has no header, pass {}",
            some_of(&columns),
            options.spelling.option("names")
        );
    }
    Ok(targets)
}

impl Grammar for CsvFile {
    fn begin(&mut self, splitter: &mut Splitter, stream: &mut ByteStream) -> Result<()> {
        let header = Header::read(splitter, stream, self.dialect, &self.options)?;
        let targets = targets(&header, &self.wanted, &self.options)?;
        self.layout = Some(Arc::new(Layout { header, targets, position: stream.position() }));
        Ok(())
    }

    fn parse(&self, text: &Text) -> Result<Parsed> {
        let layout = self.layout.as_deref().expect("the header is read first");
        let options = &*self.options;
        let is_learnt = options.is_learnt();
        let is_at_start = text.position == layout.position;
        Rows::new(text, &self.wanted, options)?.parse(|rows, run, start| {
            let mut fields = Fields::new(run, start, layout.header.dialect);
            if fields.has_ended {
                return (fields.at, Ok(()));
            }
            if is_learnt && let Some(end) = layout.end_of_empty_row(run, start) {
                return (end, Err(empty_row(options)));
            }
            let is_early = is_at_start && rows.len < EARLY_ROWS;
            match layout.read(&mut fields, rows, is_learnt) {
                Ok(true) if fields.has_ended && fields.fault.is_none() => (fields.at, Ok(())),
                outcome => {
                    let (end, fault) =
                        layout.diagnose(run, start, outcome.err(), is_early, options);
                    (end, Err(fault))
                }
            }
        })
    }
}

/// A spreadsheet saves a blank row so, and pandas a row of nulls. Either guess could shift the rows.
#[cold]
fn empty_row(options: &FormatOptions) -> Fault {
    let fault = Fault::broken("the row has only separators: if it is a blank one, remove it");
    match options.spelling {
        Spelling::Keywords => fault.adding(". With schema= it is a row of nulls"),
        Spelling::Flags => fault,
    }
}

impl Layout {
    /// Adds a row, and says whether it had enough fields.
    #[inline(always)]
    fn read(
        &self,
        fields: &mut Fields<'_>,
        rows: &mut Rows<'_>,
        is_learnt: bool,
    ) -> Result<bool, Fault> {
        for &target in &self.targets {
            if fields.has_ended {
                return Ok(false);
            }
            let place = match target {
                Target::Column(place) => place,
                Target::Unused(count) if fields.pass(count) => continue,
                Target::Unused(_) => return Ok(false),
                Target::Unnamed => match fields.next().map(|field| field.bytes.trim_ascii()) {
                    Some(value @ [_, ..]) => return Err(self.unnamed(value)),
                    _ => continue,
                },
            };
            let column = &mut rows.columns.builders[place];
            // Most numbers are plain, and reading one finds the end of its field too.
            if matches!(column.values, Values::Signed(..) | Values::Float(..))
                && let Some((number, end)) = Number::scan(fields.bytes, fields.at)
            {
                let start = fields.at;
                if fields.end_at(end) && column.push_number(number) {
                    continue;
                }
                fields.at = start;
                fields.has_ended = false;
            }
            let field = fields.next().expect("the row has not ended");
            cells::push(column, field, is_learnt)
                .map_err(|fault| fault.under(column.field.name()))?;
        }
        rows.len += 1;
        Ok(true)
    }

    /// Where the row at `start` ends, if it has nothing but separators.
    #[inline(always)]
    fn end_of_empty_row(&self, run: &[u8], start: usize) -> Option<usize> {
        let dialect = self.header.dialect;
        if run[start] != dialect.separator {
            return None;
        }
        let mut fields = Fields::new(run, start, dialect);
        fields.by_ref().all(|field| field.bytes.is_empty() && !field.is_quoted).then_some(fields.at)
    }

    #[cold]
    fn unnamed(&self, value: &[u8]) -> Fault {
        Fault::fatal(format!(
            "\"{}\" is in a column that the header `{}` gives no name. Name it, or if that line is a \
             title above the header, remove it",
            shown(value),
            shown(&self.header.text)
        ))
    }

    /// Where the row at `start` ends, and what is wrong with it. Damage explains a value's `fault`.
    #[cold]
    fn diagnose(
        &self,
        run: &[u8],
        start: usize,
        fault: Option<Fault>,
        is_early: bool,
        options: &FormatOptions,
    ) -> (usize, Fault) {
        let header = &self.header;
        let mut fields = Fields::new(run, start, header.dialect);
        let count = fields.by_ref().count();
        let row = &run[start..fields.at];
        let fault = match (fields.fault, fault) {
            (Some(damage), _) => damage.adding(quote_remedy(options)),
            _ if header.is_repeated_in(row) => Fault::broken("the header comes again"),
            (None, Some(fault)) if count == header.names.len() => fault,
            _ => header.uneven(row, count, is_early, options),
        };
        // A stray quote may have swallowed sound rows, and a wrong header hurts them all.
        let spreads = is_early && count > header.names.len() && header.names.len() == 1
            || row.trim_ascii_end().contains(&header.dialect.newline);
        (fields.at, if spreads { fault.spreading() } else { fault })
    }
}
