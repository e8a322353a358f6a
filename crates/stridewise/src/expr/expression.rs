//! An expression: a step, and the expressions that it reads.

use std::any::Any;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use stridewise_core::dtype::Scalar;
use stridewise_core::error::{Error, Result, error};

use super::{Argument, Call, Draws, Properties, Step};

/// The most steps in a chain. It bounds the recursion of whatever walks an expression.
const MAX_DEPTH: usize = 200;

/// How one row is made from stored columns. A [`Field`](crate::Field) takes one as its source.
///
/// Expressions are immutable and compare by value. They print as the Python that makes them. A
/// wrong argument is reported by [`Collator::new`](crate::Collator::new).
///
/// ```
/// use stridewise::{Collator, Column, Field, Table, Tensor, col, concat_list};
///
/// let column = |values: Vec<u16>| Column::from_tensor(Tensor::from_vec(values, &[1, 2])?);
/// let table = Table::from_columns([("prompt", column(vec![5, 6])?), ("answer", column(vec![7, 8])?)])?;
///
/// let labels = concat_list([col("prompt").full_like(-100).into(), "answer".into(), 2.into()]);
/// let batch = Collator::new([("labels", Field::new().source(labels))])?.run(&table, None)?;
/// assert_eq!(batch.tensor("labels")?.as_slice::<i32>()?, [-100, -100, 7, 8, 2]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Expr(Arc<Node>);

struct Node {
    call: Call,
    /// `None` for a stored column.
    step: Option<Arc<dyn Step>>,
    /// What the step is called on, if anything, and then the expressions among its arguments.
    inputs: Vec<Expr>,
    /// A hash of all the calls that made it, wide enough to stand for them.
    fingerprint: u128,
    depth: usize,
    /// What sets its draws apart from those of the same step in other `views`. Outside any, 0.
    view: u64,
    /// How many steps of each name made the row, this one included.
    tally: Vec<(&'static str, u64)>,
    /// Whether it was written as a column's name alone.
    is_bare: bool,
    /// The first wrong argument in it.
    fault: Option<Error>,
}

/// The column called `name`, which may be a struct's child, like `"objects.bbox"`.
pub fn col(name: impl Into<String>) -> Expr {
    Expr(Arc::new(Node::new(Call::new("col").argument(Argument::Text(name.into())), None)))
}

impl<N: Into<String>> From<N> for Expr {
    fn from(name: N) -> Self {
        let call = Call::new("col").argument(Argument::Text(name.into()));
        Self(Arc::new(Node { is_bare: true, ..Node::new(call, None) }))
    }
}

impl Node {
    fn new(call: Call, step: Option<Arc<dyn Step>>) -> Self {
        let inputs = call.expressions();
        let inherited = inputs.iter().find_map(|input| input.0.fault.clone());
        let own = || step.as_ref()?.check(&inputs).err().map(|error| error.within(call.label()));
        Self {
            fault: inherited.or_else(own),
            fingerprint: call.fingerprint(),
            depth: 1 + inputs.iter().map(|input| input.0.depth).max().unwrap_or(0),
            tally: tally(row_sources(&call, &inputs), call.name),
            is_bare: false,
            view: 0,
            call,
            step,
            inputs,
        }
    }
}

/// Those of a step's `inputs` that its row is made of: its receiver, or without one all of them.
fn row_sources<'a>(call: &Call, inputs: &'a [Expr]) -> &'a [Expr] {
    if call.receiver.is_some() { &inputs[..1] } else { inputs }
}

/// For each name, the most steps that any of `ancestors` has, and one more for `name`.
fn tally(ancestors: &[Expr], name: &'static str) -> Vec<(&'static str, u64)> {
    let mut counts = vec![(name, 0)];
    for &(name, count) in ancestors.iter().flat_map(|ancestor| &ancestor.0.tally) {
        match counts.iter_mut().find(|(other, _)| *other == name) {
            Some((_, most)) => *most = count.max(*most),
            None => counts.push((name, count)),
        }
    }
    counts[0].1 += 1;
    counts
}

impl Expr {
    /// This expression followed by `step`, which `call` describes.
    pub(crate) fn then(&self, call: Call, step: impl Step) -> Self {
        Self::new(Call { receiver: Some(self.clone()), ..call }, step)
    }

    /// [`Expr::then`], for a step that wrong arguments may have kept from being made.
    #[cfg(any(feature = "audio", feature = "text"))]
    pub(super) fn try_then(&self, call: Call, step: Result<impl Step>) -> Self {
        match self.check().and(step.map_err(|error| error.within(call.label()))) {
            Ok(step) => self.then(call, step),
            Err(fault) => {
                let call = Call { receiver: Some(self.clone()), ..call };
                Self(Arc::new(Node { fault: Some(fault), ..Node::new(call, None) }))
            }
        }
    }

