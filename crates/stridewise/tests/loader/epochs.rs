//! What an unbroken run gives.

use stridewise::{Result, Uneven};

use crate::case::{Batching, Case, for_cases};
use crate::job::{ALL, Given, Job, check_epoch, is_tight, unless_unspreadable};
use crate::rows::{LONGEST_ROW, id_of, source_of, tokens};

/// The case as one that goes through its rows once in an epoch.
pub fn in_epochs(case: Case) -> Option<Case> {
    let has_sizes = !(case.is_mix && case.is_mapped());
    has_sizes.then(|| Case { steps: None, weights: Vec::new(), by_tokens: false, ..case })
}

#[test]
fn an_epoch_has_each_row_once_in_as_many_batches_as_len_says() {
    for_cases(100, |case, _, _| {
        let Some(case) = in_epochs(case) else { return Ok(()) };
        let check = || {
            let mut job = Job::new(&case)?;
            for _ in 0..2 {
                let lens: Vec<_> = job.loaders.iter().map(|loader| loader.len().ok()).collect();
                let given = job.run(ALL)?;
                let has_count = case.has_count() || (case.is_mapped() && lens[0].is_some());
                let counted = |own: &Vec<Given>| has_count.then_some(own.len());
                assert_eq!(lens, given.iter().map(counted).collect::<Vec<_>>());
                check_epoch(&case, &given.concat(), is_tight(&case));
                job.begin_next_epoch();
            }
            Ok(())
        };
        unless_unspreadable(is_tight(&case), check())
    });
}

#[test]
fn drop_last_leaves_out_less_than_a_batch_of_each_group_in_each_lane() {
    for_cases(75, |case, _, _| {
        let Some(case) = in_epochs(case).filter(|case| case.batching == Batching::Rows) else {
            return Ok(());
        };
        // A group waits for its rows through only so many buffers.
        let shuffle_buffer = case.shuffle_buffer.map(|rows| rows.max(10));
        let case = Case { drop_last: true, uneven: Uneven::Allow, shuffle_buffer, ..case };
        let given = Job::new(&case)?.sequence(ALL)?.len() * case.size;
        let groups = if case.has_groups { 3 } else { 1 };
        assert!(case.ids().len() - given <= (case.size - 1) * groups * case.lane_count());
        Ok(())
    });
}

#[test]
fn one_unshuffled_lane_gives_the_rows_in_their_order() {
    for_cases(50, |case, _, _| {
        let is_sorted = matches!(case.batching, Batching::BestFit | Batching::Split);
        if case.is_mix || is_sorted || case.has_buckets || case.has_groups {
            return Ok(());
        }
        let case = Case { shuffle: false, lanes: Some(1), steps: None, drop_last: false, ..case };
        let case = Case { uneven: Uneven::Allow, ..case };
        let given = Job::new(&case)?.sequence(ALL)?;
        assert!(given.iter().flat_map(Given::tokens).eq(case.ids().into_iter().flat_map(tokens)));
        Ok(())
    });
}

/// Batch `j` is of lane `j % lanes`, and goes to rank `j % ranks`, unless that lane has run out.
#[test]
fn the_ranks_take_the_lanes_batches_in_turn() {
    for_cases(75, |case, _, _| {
        let case = Case { uneven: Uneven::Allow, ..case };
        let lanes = case.lane_count();
        let steps = |ranks: usize| case.steps.map_or(ALL, |_| 48 / ranks);
        let of_lanes = Job::new(&case.on_ranks(lanes))?.run(steps(lanes))?;
        let batch = |slot: usize| of_lanes[slot % lanes].get(slot / lanes).cloned();
        for (rank, given) in Job::new(&case)?.run(steps(case.ranks))?.into_iter().enumerate() {
            let expected: Vec<_> = (rank..ALL).step_by(case.ranks).filter_map(batch).collect();
            assert_eq!(given, expected, "rank {rank}");
        }
        Ok(())
    });
}

