//! Parses the rows of one file.

use std::collections::HashMap;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use super::fields::Fields;
use super::header::Header;
use super::{Csv, cells};
use crate::format::tables::blocks::{ByteStream, Parsed, Wanted};
use crate::format::tables::format_options::FormatOptions;
use crate::format::tables::listing::some_of;
use crate::format::tables::text::{Fault, Grammar, Number, Rows, Splitter, Text, Values, shown};

/// What becomes of a field.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Column(usize),
    Unused,
    /// It has no name, so it must be empty.
    Unnamed,
}

#[derive(Clone)]
pub(super) struct CsvFile {
    table: Arc<Csv>,
    wanted: Wanted,
    layout: Option<Arc<Layout>>,
}

/// What the start of the file has shown.
struct Layout {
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
        Some(name) => places.remove(name).map_or(Target::Unused, Target::Column),
        None => Target::Unnamed,
    };
    let targets: Vec<_> = header.names.iter().map(target).collect();
    let has_others = targets.iter().any(|target| matches!(target, Target::Unused));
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

impl CsvFile {
    pub fn new(table: Arc<Csv>, wanted: Wanted) -> Self {
        Self { table, wanted, layout: None }
    }
}

impl Grammar for CsvFile {
    fn is_seekable(&self) -> bool {
        false
    }

    fn begin(&mut self, splitter: &mut Splitter, stream: &mut ByteStream) -> Result<()> {
        let Csv { separator, options, .. } = &*self.table;
        let header = Header::read(splitter, stream, *separator, options)?;
        let targets = targets(&header, &self.wanted, options)?;
        self.layout = Some(Arc::new(Layout { header, targets, position: stream.position() }));
        Ok(())
    }

    fn parse(&self, text: &Text) -> Result<Parsed> {
        let layout = self.layout.as_deref().expect("the header is read first");
        let options = &self.table.options;
        let is_learnt = options.is_learnt();
        let mut is_first = text.position == layout.position;
        Rows::new(text, &self.wanted, is_learnt, options.spelling)?.parse(|rows, run, start| {
            let mut fields = Fields::new(run, start, layout.header.dialect);
            if fields.has_ended {
                return (fields.at, Ok(()));
            }
            let is_first = std::mem::take(&mut is_first);
            match layout.read(&mut fields, rows, is_learnt) {
                Ok(true) if fields.has_ended && fields.fault.is_none() => (fields.at, Ok(())),
                outcome => {
                    let (end, fault) =
                        layout.diagnose(run, start, outcome.err(), is_first, options);
                    (end, Err(fault))
                }
            }
        })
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
            let Target::Column(place) = target else {
                let field = fields.next().expect("the row has not ended");
                if matches!(target, Target::Unnamed) && !field.bytes.trim_ascii().is_empty() {
                    return Err(self.unnamed(field.bytes));
                }
                continue;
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
        is_first: bool,
        options: &FormatOptions,
    ) -> (usize, Fault) {
        let header = &self.header;
        let mut fields = Fields::new(run, start, header.dialect);
        let count = fields.by_ref().count();
        let row = &run[start..fields.at];
        let fault = match (fields.fault, fault) {
            (Some(damage), _) => damage,
            _ if header.is_repeated_in(row) => Fault::broken("the header comes again"),
            (None, Some(fault)) if count == self.targets.len() => fault,
            _ => header.uneven(row, count, is_first, options),
        };
        // A stray quote may have swallowed sound rows, and a wrong header hurts them all.
        let spreads = is_first && count > self.targets.len() && self.targets.len() == 1
            || row.trim_ascii_end().contains(&header.dialect.newline);
        (fields.at, if spreads { fault.spreading() } else { fault })
    }
}
