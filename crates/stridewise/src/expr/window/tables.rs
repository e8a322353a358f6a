//! What Loaders and lazy tables must know of a program's windows.

use stridewise_core::error::Result;

use super::{BoundWindow, Edge, EpisodeCheck, Window};
use crate::expr::{Evaluator, Program};

impl Program {
    /// How many rows before its own a row may be made from, and how many after.
    pub(crate) fn window_reach(&self) -> (usize, usize) {
        let furthest = |a: (usize, usize), b: (usize, usize)| (a.0.max(b.0), a.1.max(b.1));
        let mut reaches: Vec<(usize, usize)> = Vec::new();
        for node in &self.nodes {
            let (back, ahead) =
                node.inputs.iter().map(|&input| reaches[input]).fold((0, 0), furthest);
            let (least, most) = node.expr.step_as::<Window>().map_or((0, 0), |window| window.reach);
            let add =
                |reach: usize, offset: i64| reach.saturating_add(offset.unsigned_abs() as usize);
            reaches.push((add(back, least), add(ahead, most)));
        }
        reaches.into_iter().fold((0, 0), furthest)
    }

    /// Whether the rows whose windows are not whole are to be left out.
    pub(crate) fn drops_edges(&self) -> bool {
        let mut windows = self.nodes.iter().filter_map(|node| node.expr.step_as::<Window>());
        windows.any(|window| window.edge == Edge::Drop)
    }

    /// Each node that is some window's `within`, and what errors call the first such window.
    pub(super) fn withins(&self) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        for node in self.nodes.iter().filter(|node| node.expr.step_as::<Window>().is_some()) {
            if let Some(&within) = node.inputs.get(1)
                && found.iter().all(|&(known, _)| known != within)
            {
                found.push((within, format!("{}: window", node.user)));
            }
        }
        found
    }

    /// A check for each of those.
    pub(crate) fn episode_checks(&self) -> Vec<EpisodeCheck> {
        let check =
            |(within, user): (usize, String)| EpisodeCheck::new(&self.nodes[within].expr, &user);
        self.withins().into_iter().map(check).collect()
    }
}

impl Evaluator {
    /// The places among `rows` of those in which every window that drops its edges is whole.
    pub(crate) fn places_of_whole_windows(
        &self,
        rows: impl Iterator<Item = usize>,
    ) -> Result<Vec<usize>> {
        let mut dropping = Vec::new();
        for node in 0..self.program.nodes.len() {
            dropping.extend(BoundWindow::at(self, node)?.filter(|at| at.window.edge == Edge::Drop));
        }
        let is_whole = |row| dropping.iter().all(|at| at.window.is_whole(row, &at.episode(row)));
        Ok(rows.enumerate().filter(|&(_, row)| is_whole(row)).map(|(place, _)| place).collect())
    }
}
