//! All the ranks of a training job, in one process.

use std::collections::BTreeMap;

use stridewise::{Batch, Batches, Error, Loader, Result, Uneven};

use crate::case::{Batching, Case};
use crate::rows::{Dice, group_of, id_of, source_of, tokens};

/// More steps than any epoch has.
pub const ALL: usize = 5000;

/// A batch, without its padding.
#[derive(Clone, PartialEq)]
pub struct Given {
    /// The tokens of each row or pack.
    pub rows: Vec<Vec<i64>>,
    /// The draw of each token, if the case has draws.
    pub draws: Vec<i64>,
}

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.rows.iter().map(|row| row[0])).finish()
    }
}

impl Given {
    /// It also checks all that one batch can show.
    pub fn new(case: &Case, batch: &Batch) -> Result<Self> {
        let tensor = batch.tensor("tokens")?;
        let padded = tensor.as_slice::<i64>()?;
        let unpadded = |row: &[i64]| row.iter().copied().filter(|&token| token != 0).collect();
        let rows: Vec<Vec<i64>> = padded.chunks(tensor.shape()[1]).map(unpadded).collect();
        assert!(!rows.is_empty() && !rows.iter().any(Vec::is_empty), "nothing is empty");
        match case.batching {
            Batching::Budget => assert!(padded.len() <= case.size, "the budget holds"),
            _ if case.drop_last => assert_eq!(rows.len(), case.size, "every batch is whole"),
            _ => assert!(rows.len() <= case.size, "the batch size holds"),
        }
        let first = id_of(rows[0][0]);
        let is_of_group = |&token: &i64| group_of(id_of(token)) == group_of(first);
        assert!(!case.has_groups || rows.iter().flatten().all(is_of_group), "there is one group");
        if case.pack_to().is_none() {
            assert!(rows.iter().all(|row| *row == tokens(id_of(row[0]))), "rows are whole");
        }
        if case.has_windows {
            let window = |row: &Vec<i64>| {
                let id = id_of(row[0]);
                let ids = &case.sources[source_of(id)].ids;
                [id - 1, id + 2].map(|near| near.clamp(ids[0], ids[ids.len() - 1]))
            };
            let expected: Vec<_> = rows.iter().flat_map(window).collect();
            assert_eq!(batch.tensor("window")?.as_slice::<i64>()?, expected);
        }
        let mut draws = Vec::new();
        if case.has_draws {
            let pairs = padded.iter().zip(batch.tensor("draws")?.as_slice::<i64>()?);
            draws.extend(pairs.filter(|(token, _)| **token != 0).map(|(_, &draw)| draw));
        }
        Ok(Self { rows, draws })
    }

    pub fn tokens(&self) -> impl Iterator<Item = i64> {
        self.rows.iter().flatten().copied()
    }
}

pub struct Job {
    pub case: Case,
    pub loaders: Vec<Loader>,
    passes: Vec<Option<Batches>>,
    /// The ranks whose epoch is over. Under `steps`, one pass simply follows another.
    has_ended: Vec<bool>,
}

