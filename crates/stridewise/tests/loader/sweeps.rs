//! Runs that go on from pass to pass, under `steps` or weights. A row's random draw differs from sweep
//! to sweep, so it shows whether each sweep had each row once.

use std::collections::{HashMap, HashSet};

use stridewise::{Result, Uneven};

use crate::case::{Batching, Case, for_cases};
use crate::epochs::in_epochs;
use crate::job::{ALL, Given, Job, check_epoch};
use crate::rows::{Dice, ENOUGH, Kind, MOST_SOURCES, Shelf, id_of, tokens};

/// So many sweeps must be whole.
const SWEEPS: usize = 2;

/// Each token that has been given, with its draw.
#[derive(Default)]
struct Seen(HashSet<(i64, i64)>);

impl Seen {
    fn add(&mut self, given: &[Given]) {
        for batch in given {
            for pair in batch.tokens().zip(batch.draws.iter().copied()) {
                assert!(self.0.insert(pair), "token {} came twice in a sweep", pair.0);
            }
        }
    }
}

/// Each token of the first sweeps with its draw, from one lane that gives rows as they come.
fn first_sweeps(case: &Case) -> Result<Vec<(i64, i64)>> {
    let plain = Case {
        steps: Some(1000),
        lanes: Some(1),
        ranks: 1,
        batching: Batching::Rows,
        size: 64,
        has_buckets: false,
        has_groups: false,
        has_bad_rows: false,
        bucket_pool: None,
        ..case.clone()
    };
    let mut job = Job::new(&plain)?;
    let mut due: HashMap<_, _> = case.ids().into_iter().map(|id| (id, SWEEPS)).collect();
    let mut pairs = Vec::new();
    while due.values().any(|&sweeps| sweeps > 0) {
        let batch = job.next(0)?.expect("there are steps");
        let mut draws = batch.draws.iter().copied();
        for row in &batch.rows {
            let own: Vec<_> = row.iter().copied().zip(&mut draws).collect();
            if let Some(sweeps @ 1..) = due.get_mut(&id_of(row[0])) {
                *sweeps -= 1;
                pairs.extend(own);
            }
        }
    }
    Ok(pairs)
}

fn add_source(case: &mut Case, dice: &mut Dice, shelf: &Shelf) {
    if case.is_mix && case.indices.is_none() && case.sources.len() < MOST_SOURCES {
        let kind = dice.pick(&[Kind::Table, Kind::Lazy]);
        case.sources.push(shelf.pick(dice, case.sources.len(), kind, ENOUGH));
        case.weights.iter_mut().for_each(|(_, weights)| weights.push(1.0));
    }
}

/// Changes what a resumed run may change, and says whether that takes a reshard.
fn change(case: &mut Case, dice: &mut Dice, shelf: &Shelf) -> bool {
    case.draw_ranks(dice);
    case.steps = case.steps.map(|_| dice.pick(&[2, 5, 1000]));
    if dice.one_in(4) {
        add_source(case, dice, shelf);
    }
    if !case.weights.is_empty() && dice.one_in(3) {
        case.draw_weights(dice);
    }
    let reshards = dice.one_in(2);
    if reshards {
        case.draw_size(dice);
        case.lanes = if dice.one_in(2) { Some(1 + dice.below(4)) } else { case.lanes };
    }
    reshards
}

#[test]
fn each_sweep_has_each_row_once_whatever_changes() {
    for_cases(75, |case, dice, shelf| {
        let mut case = Case { has_draws: true, drop_last: false, uneven: Uneven::Allow, ..case };
        // A budget would have to measure the draws, and then no epoch has a known length.
        let goes_on = case.steps.is_some() || !case.weights.is_empty();
        if !goes_on || (case.batching == Batching::Budget && !case.has_buckets) {
            return Ok(());
        }
        let mut seen = Seen::default();
        let mut job = Job::new(&case)?;
        for changes_left in (0..dice.below(6)).rev() {
            seen.add(&job.sequence(dice.below(24 / case.ranks))?);
            let mut state = job.any_state(dice);
            let ranks = case.ranks;
            let reshards = change(&mut case, dice, shelf);
            // A source may rest for a while, and must then go on from its place.
            if let Some((_, weights)) = case.weights.first_mut().filter(|(_, all)| all.len() > 1) {
                let rests = changes_left > 0 && dice.one_in(4);
                weights[0] = if rests { 0.0 } else { weights[0].max(1.0) };
            }
            if job.has_any_ended() {
                seen.add(&job.sequence(ALL)?);
                state = job.states();
            } else if ranks != case.ranks && dice.one_in(4) {
                seen.add(job.next(dice.below(ranks))?.as_slice());
                state = job.states();
            }
            println!("then, resharding {reshards}: {case:?}");
            job = Job::resumed(&case, &state, reshards)?;
        }
        let mut due = first_sweeps(&case)?;
        for _ in 0..400 {
            seen.add(&job.sequence(case.steps.map_or(ALL, |_| 8))?);
            job.begin_next_epoch();
            due.retain(|pair| !seen.0.contains(pair));
            if due.is_empty() {
                return Ok(());
            }
        }
        panic!("these tokens were left out of a sweep: {due:?}");
    });
}