/// The batches at the end of an epoch that may differ with the ranks: a step or two, which begin where
/// the first lane gives its last batch.
pub fn last_slots(ranks: usize, lanes: usize) -> usize {
    2 * (ranks + lanes)
}

#[test]
fn only_the_end_of_an_epoch_depends_on_the_ranks() {
    for_cases(100, |case, _, _| {
        let case = Case { steps: None, ..case };
        if !case.has_count() {
            return Ok(());
        }
        let check = || {
            let alone = Job::new(&case.on_ranks(1))?.sequence(ALL)?;
            let given = Job::new(&case)?.sequence(ALL)?;
            let same = alone.len().saturating_sub(last_slots(case.ranks, case.lane_count()));
            assert_eq!(given[..same], alone[..same]);
            Ok(())
        };
        unless_unspreadable(is_tight(&case), check())
    });
}

/// The first passes of a case's last rank.
fn passes(case: &Case, count: usize) -> Result<Vec<Vec<Given>>> {
    let loader = case.loader(case.ranks - 1)?;
    let pass = |_| loader.iter().map(|batch| Given::new(case, &batch?)).collect();
    (0..count).map(pass).collect()
}

#[test]
fn set_epoch_goes_to_where_an_unbroken_run_begins_it() {
    for_cases(75, |case, dice, _| {
        let case = Case { steps: case.steps.map(|steps| steps.min(20)), ..case };
        let mut check = || {
            let expected = passes(&case, 3)?;
            let loader = case.loader(case.ranks - 1)?;
            for _ in 0..3 {
                let epoch = dice.below(3);
                loader.set_epoch(epoch as u64);
                let given = loader.iter().map(|batch| Given::new(&case, &batch?));
                assert_eq!(given.collect::<Result<Vec<_>>>()?, expected[epoch], "epoch {epoch}");
            }
            Ok(())
        };
        unless_unspreadable(is_tight(&case), check())
    });
}

#[test]
fn skip_passes_over_just_so_many_batches() {
    for_cases(60, |case, dice, _| {
        let mut check = || {
            let rank = dice.below(case.ranks);
            let mut unbroken = Job::new(&case)?;
            let mut job = Job::new(&case)?;
            for _ in 0..3 {
                let skipped = dice.below(5);
                for _ in 0..skipped {
                    unbroken.next(rank)?;
                }
                job.loaders[rank].skip(skipped)?;
                for _ in 0..2 {
                    assert_eq!(job.next(rank)?, unbroken.next(rank)?);
                }
            }
            Ok(())
        };
        unless_unspreadable(is_tight(&case), check())
    });
}

#[test]
fn a_mix_has_its_weights_in_rows_or_in_tokens() {
    for_cases(100, |case, _, _| {
        let Some((_, weights)) = case.weights.first().cloned() else { return Ok(()) };
        let case = Case {
            weights: vec![(0, weights.clone())],
            steps: Some(1000),
            batching: Batching::Rows,
            size: 10,
            has_buckets: false,
            has_groups: false,
            has_bad_rows: false,
            bucket_pool: None,
            ranks: 1,
            ..case
        };
        let mut amounts = vec![0.0; weights.len()];
        for row in Job::new(&case)?.sequence(48)?.iter().flat_map(|batch| &batch.rows) {
            amounts[source_of(id_of(row[0]))] +=
                if case.by_tokens { row.len() as f64 } else { 1.0 };
        }
        // In each lane, each source is within one row of its due.
        let row = if case.by_tokens { LONGEST_ROW } else { 1 };
        let slack = (row * weights.len() * case.lane_count()) as f64;
        let scale = amounts.iter().sum::<f64>() / weights.iter().sum::<f64>();
        for (amount, weight) in amounts.iter().zip(&weights) {
            assert!((amount - weight * scale).abs() <= slack, "{amounts:?}");
        }
        Ok(())
    });
}
