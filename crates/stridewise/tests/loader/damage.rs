//! States that have been damaged.

use std::cell::Cell;

use serde_json::{Value, json};
use stridewise::{ErrorKind, Result, Uneven};
use stridewise_core::interrupt::interruptible;

use crate::case::{Case, for_cases};
use crate::job::Job;
use crate::rows::Dice;

/// The JSON pointers of `value` and of all that it holds.
fn pointers(value: &Value, own: String, found: &mut Vec<String>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    items.for_each(|(index, item)| pointers(item, format!("{own}/{index}"), found));
    let entries = value.as_object().into_iter().flatten();
    entries.for_each(|(key, entry)| pointers(entry, format!("{own}/{key}"), found));
    found.push(own);
}

/// Replaces one part of every rank's state. It gives the part, and what it put there.
fn damage(states: &mut Value, dice: &mut Dice) -> (String, Value) {
    let mut places = Vec::new();
    pointers(&states[0], String::new(), &mut places);
    let place = places[dice.below(places.len())].clone();
    let wrong = match dice.below(8) {
        0..=2 => json!(dice.below(8)),
        3 => json!(dice.below(200)),
        4 | 5 => json!(u64::MAX >> dice.pick(&[0, 1, 11, 12, 24, 33])),
        6 => json!([null, [], {}, -1, 0.5, 1e300, "", "ab", "aaZZZZzb"])[dice.below(9)].clone(),
        _ => states[0].pointer(&places[dice.below(places.len())]).cloned().unwrap_or_default(),
    };
    let states = states.as_array_mut().expect("it is a list").iter_mut();
    states.filter_map(|state| state.pointer_mut(&place)).for_each(|part| part.clone_from(&wrong));
    (place, wrong)
}

/// The states of a job that has been resharded, and its case.
fn saved(case: Case, dice: &mut Dice) -> Result<(Case, Value)> {
    let mut case = Case { uneven: Uneven::Allow, prefetch: 0, ranks: 2, ..case };
    let mut job = Job::new(&case)?;
    job.run(2)?;
    case.lanes = case.lanes.map(|lanes| lanes % 3 + 1);
    case.draw_size(dice);
    let mut job = Job::resumed(&case, &job.states(), true)?;
    job.run(2)?;
    Ok((case, serde_json::from_str(&job.states()).unwrap()))
}

/// Loads `states`, and takes a few batches. It is interrupted after more work than that needs.
fn use_states(case: &Case, states: &Value) -> Result<()> {
    let checkpoints = Cell::new(0);
    let is_too_long = move || checkpoints.replace(checkpoints.get() + 1) > 5000;
    interruptible(is_too_long, || {
        let loader = case.loader(0)?;
        loader.reshard(&states.to_string())?;
        loader.iter().take(4).try_for_each(|batch| batch.map(drop))?;
        _ = (loader.len(), loader.state());
        Ok(())
    })
}

#[test]
fn a_damaged_state_is_refused_unless_the_damage_is_of_no_account() {
    for_cases(15, |case, dice, _| {
        let (case, states) = saved(case, dice)?;
        let next = |states: &Value| Job::resumed(&case, &states.to_string(), false)?.run(3);
        let expected = next(&states)?;
        for _ in 0..20 {
            let mut states = states.clone();
            println!("{:?}", damage(&mut states, dice));
            match next(&states) {
                Ok(given) => assert_eq!(given, expected),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Value, "{error}"),
            }
        }
        Ok(())
    });
}

/// Such a state may name a place that takes years to replay to, so it need only be interruptible.
#[test]
fn an_edited_state_without_its_checksum_never_panics() {
    for_cases(20, |case, dice, _| {
        let (mut case, mut states) = saved(case, dice)?;
        for state in states.as_array_mut().expect("it is a list") {
            state.as_object_mut().expect("it is an object").remove("checksum").expect("it has one");
        }
        use_states(&case, &states)?;
        for _ in 0..40 {
            let mut states = states.clone();
            println!("{:?}", damage(&mut states, dice));
            case.draw_ranks(dice);
            case.lanes = Some(1 + dice.below(3));
            if let Err(error) = use_states(&case, &states) {
                assert!(
                    matches!(error.kind(), ErrorKind::Value | ErrorKind::Interrupted),
                    "{error}"
                );
            }
        }
        Ok(())
    });
}