impl Job {
    pub fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            case: case.clone(),
            loaders: (0..case.ranks).map(|rank| case.loader(rank)).collect::<Result<_>>()?,
            passes: (0..case.ranks).map(|_| None).collect(),
            has_ended: vec![false; case.ranks],
        })
    }

    /// A job whose ranks have all loaded `state`.
    pub fn resumed(case: &Case, state: &str, reshards: bool) -> Result<Self> {
        let job = Self::new(case)?;
        let load = if reshards { Loader::reshard } else { Loader::load_state };
        job.loaders.iter().try_for_each(|loader| load(loader, state))?;
        Ok(job)
    }

    pub fn next(&mut self, rank: usize) -> Result<Option<Given>> {
        while !self.has_ended[rank] {
            let pass = self.passes[rank].get_or_insert_with(|| self.loaders[rank].iter());
            if let Some(batch) = pass.next() {
                return Given::new(&self.case, &batch?).map(Some);
            }
            self.passes[rank] = None;
            self.has_ended[rank] = self.case.steps.is_none();
        }
        Ok(None)
    }

    /// Each rank's batches of so many steps, or of the rest of the epoch.
    pub fn run(&mut self, steps: usize) -> Result<Vec<Vec<Given>>> {
        let ranks = self.case.ranks;
        let of_rank =
            |rank| std::iter::from_fn(|| self.next(rank).transpose()).take(steps).collect();
        let given: Vec<Vec<_>> = (0..ranks).map(of_rank).collect::<Result<_>>()?;
        assert!(given[0].len() < ALL, "the epoch ends");
        if self.case.uneven != Uneven::Allow {
            assert!(given.iter().all(|own| own.len() == given[0].len()), "counts are equal");
        }
        Ok(given)
    }

    /// As [`Job::run`], in the order of the steps.
    pub fn sequence(&mut self, steps: usize) -> Result<Vec<Given>> {
        let given = self.run(steps)?;
        let steps = given.iter().map(Vec::len).max().unwrap_or(0);
        let of_step = |step| given.iter().filter_map(move |own| own.get(step).cloned());
        Ok((0..steps).flat_map(of_step).collect())
    }

    pub fn begin_next_epoch(&mut self) {
        self.has_ended.fill(false);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.iter().all(|&has_ended| has_ended)
    }

    pub fn has_any_ended(&self) -> bool {
        self.has_ended.contains(&true)
    }

    /// Stops the ranks whose loaded state has finished the first epoch.
    pub fn stay_in_first_epoch(&mut self) {
        self.has_ended = self.loaders.iter().map(|loader| loader.epoch() > 0).collect();
    }

    /// The list of all ranks' states.
    pub fn states(&self) -> String {
        format!("[{}]", self.loaders.iter().map(Loader::state).collect::<Vec<_>>().join(","))
    }

    /// The list, or sometimes one rank's state if that stands for all.
    pub fn any_state(&self, dice: &mut Dice) -> String {
        let is_in_step = self.loaders.iter().all(|loader| {
            (loader.epoch(), loader.step()) == (self.loaders[0].epoch(), self.loaders[0].step())
        });
        let is_common = self.case.has_common_state() && is_in_step && !self.has_any_ended();
        match is_common && dice.one_in(2) {
            true => self.loaders[dice.below(self.case.ranks)].state(),
            false => self.states(),
        }
    }
}

/// Whether the last rows may be too few to give every rank a batch.
pub fn is_tight(case: &Case) -> bool {
    let has_single_rows = case.size == 1 || case.batching == Batching::Budget;
    let has_small_pools = case.bucket_pool.is_some() && case.ranks > case.lane_count();
    has_single_rows || has_small_pools || case.ids().len() < 3 * case.ranks * case.lane_count()
}

/// Passes over the error of an unshuffled epoch whose last rows cannot be spread.
pub fn unless_unspreadable(may_be: bool, outcome: Result<()>) -> Result<()> {
    let is_expected = |error: &Error| may_be && error.to_string().contains("cannot be spread");
    outcome.or_else(|error| if is_expected(&error) { Ok(()) } else { Err(error) })
}

/// Checks that `given` is one epoch of `case`: each token once, as far as the options promise that.
pub fn check_epoch(case: &Case, given: &[Given], may_repeat: bool) {
    let all = case.ids().into_iter().flat_map(tokens);
    let mut counts: BTreeMap<i64, usize> = all.map(|token| (token, 0)).collect();
    for token in given.iter().flat_map(Given::tokens) {
        *counts.get_mut(&token).expect("only the source's rows are given") += 1;
    }
    let with = |wanted: fn(usize) -> bool| -> Vec<i64> {
        counts.iter().filter(|(_, count)| wanted(**count)).map(|(&token, _)| token).collect()
    };
    let repeats_by_rule = case.uneven == Uneven::Spread && case.shuffle && may_repeat;
    if case.uneven != Uneven::Repeat && !repeats_by_rule {
        assert_eq!(with(|count| count > 1), [0; 0], "no token is repeated");
    }
    let lost = with(|count| count == 0);
    if case.uneven != Uneven::Drop && !case.drop_last {
        assert_eq!(lost, [0; 0], "no token is lost");
    }
}
