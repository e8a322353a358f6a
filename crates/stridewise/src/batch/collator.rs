//! Several fields as one batch.

use std::collections::HashSet;
use std::sync::Arc;

use stridewise_core::error::{Error, Result, bail};
use stridewise_core::stopwatch::Stopwatch;
use stridewise_table::table::Table;

use super::{Batch, Field, Input, Known};
use crate::expr::{Draws, Evaluator, Expr, Leaf, Program, StoredColumn};

/// Makes a batch of named outputs from rows of a table.
///
/// ```
/// use stridewise::{Collator, Column, Field, Row, Table, Tensor};
///
/// let (long, short) = (Tensor::from_vec(vec![1, 2, 3], &[3])?, Tensor::from_vec(vec![4], &[1])?);
/// let tokens = Column::from_rows(&[Row::from(&long), Row::from(&short)], None)?;
/// let table = Table::from_columns([("tokens", tokens)])?;
///
/// let collator = Collator::new([("ids", Field::new().source("tokens").lengths("lengths"))])?;
/// let batch = collator.run(&table, Some(&[1, 0]))?;
/// assert_eq!(batch.tensor("ids")?.as_slice::<i32>()?, [4, 0, 0, 1, 2, 3]);
/// assert_eq!(batch.tensor("lengths")?.as_slice::<i64>()?, [1, 3]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Collator {
    pub(crate) fields: Arc<[(String, Field)]>,
    /// One for each field.
    pub(super) plans: Arc<[Plan]>,
    /// The steps of all the fields' expressions.
    pub(super) program: Arc<Program>,
    pub(super) names: Arc<[String]>,
    pub(crate) seed: Option<u64>,
}

/// How one field is made.
#[derive(Debug)]
pub(super) struct Plan {
    /// The program's node that makes its rows, unless they are a stored column as it is.
    pub node: Option<usize>,
    /// The node that gives the lengths of each row's documents.
    pub documents: Option<usize>,
    /// The node that tells the padding of `pad_jagged` from real elements, if a mask needs it.
    pub depths: Option<usize>,
    /// Whether padding would pass for a label.
    pub refuses_padding: bool,
    /// To lay its rows into batches, if the program is timed.
    pub time: Stopwatch,
}

impl Collator {
    /// A collator of named fields. Two outputs of one name are an error.
    pub fn new<N: Into<String>>(fields: impl IntoIterator<Item = (N, Field)>) -> Result<Self> {
        let fields: Arc<[(String, Field)]> =
            fields.into_iter().map(|(name, field)| (name.into(), field)).collect();
        if fields.is_empty() {
            bail!(Value, "there are no fields: a batch holds only what they name");
        }
        let mut program = Program::default();
        let plans = Self::plans(&fields, &mut program)?;
        let mut names = Vec::new();
        let mut seen = HashSet::new();
        for (name, field) in fields.iter() {
            for output in [name].into_iter().chain(field.extras.iter().map(|(name, _)| name)) {
                if !seen.insert(output) {
                    bail!(Value, "two outputs are named {output:?}");
                }
                names.push(output.clone());
            }
        }
        let collator = Self {
            fields,
            plans: plans.into(),
            program: program.into(),
            names: names.into(),
            seed: None,
        };
        if collator.fields.iter().any(|(_, field)| field.batch_axis) {
            collator.check_document_boundaries()?;
        }
        Ok(collator)
    }

    /// Adds the fields' expressions to `program`.
    pub(super) fn plans(fields: &[(String, Field)], program: &mut Program) -> Result<Vec<Plan>> {
        let mut plans = Vec::new();
        for (name, field) in fields {
            field.check().map_err(|error| in_field(error, name))?;
            let mut add = |expr: &Expr| program.add(expr, &user_name(name));
            let node =
                field.source.as_ref().filter(|expr| expr.as_column().is_none()).map(&mut add);
            let documents = field.documents.as_ref().map(&mut add);
            let masked = field.source.as_ref().filter(|_| field.inner_mask_axes().is_some());
            let depths = masked.and_then(Expr::real_depths).as_ref().map(add);
            let refuses_padding = field.lacks_label_padding(name);
            plans.push(Plan {
                node,
                documents,
                depths,
                refuses_padding,
                time: Stopwatch::default(),
            });
        }
        Ok(plans)
    }

    /// Makes the draws of [`Collator::run`] depend only on `seed` and on a row's place in the batch.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The batch of the listed rows of `table`, or of all of them. Without a
    /// [`seed`](Self::seed), random steps draw afresh.
    pub fn run(&self, table: &Table, indices: Option<&[i64]>) -> Result<Batch> {
        self.check_alone()?;
        let draws = self.draws(indices.map_or(table.len(), <[i64]>::len), self.seed);
        self.bind(table)?.make(indices, &draws, None, &Known::default())
    }

