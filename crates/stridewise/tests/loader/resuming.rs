//! Runs that are stopped and go on from their states, again and again.

use stridewise::{ErrorKind, Loader, Result, Uneven};

use crate::case::{Case, for_cases};
use crate::epochs::{in_epochs, last_slots};
use crate::job::{ALL, Job, check_epoch, is_tight, unless_unspreadable};
use crate::rows::{Dice, ENOUGH};

/// Some of the steps that are `left`: a few, or nearly all.
fn some_steps(dice: &mut Dice, left: usize) -> usize {
    match dice.below(3) {
        0 => left.saturating_sub(dice.below(4)),
        _ => dice.below(6),
    }
}

/// About the steps that an epoch has left, after `given` of its `batches`.
fn steps_left(case: &Case, batches: usize, given: usize) -> usize {
    batches.saturating_sub(given).div_ceil(case.ranks)
}

#[test]
fn the_same_ranks_go_on_with_the_same_batches() {
    for_cases(100, |case, dice, _| {
        let mut check = || {
            let mut unbroken = Job::new(&case)?;
            let mut job = Job::new(&case)?;
            let mut left = job.loaders[0].len().unwrap_or(40 / case.ranks).min(20);
            for _ in 0..4 {
                let steps = some_steps(dice, left);
                left = left.saturating_sub(steps);
                assert_eq!(job.run(steps)?, unbroken.run(steps)?);
                if job.has_ended() {
                    unbroken.begin_next_epoch();
                } else if job.has_any_ended() {
                    break;
                }
                let next = Job::new(&case)?;
                // Lanes that run out leave each rank at a turn of its own.
                let is_in_step = case.has_count() || case.steps.is_some();
                for (rank, loader) in next.loaders.iter().enumerate() {
                    loader.load_state(&match dice.below(3) {
                        0 => job.states(),
                        1 if is_in_step => job.loaders[0].state(),
                        _ => job.loaders[rank].state(),
                    })?;
                }
                job = next;
            }
            let steps = case.steps.map_or(ALL, |_| 8);
            assert_eq!(job.run(steps)?, unbroken.run(steps)?);
            Ok(())
        };
        unless_unspreadable(is_tight(&case), check())
    });
}

#[test]
fn other_ranks_and_other_steps_go_on_with_the_same_sequence() {
    for_cases(100, |mut case, dice, _| {
        if case.steps.is_none() && !case.has_count() {
            return Ok(());
        }
        let mut check = || {
            let alone = Job::new(&case.on_ranks(1))?.sequence(case.steps.map_or(ALL, |_| 120))?;
            let lanes = case.lane_count();
            let mut job = Job::new(&case)?;
            let mut given = Vec::new();
            let mut same = alone.len();
            for _ in 0..4 {
                if case.steps.is_none() {
                    same = same.min(alone.len().saturating_sub(last_slots(case.ranks, lanes)));
                }
                let steps = some_steps(dice, steps_left(&case, same, given.len()));
                given.extend(job.sequence(steps)?);
                if given.len() >= same {
                    break;
                }
                let state = job.any_state(dice);
                case.draw_ranks(dice);
                case.steps = case.steps.map(|_| dice.pick(&[2, 5, 1000]));
                // The lanes are the state's.
                job = Job::resumed(&Case { lanes: None, ..case.clone() }, &state, false)?;
            }
            let same = same.min(given.len());
            assert_eq!(given[..same], alone[..same]);
            Ok(())
        };
        unless_unspreadable(true, check())
    });
}

/// Runs one epoch in several jobs. `change` makes the next job's case, and says whether it reshards.
fn check_chain(
    mut case: Case,
    dice: &mut Dice,
    change: fn(&mut Case, &mut Dice) -> bool,
) -> Result<()> {
    /// A state lists no rows but those of its open pools, for each of a few lanes.
    const MOST_STATE_BYTES: usize = 8000;

    let batches = Job::new(&case.on_ranks(1))?.sequence(ALL)?.len();
    let mut job = Job::new(&case)?;
    let mut given = Vec::new();
    for _ in 0..1 + dice.below(6) {
        let steps = some_steps(dice, steps_left(&case, batches, given.len()));
        given.extend(job.sequence(steps)?);
        let mut state = job.any_state(dice);
        if case.uneven == Uneven::Allow && dice.one_in(3) {
            for _ in 0..1 + dice.below(4) {
                given.extend(job.next(dice.below(case.ranks))?);
            }
            state = job.states();
        }
        if job.has_ended() {
            break;
        }
        assert!(job.loaders[0].state().len() < MOST_STATE_BYTES);
        let reshards = change(&mut case, dice);
        println!(
            "after {steps} steps: {} ranks, {:?} lanes, {}",
            case.ranks, case.lanes, case.size
        );
        job = Job::resumed(&case, &state, reshards)?;
        job.stay_in_first_epoch();
    }
    let lens = job.loaders.iter().map(|loader| Ok(loader.len()? - loader.step()));
    let lens = lens.collect::<Result<Vec<_>>>();
    let is_under_way = !job.has_any_ended();
    let rest = job.run(ALL)?;
    if is_under_way && case.has_count() {
        assert_eq!(lens?, rest.iter().map(Vec::len).collect::<Vec<_>>());
    }
    given.extend(rest.concat());
    check_epoch(&case, &given, true);
    Ok(())
}

