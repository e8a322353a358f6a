//! Turns nested arrays into the levels and values of each leaf, a run at a time.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_buffer::bit_iterator::BitSliceIterator;
use arrow_schema::Field;

use crate::column::arrow::measure::Starts;
use crate::format::tables::parquet::hybrid::LevelWriter;
use crate::format::tables::parquet::nesting::Nesting;
use crate::format::tables::types::children;

/// The arrays from a column down to one of its leaves.
pub(super) struct LeafPath<'a> {
    pub rows: usize,
    pub values: &'a ArrayRef,
    steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy)]
struct Step<'a> {
    nulls: Option<&'a NullBuffer>,
    /// None for a struct or the leaf.
    lists: Option<Starts<'a>>,
    /// The levels of a slot that is not null, and not the first in its list.
    repetition: u8,
    definition: u8,
}

/// What some rows hold for one leaf.
pub(super) struct Shreds {
    pub repetitions: LevelWriter,
    pub definitions: LevelWriter,
    pub entries: usize,
    /// Which of the leaf's values are stored.
    pub values: Vec<Range<usize>>,
}

impl<'a> LeafPath<'a> {
    /// The paths of a column of lists, structs and numbers, in the order of its leaves.
    pub fn all(field: &Field, array: &'a ArrayRef) -> Vec<Self> {
        let mut paths = Vec::new();
        Self { rows: array.len(), values: array, steps: Vec::new() }.descend(field, &mut paths);
        paths
    }

    fn descend(mut self, field: &Field, paths: &mut Vec<Self>) {
        let (repetition, definition) = self.steps.last().map_or((0, 0), |parent| {
            let inside_list = u8::from(parent.lists.is_some());
            (parent.repetition + inside_list, parent.definition + inside_list)
        });
        let lists = Starts::of_lists(self.values);
        self.steps.push(Step {
            nulls: self
                .values
                .nulls()
                .filter(|nulls| field.is_nullable() && nulls.null_count() > 0),
            lists: lists.map(|(starts, _)| starts),
            repetition,
            definition: definition + u8::from(field.is_nullable()),
        });
        let arrays = match (lists, self.values.as_struct_opt()) {
            (Some((_, items)), _) => std::slice::from_ref(items),
            (_, Some(record)) => record.columns(),
            _ => return paths.push(self),
        };
        for (child, values) in children(field.data_type()).into_iter().zip(arrays) {
            Self { rows: self.rows, values, steps: self.steps.clone() }.descend(child, paths);
        }
    }

    /// The most slots that these rows have in any tier.
    pub fn widest(&self, mut rows: Range<usize>) -> usize {
        let mut widest = rows.len();
        for starts in self.steps.iter().filter_map(|step| step.lists) {
            rows = starts.items(rows);
            widest = widest.max(rows.len());
        }
        widest
    }

    pub fn shred(&self, nesting: &Nesting, rows: Range<usize>) -> Shreds {
        let mut shreds = Shreds {
            repetitions: LevelWriter::new(nesting.max_repetition()),
            definitions: LevelWriter::new(nesting.max_definition),
            entries: 0,
            values: Vec::new(),
        };
        shreds.add(&self.steps, rows, 0);
        shreds
    }
}

impl Shreds {
    /// Adds slots of the first step, one at least. `first` is the first one's repetition level.
    fn add(&mut self, steps: &[Step<'_>], slots: Range<usize>, mut first: u8) {
        let step = &steps[0];
        let Some(nulls) = step.nulls else { return self.add_valid(steps, slots, first) };
        let runs =
            BitSliceIterator::new(nulls.validity(), nulls.offset() + slots.start, slots.len());
        let mut done = 0;
        // An empty run of valid slots at the end brings in the nulls after the last real one.
        for (start, end) in runs.chain([(slots.len(), slots.len())]) {
            if done < start {
                self.add_entries(first, step.repetition, step.definition - 1, start - done);
                first = step.repetition;
            }
            if start < end {
                self.add_valid(steps, slots.start + start..slots.start + end, first);
                first = step.repetition;
            }
            done = end;
        }
    }

    /// [`add`](Self::add) for slots of which none is null.
    fn add_valid(&mut self, steps: &[Step<'_>], slots: Range<usize>, mut first: u8) {
        let (step, inner) = (&steps[0], &steps[1..]);
        match step.lists {
            Some(starts) if matches!(inner, [Step { nulls: None, .. }]) => {
                self.add_plain_lists(step, starts, &inner[0], slots, first);
            }
            Some(starts) => {
                for items in slots.map(|slot| starts.items(slot..slot + 1)) {
                    if items.is_empty() {
                        self.add_entries(first, step.repetition, step.definition, 1);
                    } else {
                        self.add(inner, items, first);
                    }
                    first = step.repetition;
                }
            }
            None if !inner.is_empty() => self.add(inner, slots, first),
            None => {
                self.add_entries(first, step.repetition, step.definition, slots.len());
                self.add_values(slots);
            }
        }
    }

    /// [`add_valid`](Self::add_valid) for lists of values of which none is null. Most of the time
    /// for short rows is spent here.
    fn add_plain_lists(
        &mut self,
        list: &Step<'_>,
        starts: Starts<'_>,
        leaf: &Step<'_>,
        slots: Range<usize>,
        mut first: u8,
    ) {
        for slot in slots.clone() {
            let len = starts.items(slot..slot + 1).len();
            let definition = if len == 0 { list.definition } else { leaf.definition };
            self.add_entries(first, leaf.repetition, definition, len.max(1));
            first = list.repetition;
        }
        self.add_values(starts.items(slots));
    }

    fn add_values(&mut self, values: Range<usize>) {
        match self.values.last_mut() {
            Some(last) if last.end == values.start => last.end = values.end,
            _ if values.is_empty() => {}
            _ => self.values.push(values),
        }
    }

    /// Adds `count` entries with these levels, except that the first has the repetition level `first`.
    #[inline(always)]
    fn add_entries(&mut self, first: u8, repetition: u8, definition: u8, count: usize) {
        self.repetitions.push(first, 1);
        self.repetitions.push(repetition, count - 1);
        self.definitions.push(definition, count);
        self.entries += count;
    }
}