    /// The batch of all rows that a front has found: an input for each of [`Collator::sources`], and
    /// a column for each of the program's leaves. `table` is the one that they are of, if any.
    #[doc(hidden)]
    pub fn run_found<'a>(
        &self,
        inputs: impl Iterator<Item = Result<Input<'a>>>,
        columns: Vec<StoredColumn>,
        table: Option<&Table>,
        seed: Option<u64>,
    ) -> Result<Batch> {
        if self.program.is_empty() {
            return self.assemble(inputs, Default::default(), None);
        }
        self.check_alone()?;
        let leaves: Vec<_> = self.program.leaves().collect();
        if columns.len() != leaves.len() {
            bail!(Value, "the fields' expressions need a table to read");
        }
        let (first, count) = (leaves[0].name, columns[0].len());
        if let Some((leaf, column)) = leaves.iter().zip(&columns).find(|(_, c)| c.len() != count) {
            let (user, name, found) = (leaf.user, leaf.name, column.len());
            bail!(
                Value,
                "{user}: column {name:?} has {found} rows, but column {first:?} has {count}"
            );
        }
        let evaluator = self.evaluator(columns)?.of_table(table.unwrap_or(&Table::default()));
        let made = self.make_rows(
            &evaluator,
            (0..count).collect(),
            &self.draws(count, seed),
            &Known::default(),
        )?;
        self.assemble(inputs, made, None)
    }

    /// The program, bound to a column for each of its leaves.
    pub(super) fn evaluator(&self, columns: Vec<StoredColumn>) -> Result<Evaluator> {
        let evaluator = Evaluator::new(self.program.clone(), columns)?;
        for ((name, field), plan) in self.fields.iter().zip(&*self.plans) {
            let checked = plan.node.map(|node| field.check_rows(evaluator.outline(node)));
            checked.transpose().map_err(|error| in_field(error, name))?;
            let documents =
                plan.documents.map(|node| evaluator.outline(node).tensors()).transpose();
            documents.map_err(|error| in_field(error.within("documents"), name))?;
        }
        Ok(evaluator)
    }

    fn draws(&self, rows: usize, seed: Option<u64>) -> Vec<u64> {
        if self.is_random() { Draws::for_rows(rows, seed) } else { Vec::new() }
    }

    /// For each field that reads a stored column as it is, its name and the column's.
    #[doc(hidden)]
    pub fn sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().filter_map(|(name, field)| Some((&name[..], field.plain_column(name)?)))
    }

    /// The stored columns that expressions read.
    #[doc(hidden)]
    pub fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        self.program.leaves()
    }

    /// The stored columns that the fields read, each once.
    pub(crate) fn columns(&self) -> Vec<String> {
        let plain = self.sources().map(|(_, column)| column);
        let all = plain.chain(self.program.leaves().map(|leaf| leaf.name));
        let mut seen = HashSet::new();
        all.filter(|name| seen.insert(*name)).map(String::from).collect()
    }

    /// Each field's name and time so far, if the program is timed.
    pub(crate) fn seconds_of_fields(&self) -> Vec<(String, f64)> {
        let seconds = |((name, _), plan): (&(String, Field), &Plan)| {
            (name.clone(), plan.time.seconds() + self.program.seconds_of(&user_name(name)))
        };
        self.fields.iter().zip(&*self.plans).map(seconds).collect()
    }

    /// Whether a row depends on its draws.
    pub(crate) fn is_random(&self) -> bool {
        self.program.any(|step| step.is_random)
    }

    /// Whether rows are decoded, or pass through the user's code.
    pub(crate) fn is_costly(&self) -> bool {
        self.program.any(|step| step.is_costly)
    }

    pub(crate) fn uses_images(&self) -> bool {
        self.program.any(|step| step.is_image)
    }

    /// Whether a row is made from its neighbours in the table.
    pub(crate) fn uses_windows(&self) -> bool {
        self.program.any(|step| step.reads_neighbours)
    }

    /// Refuses what only a loader can do.
    #[doc(hidden)]
    pub fn check_alone(&self) -> Result<()> {
        if self.uses_windows() {
            bail!(Value, "window needs a Loader: a Collator sees no row's neighbours");
        }
        self.check_without_packs()
    }

    /// Refuses what makes sense only under `pack_to`.
    pub(crate) fn check_without_packs(&self) -> Result<()> {
        let mut fields = self.fields.iter();
        fields.try_for_each(|(name, field)| {
            field.check_without_packs().map_err(|e| in_field(e, name))
        })
    }
}

/// What the program calls the user of a field's steps.
fn user_name(field: &str) -> String {
    format!("field {field:?}")
}

pub(crate) fn in_field(error: Error, name: &str) -> Error {
    error.within(format_args!("field {name:?}"))
}
