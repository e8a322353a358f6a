//! The steps of several expressions, each once, in an order in which they can run.

use std::collections::HashMap;

use stridewise_core::stopwatch::Stopwatch;

use super::{Expr, Properties};

/// Steps, each after those that it reads.
#[derive(Debug, Default)]
pub struct Program {
    pub(super) nodes: Vec<Node>,
    places: HashMap<Expr, usize>,
    /// The node that reads each stored column.
    pub(super) leaves: Vec<usize>,
    /// Whether the time of the steps is counted.
    is_timed: bool,
}

pub(super) struct Node {
    pub expr: Expr,
    pub inputs: Vec<usize>,
    /// The nodes that have it among their inputs, once for each time.
    pub readers: Vec<usize>,
    pub properties: Properties,
    /// Its place among the leaves, if it is a stored column.
    pub column: Option<usize>,
    /// Whether a later step mends its rows.
    pub is_mended: bool,
    /// Whether it ends an expression that was added, so that more than later steps read it.
    pub is_result: bool,
    pub salt: u64,
    /// Whether every step up to it may make many rows at once.
    pub can_stack: bool,
    /// What errors call the first expression that needs it.
    pub user: String,
    pub time: Stopwatch,
}

/// A stored column that a program reads.
pub struct Leaf<'a> {
    /// The column's.
    pub name: &'a str,
    /// What errors call the first expression that reads it.
    pub user: &'a str,
    /// Whether a later step mends rows that are jagged or hold nulls.
    pub is_mended: bool,
}

impl Program {
    /// An empty program that counts the time of its steps.
    pub(crate) fn timed() -> Self {
        Self { is_timed: true, ..Self::default() }
    }

    /// Runs `work`, and counts its time on `stopwatch` if the program is timed.
    pub(crate) fn time<T>(&self, stopwatch: &Stopwatch, work: impl FnOnce() -> T) -> T {
        if self.is_timed { stopwatch.time(work) } else { work() }
    }

    /// The time of the steps that `user` was the first to need.
    pub(crate) fn seconds_of(&self, user: &str) -> f64 {
        self.nodes.iter().filter(|node| node.user == user).map(|node| node.time.seconds()).sum()
    }

    /// Adds the steps of `expr` that are new, and gives the number of its last.
    pub(crate) fn add(&mut self, expr: &Expr, user: &str) -> usize {
        let node = self.add_steps(expr, user);
        self.nodes[node].is_result = true;
        node
    }

    fn add_steps(&mut self, expr: &Expr, user: &str) -> usize {
        if let Some(&known) = self.places.get(expr) {
            return known;
        }
        let inputs: Vec<_> =
            expr.inputs().iter().map(|input| self.add_steps(input, user)).collect();
        let (node, step) = (self.nodes.len(), expr.step());
        let properties = step.map_or_else(Properties::default, |step| step.properties());
        let can_stack = step.is_none()
            || (properties.stacks && inputs.iter().all(|&input| self.nodes[input].can_stack));
        inputs.iter().for_each(|&input| self.nodes[input].readers.push(node));
        self.nodes.push(Node {
            expr: expr.clone(),
            inputs,
            readers: Vec::new(),
            properties,
            column: step.is_none().then_some(self.leaves.len()),
            is_mended: false,
            is_result: false,
            salt: expr.salt(properties.key),
            can_stack,
            user: user.into(),
            time: Stopwatch::default(),
        });
        self.places.insert(expr.clone(), node);
        if step.is_none() {
            self.leaves.push(node);
        }
        if properties.mends {
            self.mend_inputs(node);
        }
        node
    }

    /// Marks the nodes whose null elements and jagged lists reach `node`.
    fn mend_inputs(&mut self, node: usize) {
        let Node { inputs, properties, .. } = &self.nodes[node];
        let count = if properties.broadcasts { inputs.len() } else { inputs.len().min(1) };
        for place in 0..count {
            let input = self.nodes[node].inputs[place];
            if !std::mem::replace(&mut self.nodes[input].is_mended, true) {
                self.mend_inputs(input);
            }
        }
    }

    /// The stored columns that it reads, each once.
    pub fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        self.leaves.iter().map(|&node| {
            let Node { expr, user, is_mended, .. } = &self.nodes[node];
            Leaf { name: expr.as_column().unwrap_or_default(), user, is_mended: *is_mended }
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Whether any step has this property.
    pub(crate) fn any(&self, has: impl Fn(Properties) -> bool) -> bool {
        self.nodes.iter().any(|node| has(node.properties))
    }

    /// Whether `node`, or a step that it is made from, has this property.
    pub(crate) fn any_in(&self, node: usize, has: impl Fn(Properties) -> bool) -> bool {
        self.needed_for(&[node]).into_iter().any(|node| has(self.nodes[node].properties))
    }

    /// `wanted`, and the results that share a costly step with them or with each other. Made
    /// together, these run no such step twice.
    pub(crate) fn with_sharers(&self, wanted: &[usize]) -> Vec<usize> {
        let costly = |node: usize| {
            let needed = self.needed_for(&[node]).into_iter();
            needed.filter(|&node| self.nodes[node].properties.is_costly).collect::<Vec<_>>()
        };
        let mut together = wanted.to_vec();
        let mut next = 0;
        while let Some(&node) = together.get(next) {
            let steps = costly(node);
            for result in self.results() {
                if !together.contains(&result) && costly(result).iter().any(|s| steps.contains(s)) {
                    together.push(result);
                }
            }
            next += 1;
        }
        together.sort_unstable();
        together.dedup();
        together
    }

    /// The nodes that end an expression.
    pub(crate) fn results(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_result)
    }

    /// The nodes `wanted` and those that they are made from, in order.
    pub(super) fn needed_for(&self, wanted: &[usize]) -> Vec<usize> {
        let mut is_needed = vec![false; self.nodes.len()];
        wanted.iter().for_each(|&node| is_needed[node] = true);
        for node in (0..self.nodes.len()).rev() {
            if is_needed[node] {
                self.nodes[node].inputs.iter().for_each(|&input| is_needed[input] = true);
            }
        }
        (0..self.nodes.len()).filter(|&node| is_needed[node]).collect()
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.expr.call().name, self.inputs)
    }
}
