//! Interruptions, outages, bad rows, and lanes that could never give a batch.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use stridewise::{
    BadRows, Collator, Error, ErrorKind, Field, Loader, LoaderOptions, Mix, Result, Uneven, col,
};
use stridewise_core::interrupt::interruptible;
use stridewise_store::retry::transient;

use crate::case::{Case, fails_on_bad_rows, for_cases, is_bad};
use crate::job::{Given, Job};
use crate::rows::{Dice, Kind, id_of, table};

/// Calls `work` until it is done, and interrupts it at ever later checkpoints.
fn despite_interruptions<T>(dice: &mut Dice, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut patience = dice.below(3);
    loop {
        let left = Cell::new(patience);
        match interruptible(move || left.replace(left.get().saturating_sub(1)) == 0, &mut work) {
            Err(error) if error.kind() == ErrorKind::Interrupted => patience += 1 + patience / 2,
            outcome => return outcome,
        }
    }
}

#[test]
fn an_interrupted_call_can_be_made_again() {
    for_cases(75, |case, dice, _| {
        let case = Case { ranks: 1, prefetch: 0, steps: case.steps.map(|_| 1000), ..case };
        let expected = Job::new(&case)?.sequence(30)?;
        let mut given = Vec::new();
        let mut state = case.loader(0)?.state();
        for count in [expected.len() / 2, expected.len().div_ceil(2)] {
            let loader = case.loader(0)?;
            despite_interruptions(dice, || loader.load_state(&state))?;
            let mut pass = loader.iter();
            for _ in 0..count {
                despite_interruptions(
                    dice,
                    || if pass.is_ready() { Ok(()) } else { pass.prepare() },
                )?;
                given.push(Given::new(&case, &pass.next().expect("there are more")?)?);
            }
            state = loader.state();
        }
        assert_eq!(given, expected);
        Ok(())
    });
}

#[test]
fn after_an_outage_the_next_pass_goes_on() {
    for_cases(100, |case, dice, _| {
        if case.is_mix || case.sources[0].kind != Kind::Mapped {
            return Ok(());
        }
        let case = Case { ranks: 1, uneven: Uneven::Allow, steps: case.steps.map(|_| 40), ..case };
        let lazy = &case.sources[0].lazy;
        let steady = case.loader_of(vec![lazy.map(Ok).into()], 0)?;
        let expected = steady.iter().map(|batch| Given::new(&case, &batch?));
        let expected = expected.collect::<Result<Vec<_>>>()?;

        let calls = Arc::new(AtomicUsize::new(0));
        let outages = [dice.below(4), dice.below(10), dice.below(40)];
        let flaky = lazy.map(move |piece| match calls.fetch_add(1, Ordering::Relaxed) {
            call if outages.contains(&call) => Err(transient(Error::os(104, "the store is away"))),
            _ => Ok(piece),
        });
        let loader = case.loader_of(vec![flaky.into()], 0)?;
        let mut given = Vec::new();
        for _ in 0..=outages.len() {
            if loader.epoch() == 0 {
                given.extend(loader.iter().flatten().map(|batch| Given::new(&case, &batch)));
            }
        }
        assert_eq!(given.into_iter().collect::<Result<Vec<_>>>()?, expected);
        Ok(())
    });
}

#[test]
fn a_bad_row_of_a_formed_batch_is_dropped_or_replaced() -> Result<()> {
    let ids: Vec<_> = (1..=40).collect();
    let tokens = col("tokens").apply(Arc::new(fails_on_bad_rows), &[], false, 0);
    for rule in [BadRows::Drop, BadRows::Replace] {
        let collator = Collator::new([("tokens", Field::new().source(tokens.clone()))])?;
        let options = LoaderOptions::new().batch_size(4).bad_rows(rule);
        let loader = Loader::new(&table(&ids), collator, options)?;
        assert_eq!(loader.len()?, 10);
        for (batch, ids) in loader.iter().zip(ids.chunks(4)) {
            let batch = batch?;
            let rows = batch.tensor("tokens")?;
            let firsts = rows.as_slice::<i64>()?.iter().step_by(rows.shape()[1]);
            let mut given: Vec<_> = firsts.map(|&token| id_of(token)).collect();
            let good: Vec<_> = ids.iter().copied().filter(|&id| !is_bad(id)).collect();
            assert_eq!(given.len(), if rule == BadRows::Drop { good.len() } else { 4 });
            given.sort_unstable();
            given.dedup();
            assert_eq!(given, good);
        }
    }
    Ok(())
}

fn of_ids(rows: impl Into<Mix>, options: LoaderOptions) -> Result<Loader> {
    Loader::new(rows, Collator::new([("id", Field::new())])?, options)
}

#[test]
fn groups_that_never_fill_a_batch_are_an_error_under_steps_and_drop_last() -> Result<()> {
    let options = LoaderOptions::new().batch_size(2).group_by(col("id")).drop_last(true).steps(3);
    let loader = of_ids(&table(&[1, 2, 3, 4, 5]), options)?;
    let error = loader.iter().next().expect("it fails").unwrap_err();
    assert!(error.to_string().contains("fills a batch"), "{error}");
    Ok(())
}

#[test]
fn a_pool_grows_until_a_group_fills_a_batch() -> Result<()> {
    let ids: Vec<_> = (0..10).cycle().take(200).collect();
    let mix = Mix::new([("only", table(&ids))])?;
    let options = LoaderOptions::new().batch_size(4).group_by(col("id")).drop_last(true);
    assert_eq!(of_ids(mix, options.bucket_pool(8))?.iter().flatten().count(), 50);
    Ok(())
}

#[test]
fn a_state_is_refused_by_a_mix_whose_sources_have_changed_places() -> Result<()> {
    let source = |name| (name, table(&[1, 2, 3, 4, 5]));
    let loader = |names: &[&'static str]| {
        of_ids(Mix::new(names.iter().copied().map(source))?, LoaderOptions::new().batch_size(1))
    };
    let saved = loader(&["a", "b"])?;
    assert_eq!(saved.iter().take(3).count(), 3);
    let error = loader(&["b", "a"])?.load_state(&saved.state()).unwrap_err();
    assert!(error.to_string().contains("in that order"), "{error}");
    let with_new_source = loader(&["new", "a", "b"])?;
    with_new_source.load_state(&saved.state())?;
    assert_eq!(with_new_source.iter().count(), 12);
    Ok(())
}