#[test]
fn an_epoch_on_changing_ranks_has_each_row_once() {
    for_cases(125, |case, dice, _| {
        let Some(case) = in_epochs(case) else { return Ok(()) };
        let change = |case: &mut Case, dice: &mut Dice| {
            case.draw_ranks(dice);
            false
        };
        unless_unspreadable(true, check_chain(case, dice, change))
    });
}

#[test]
fn an_epoch_of_many_reshards_has_each_row_once() {
    for_cases(125, |case, dice, _| {
        let Some(case) = in_epochs(case) else { return Ok(()) };
        let change = |case: &mut Case, dice: &mut Dice| {
            case.draw_ranks(dice);
            case.draw_size(dice);
            if dice.one_in(2) {
                case.lanes = Some(1 + dice.below(4));
            }
            true
        };
        unless_unspreadable(true, check_chain(case, dice, change))
    });
}

#[test]
fn a_resharded_job_can_be_resumed_from_any_state_of_its_own() {
    for_cases(60, |mut case, dice, _| {
        let mut check = || {
            let mut job = Job::new(&case)?;
            for _ in 0..1 + dice.below(4) {
                job.run(1 + dice.below(2))?;
                if job.has_any_ended() {
                    return Ok(());
                }
                case.draw_ranks(dice);
                case.draw_size(dice);
                case.lanes = Some(1 + dice.below(4));
                job = Job::resumed(&case, &job.states(), true)?;
            }
            job.run(dice.below(3))?;
            if job.has_any_ended() {
                return Ok(());
            }
            let mut copy = Job::new(&case)?;
            for (loader, own) in copy.loaders.iter().zip(&job.loaders) {
                let is_common = case.has_common_state();
                loader.load_state(&if is_common { &job.loaders[0] } else { own }.state())?;
            }
            for _ in 0..2 {
                let steps = case.steps.map_or(ALL, |_| 6);
                assert_eq!(copy.run(steps)?, job.run(steps)?);
                copy.begin_next_epoch();
                job.begin_next_epoch();
            }
            Ok(())
        };
        unless_unspreadable(true, check())
    });
}

#[test]
fn a_loaded_rule_for_uneven_ends_lasts_for_its_epoch() {
    for_cases(100, |case, _, _| {
        let case = Case { steps: None, uneven: Uneven::Allow, shuffle: true, ranks: 3, ..case };
        if !case.has_count() {
            return Ok(());
        }
        let mut saved = Job::new(&case)?;
        saved.run(1)?;
        if saved.has_ended() || saved.has_any_ended() {
            return Ok(());
        }
        let spread = Case { uneven: Uneven::Spread, ..case.clone() };
        let mut job = Job::resumed(&spread, &saved.states(), false)?;
        job.case.uneven = Uneven::Allow;
        assert_eq!(job.run(ALL)?, saved.run(ALL)?);
        job.case.uneven = Uneven::Spread;
        job.begin_next_epoch();
        job.run(1)?;
        let mut copy = Job::resumed(&spread, &job.states(), false)?;
        assert_eq!(job.run(ALL)?, copy.run(ALL)?);
        Ok(())
    });
}

#[test]
fn a_state_of_other_rows_is_refused() {
    for_cases(20, |case, dice, shelf| {
        let case = Case { uneven: Uneven::Allow, indices: None, ..case };
        let mut other = case.clone();
        other.sources[0] = shelf.pick(dice, 1, case.sources[0].kind, ENOUGH);
        let state = case.loader(0)?.state();
        for load in [Loader::load_state, Loader::reshard] {
            assert_eq!(load(&other.loader(0)?, &state).unwrap_err().kind(), ErrorKind::Value);
        }
        Ok(())
    });
}