    /// The expression whose last step is `step`.
    pub(super) fn new(call: Call, step: impl Step) -> Self {
        let mut node = Node::new(call, Some(Arc::new(step)));
        if node.depth > MAX_DEPTH {
            let fault =
                error!(Value, "an expression may have at most {MAX_DEPTH} steps in a chain");
            node = Node { fault: Some(fault), ..Node::new(Call::new(node.call.name), None) };
        }
        Self(Arc::new(node))
    }

    /// The last step, called on `receiver` instead. It draws as it does here, if as many steps of
    /// its kind precede it.
    pub(super) fn replayed_on(&self, receiver: Self) -> Self {
        let call = Call { receiver: Some(receiver), ..self.0.call.clone() };
        Self(Arc::new(Node::new(call, self.0.step.clone())))
    }

    /// The last step, reading `inputs` instead of those that its call names, with its draws moved by `view`.
    #[cfg(feature = "image")]
    pub(super) fn with_inputs(&self, inputs: Vec<Self>, view: u64) -> Self {
        let node = Node::new(self.0.call.clone(), self.0.step.clone());
        let view = self.0.view.wrapping_add(view);
        let words = inputs.iter().map(Self::fingerprint).chain([node.fingerprint, view.into()]);
        let bytes: Vec<u8> = words.flat_map(u128::to_le_bytes).collect();
        let fingerprint = twox_hash::XxHash3_128::oneshot(&bytes);
        Self(Arc::new(Node { inputs, view, fingerprint, ..node }))
    }

    /// It, and depth first the expressions that `next` leads to. One that is used twice is listed
    /// once, or the walk could take exponential time.
    pub(super) fn walk<'a>(&'a self, next: impl Fn(&'a Self) -> &'a [Self]) -> Vec<&'a Self> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut waiting = vec![self];
        while let Some(expr) = waiting.pop() {
            if seen.insert(expr.fingerprint()) {
                found.push(expr);
                waiting.extend(next(expr).iter().rev());
            }
        }
        found
    }

    /// The steps that the row itself has been through.
    fn steps_of_row(&self) -> impl Iterator<Item = &dyn Step> {
        self.walk(|expr| row_sources(expr.call(), expr.inputs())).into_iter().filter_map(Self::step)
    }

    /// Whether a step may put `number` into the row.
    pub(crate) fn inserts(&self, number: Scalar) -> bool {
        self.steps_of_row().flat_map(Step::inserted).any(|own| own.to_f64() == number.to_f64())
    }

    /// Whether any of its steps has this property.
    pub(crate) fn has_step(&self, has: impl Fn(Properties) -> bool) -> bool {
        self.walk(Self::inputs)
            .into_iter()
            .filter_map(Self::step)
            .any(|step| has(step.properties()))
    }

    /// The stored columns that it reads, each once.
    pub(crate) fn columns(&self) -> Vec<String> {
        self.walk(Self::inputs).into_iter().filter_map(Self::as_column).map(String::from).collect()
    }

    /// Refuses the first wrong argument of any step.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.0.fault.clone().map_or(Ok(()), Err)
    }

    /// The last call that made it.
    #[doc(hidden)]
    pub fn call(&self) -> &Call {
        &self.0.call
    }

    /// The column's name, if the expression is nothing more.
    pub(crate) fn as_column(&self) -> Option<&str> {
        match (&self.0.step, &self.0.call.arguments[..]) {
            (None, [Argument::Text(name)]) => Some(name),
            _ => None,
        }
    }

    /// The column's name, if that is all that was written.
    #[doc(hidden)]
    pub fn as_bare_name(&self) -> Option<&str> {
        self.as_column().filter(|_| self.0.is_bare)
    }

    /// The last step, unless it is a stored column.
    pub(super) fn step(&self) -> Option<&dyn Step> {
        self.0.step.as_deref()
    }

    /// The last step, if it is of type `S`.
    pub(super) fn step_as<S: Step>(&self) -> Option<&S> {
        (self.step()? as &dyn Any).downcast_ref()
    }

    pub(super) fn inputs(&self) -> &[Self] {
        &self.0.inputs
    }

    /// Whether an image step has made the row.
    #[doc(hidden)]
    pub fn is_image(&self) -> bool {
        self.steps_of_row().any(|step| step.properties().is_image)
    }

    /// What sets the draws of the last step, under `key`, apart from those of others.
    pub(super) fn salt(&self, key: u64) -> u64 {
        let (name, count) = self.0.tally[0];
        Draws::salt(name, count - 1, key) ^ self.0.view
    }

    pub(super) fn fingerprint(&self) -> u128 {
        self.0.fingerprint
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.call(), f)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