#[test]
fn a_run_that_gives_up_its_steps_finishes_the_sweep() {
    for_cases(75, |case, dice, _| {
        let Some(case) = in_epochs(case).filter(|case| case.ids().len() >= 2 * ENOUGH) else {
            return Ok(());
        };
        let case = Case { uneven: Uneven::Allow, ranks: 2, size: case.size.min(20), ..case };
        let mut job = Job::new(&Case { steps: Some(2), lanes: Some(2), ..case.clone() })?;
        let mut given = job.sequence(1 + dice.below(3))?;
        let epoch = job.loaders[0].epoch();
        let mut job = Job::resumed(&case, &job.states(), false)?;
        assert_eq!(job.loaders[0].epoch(), epoch);
        given.extend(job.sequence(ALL)?);
        check_epoch(&case, &given, false);
        Ok(())
    });
}

#[test]
fn a_run_that_is_given_steps_goes_on_with_its_epoch() {
    for_cases(50, |case, dice, _| {
        let Some(case) = in_epochs(case).filter(|case| case.ids().len() >= 2 * ENOUGH) else {
            return Ok(());
        };
        let case = Case { uneven: Uneven::Allow, drop_last: false, ranks: 1, ..case };
        let case = Case { has_draws: case.batching != Batching::Budget, ..case };
        let mut job = Job::new(&case)?;
        let mut seen = Seen::default();
        seen.add(&job.sequence(ALL)?);
        job.begin_next_epoch();
        let steps = dice.below(3);
        seen.add(&job.sequence(steps)?);
        let mut job = Job::resumed(&Case { steps: Some(7), ..case }, &job.states(), false)?;
        assert_eq!((job.loaders[0].epoch(), job.loaders[0].step()), (1, steps));
        seen.add(&job.sequence(30)?);
        Ok(())
    });
}

#[test]
fn a_source_that_is_added_in_an_epoch_is_part_of_it() {
    for_cases(100, |case, dice, shelf| {
        let Some(case) = in_epochs(case).filter(|case| case.is_mix) else { return Ok(()) };
        let mut case = Case { uneven: Uneven::Allow, ..case };
        let mut job = Job::new(&case)?;
        let mut given = job.sequence(2)?;
        if job.has_any_ended() {
            return Ok(());
        }
        add_source(&mut case, dice, shelf);
        given.extend(Job::resumed(&case, &job.states(), false)?.sequence(ALL)?);
        check_epoch(&case, &given, false);
        Ok(())
    });
}

#[test]
fn a_resharded_epoch_of_a_weighted_mix_keeps_its_count_of_rows() {
    for_cases(150, |case, dice, _| {
        if case.weights.is_empty() || case.is_mapped() || case.has_bad_rows {
            return Ok(());
        }
        let mut case = Case { steps: None, uneven: Uneven::Allow, drop_last: false, ..case };
        let mut job = Job::new(&case)?;
        let mut given = job.sequence(1 + dice.below(3))?;
        if job.has_any_ended() {
            return Ok(());
        }
        case.lanes = case.lanes.map(|lanes| lanes % 4 + 1);
        given.extend(Job::resumed(&case, &job.states(), true)?.sequence(ALL)?);
        let is_first = |&token: &i64| token == tokens(id_of(token))[0];
        let firsts: Vec<_> = given.iter().flat_map(Given::tokens).filter(is_first).collect();
        // What packing has left of a row counts as a row.
        let cuts_rows = matches!(case.batching, Batching::Split | Batching::Wrapped);
        let rows = case.ids().len();
        assert!(firsts.len() == rows || (cuts_rows && firsts.len() < rows), "{}", firsts.len());
        Ok(())
    });
}
