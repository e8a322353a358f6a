//! The input picks a Loader, and damages the states that its ranks saved after resharding once.
//! They must be refused as wrong values or give batches. Undamaged, they must be accepted.
//!
//! The states' checksums are taken off, or hardly any damage would get past them.
#![no_main]

use std::cell::Cell;
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};
use stridewise::*;
use stridewise_core::interrupt::interruptible;
use stridewise_fuzz::own_path;

const ROWS: usize = 60;
const SETUPS: usize = 8;
const MOST_BATCHES: usize = ROWS * 8;
/// A damaged state may name a place that takes years to replay to, so its work is cut short.
const MOST_CHECKPOINTS: usize = 20_000;

static TABLES: LazyLock<(Table, LazyTable)> = LazyLock::new(|| {
    let row = |n: usize| Tensor::from_vec(vec![n as i64; n % 7 + 1], &[n % 7 + 1]).unwrap();
    let rows: Vec<_> = (0..ROWS).map(row).collect();
    let column = Column::from_rows(&rows.iter().map(Row::from).collect::<Vec<_>>(), None).unwrap();
    let table = Table::from_columns([("x", column)]).unwrap();
    let path = own_path().with_extension("arrow");
    write_table(&table, &path, &WriteOptions::new().batch_bytes(256)).unwrap();
    (table, open_table(path).unwrap())
});

/// For each setup, the states of three ranks that went on from those of two.
static STATES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let after_two_batches = |setup, ranks, earlier: Option<Value>| {
        let state_of = |rank| {
            let loader = new_loader(setup, rank, ranks);
            earlier.iter().for_each(|states| loader.reshard(&states.to_string()).unwrap());
            let mut pass = loader.iter();
            pass.by_ref().take(2).for_each(|batch| drop(batch.unwrap()));
            let mut state: Value = serde_json::from_str(&loader.state()).unwrap();
            state.as_object_mut().unwrap().remove("checksum");
            state
        };
        (0..ranks).map(state_of).collect()
    };
    let states = |setup| after_two_batches(setup, 3, Some(after_two_batches(setup, 2, None)));
    (0..SETUPS).map(states).collect()
});

fn new_loader(setup: usize, rank: usize, ranks: usize) -> Loader {
    let (table, lazy) = &*TABLES;
    let fields = |packed| Collator::new([("x", Field::new().packed(packed))]).unwrap();
    let options = LoaderOptions::new().shuffle(true).prefetch(0).rank(rank, ranks).batch_size(2);
    let stream = options.clone().shuffle_buffer(10);
    let uneven = stream.clone().uneven(Uneven::Allow);
    let wrapped = |options: LoaderOptions| options.pack_to(5).packing(PackMethod::Wrapped);
    let loader = match setup {
        0 => Loader::new(table, fields(false), options.max_tokens(10).bucket_by("x")),
        1 => Loader::new(table, fields(true), wrapped(options)),
        2 => Loader::new(table, fields(true), options.pack_to(8).steps(20)),
        3 => Loader::new(lazy, fields(false), stream),
        4 => Loader::new(lazy, fields(true), uneven.pack_to(8)),
        5 => Loader::new(lazy, fields(true), wrapped(stream).steps(20)),
        6 => Loader::new(&lazy.map(|piece| piece.slice(1..)), fields(false), uneven),
        _ => {
            let sources = [("a", MixSource::from(table.clone())), ("b", lazy.clone().into())];
            let mix = Mix::new(sources).and_then(|mix| mix.weights([("a", 1.0), ("b", 3.0)]));
            Loader::new(mix.unwrap(), fields(false), stream.max_tokens(10).steps(20))
        }
    };
    loader.unwrap()
}

/// The JSON pointers of `value` and of all that it holds.
fn pointers(value: &Value, own: String, found: &mut Vec<String>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    items.for_each(|(index, item)| pointers(item, format!("{own}/{index}"), found));
    let entries = value.as_object().into_iter().flatten();
    entries.for_each(|(key, entry)| pointers(entry, format!("{own}/{key}"), found));
    found.push(own);
}

/// Replaces one part of one rank's state, or that part of every rank's.
fn damage(states: &mut [Value], input: &mut Unstructured<'_>) -> Result<()> {
    let rank = input.choose_index(states.len())?;
    let mut places = Vec::new();
    pointers(&states[rank], String::new(), &mut places);
    let place = input.choose(&places)?;
    let wrong = match input.int_in_range(0..=5)? {
        0 | 1 => json!(input.int_in_range(0..=ROWS)?),
        // Any batch size is a possible one, and under `steps` its rows must be held.
        2 if place.ends_with("batch_size") => return Ok(()),
        2 => json!(u64::MAX >> input.int_in_range(0..=63)?),
        3 => json!(input.arbitrary::<&str>()?),
        4 => input.choose(&[json!(null), json!([]), json!({}), json!(-1), json!(0.5)])?.clone(),
        _ => states[rank].pointer(input.choose(&places)?).cloned().unwrap_or_default(),
    };
    let ranks = if input.arbitrary()? { 0..states.len() } else { rank..rank + 1 };
    for part in states[ranks].iter_mut().filter_map(|state| state.pointer_mut(place)) {
        part.clone_from(&wrong);
    }
    Ok(())
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let setup = input.choose_index(SETUPS)?;
    let ranks = input.int_in_range(1..=4)?;
    let rank = input.choose_index(ranks)?;
    let is_list: bool = input.arbitrary()?;
    let mut states = STATES[setup].clone();
    for _ in 0..input.int_in_range(0..=3)? {
        damage(states.as_array_mut().unwrap(), &mut input)?;
    }
    let is_sound = is_list && states == STATES[setup];
    let loader = new_loader(setup, rank, ranks);
    let given = if is_list { &states } else { &states[0] };
    let checkpoints = Cell::new(0);
    let is_too_long = move || checkpoints.replace(checkpoints.get() + 1) > MOST_CHECKPOINTS;
    let outcome = interruptible(is_too_long, || {
        loader.reshard(&given.to_string())?;
        loader.iter().take(MOST_BATCHES).try_for_each(|batch| batch.map(drop))?;
        _ = (loader.len(), loader.state());
        Ok::<_, Error>(())
    });
    if let Err(error) = outcome {
        let is_refusal = matches!(error.kind(), ErrorKind::Value | ErrorKind::Interrupted);
        assert!(!is_sound && is_refusal, "{error:?}: {given}");
    }
    take_warnings();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
