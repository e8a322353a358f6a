//! A Loader's sources and options, drawn at random, and the rows that it must give.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use stridewise::{
    BadRows, Cell, Collator, Edge, Error, ErrorKind, Field, Loader, LoaderOptions, Mix, MixSource,
    PackMethod, Result, Tensor, TooLong, Uneven, col, take_warnings,
};

use crate::rows::{
    Dice, ENOUGH, Kind, LONGEST_ROW, MOST_SOURCES, Shelf, Source, id_of, is_kept_by_map, tokens,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batching {
    Rows,
    Budget,
    BestFit,
    Split,
    Wrapped,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub seed: u64,
    pub sources: Vec<Source>,
    pub is_mix: bool,
    /// A schedule. It is empty if the mix has no weights.
    pub weights: Vec<(u64, Vec<f64>)>,
    pub by_tokens: bool,
    pub indices: Option<Vec<i64>>,
    pub batching: Batching,
    /// The batch's rows, tokens or packs.
    pub size: usize,
    pub has_buckets: bool,
    pub has_groups: bool,
    pub has_windows: bool,
    pub is_computed: bool,
    pub has_bad_rows: bool,
    /// Whether each row comes with a random draw, which tells one sweep from another.
    pub has_draws: bool,
    pub shuffle: bool,
    pub shuffle_buffer: Option<usize>,
    pub bucket_pool: Option<usize>,
    pub drop_last: bool,
    pub uneven: Uneven,
    pub steps: Option<usize>,
    pub lanes: Option<usize>,
    pub ranks: usize,
    pub prefetch: usize,
}

/// Runs `check` on so many cases. It fails after the last, or after a few that have failed.
pub fn for_cases(count: u64, check: impl Fn(Case, &mut Dice, &Shelf) -> Result<()>) {
    const MOST_FAILURES: usize = 5;

    let seeds = std::env::var("LOADER_SEEDS").map_or(0..count, |range| {
        let (start, end) = range.split_once("..").expect("LOADER_SEEDS is a range");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let shelf = Shelf::new();
    let fails = |&seed: &u64| {
        let mut dice = Dice::new(seed);
        let case = Case::new(seed, &mut dice, &shelf);
        println!("seed {seed}: {case:?}");
        let outcome = catch_unwind(AssertUnwindSafe(|| check(case, &mut dice, &shelf).unwrap()));
        take_warnings();
        outcome.is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).take(MOST_FAILURES).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

pub fn is_bad(id: i64) -> bool {
    id % 11 == 3
}

fn first_number(cells: &[Cell]) -> Result<i64> {
    let Cell::Tensor(row) = &cells[0] else { panic!("every row is a tensor") };
    Ok(row.as_slice::<i64>()?[0])
}

fn unchanged(mut cells: Vec<Cell>, _: Option<u64>) -> Result<Cell> {
    Ok(cells.remove(0))
}

pub fn fails_on_bad_rows(mut cells: Vec<Cell>, _: Option<u64>) -> Result<Cell> {
    match is_bad(id_of(first_number(&cells)?)) {
        true => Err(Error::new(ErrorKind::Format, "this row is broken")),
        false => Ok(cells.remove(0)),
    }
}

fn draw_for_each_token(cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell> {
    let length = tokens(id_of(first_number(&cells)?)).len();
    let draw = seed.expect("the step is random") as i64;
    Tensor::from_vec(vec![draw; length], &[length]).map(Cell::Tensor)
}

impl Case {
    fn new(seed: u64, dice: &mut Dice, shelf: &Shelf) -> Self {
        let steps = dice.one_in(3).then(|| dice.pick(&[2, 3, 7, 1000]));
        let is_mix = dice.below(5) < 2;
        let is_weighted = is_mix && dice.one_in(2);
        let kinds = [Kind::Table, Kind::Lazy, Kind::Mapped];
        let may_map = !is_mix || (is_weighted && steps.is_some());
        let kinds = &kinds[..2 + usize::from(may_map)];
        let count = if is_mix { 1 + dice.below(MOST_SOURCES) } else { 1 };
        let source = |number| {
            let needs_rows = is_weighted || (steps.is_some() && number == 0) || dice.below(4) > 0;
            let kind = dice.pick(kinds);
            shelf.pick(dice, number, kind, if needs_rows { ENOUGH } else { 0 })
        };
        let sources = (0..count).map(source).collect();
        use Batching::{BestFit, Budget, Rows, Split, Wrapped};
        let batching =
            dice.pick(&[Rows, Rows, Rows, Rows, Budget, Budget, BestFit, Split, Wrapped]);
        let mut case = Self {
            seed,
            sources,
            is_mix,
            weights: Vec::new(),
            by_tokens: is_weighted && dice.one_in(3),
            indices: None,
            batching,
            size: 0,
            has_buckets: matches!(batching, Rows | Budget) && dice.below(5) < 2,
            has_groups: dice.one_in(5),
            has_windows: false,
            is_computed: dice.one_in(6),
            has_bad_rows: false,
            has_draws: false,
            shuffle: !dice.one_in(3),
            shuffle_buffer: (!dice.one_in(3)).then(|| dice.pick(&[3, 10, 25])),
            bucket_pool: None,
            drop_last: batching != Budget && dice.one_in(6),
            uneven: Uneven::Allow,
            steps,
            lanes: Some(1 + dice.below(4)),
            ranks: 1,
            prefetch: dice.pick(&[0, 0, 0, 2]),
        };
        let is_measured = batching != Rows || case.has_buckets;
        // Under `steps`, a share of nothing but bad rows is an error.
        let has_enough = steps.is_none() || case.sources.iter().all(|own| own.ids.len() >= ENOUGH);
        case.has_bad_rows = case.is_computed && is_measured && dice.one_in(2) && has_enough;
        case.has_windows = batching == Rows && !case.is_mapped() && dice.one_in(6);
        let sorts = case.has_buckets || case.has_groups || matches!(batching, BestFit | Split);
        case.bucket_pool = (sorts && !dice.one_in(3)).then(|| dice.pick(&[7, 16]));
        if is_weighted {
            case.draw_weights(dice);
        } else if !case.is_mapped() && dice.one_in(6) {
            let rows: usize = case.sources.iter().map(|source| source.ids.len()).sum();
            case.indices = Some((0..rows as i64).rev().filter(|_| !dice.one_in(4)).collect());
        }
        if case.has_count() {
            use Uneven::{Allow, Drop, Repeat, Spread};
            case.uneven = dice.pick(&[Spread, Spread, Spread, Allow, Drop, Repeat]);
        }
        case.draw_size(dice);
        case.draw_ranks(dice);
        case
    }

    pub fn draw_weights(&mut self, dice: &mut Dice) {
        let starts = &[0, 40][..1 + usize::from(dice.one_in(3))];
        let mut weights = || self.sources.iter().map(|_| (1 + dice.below(3)) as f64).collect();
        self.weights = starts.iter().map(|&start| (start, weights())).collect();
    }

    pub fn draw_size(&mut self, dice: &mut Dice) {
        self.size = match self.batching {
            Batching::Budget => dice.pick(&[LONGEST_ROW, 20, 40]),
            _ => dice.pick(&[1, 2, 2, 3, 5]),
        };
    }

    pub fn draw_ranks(&mut self, dice: &mut Dice) {
        self.ranks = dice.pick(&[1, 2, 2, 3, 4, 6]);
    }

    pub fn on_ranks(&self, ranks: usize) -> Self {
        Self { ranks, ..self.clone() }
    }

    pub fn is_table(&self) -> bool {
        !self.is_mix && self.sources[0].kind == Kind::Table
    }

    pub fn is_mapped(&self) -> bool {
        self.sources.iter().any(|source| source.kind == Kind::Mapped)
    }

    /// Whether the count of an epoch's batches is known before it begins.
    pub fn has_count(&self) -> bool {
        let is_by_rows = self.batching == Batching::Rows && !self.has_groups;
        self.is_table() || (is_by_rows && !self.is_mapped() && !self.has_bad_rows)
    }

    /// Whether any rank's state says where all lanes are.
    pub fn has_common_state(&self) -> bool {
        self.has_count() && !self.by_tokens
    }

    /// A table is one lane, whatever it is told.
    pub fn lane_count(&self) -> usize {
        if self.is_table() { 1 } else { self.lanes.unwrap_or(self.ranks) }
    }

    pub fn pack_to(&self) -> Option<usize> {
        match self.batching {
            Batching::Rows | Batching::Budget => None,
            Batching::BestFit => Some(16),
            Batching::Split | Batching::Wrapped => Some(6),
        }
    }

    /// The rows that one sweep has, in their stored order or that of `indices`.
    pub fn ids(&self) -> Vec<i64> {
        let of_source = |source: &Source| {
            let is_kept = |&id: &i64| source.kind != Kind::Mapped || is_kept_by_map(id);
            source.ids.iter().copied().filter(is_kept).collect::<Vec<_>>()
        };
        let mut ids: Vec<_> = self.sources.iter().flat_map(of_source).collect();
        if let Some(indices) = &self.indices {
            ids = indices.iter().map(|&index| ids[index as usize]).collect();
        }
        ids.retain(|&id| !(self.has_bad_rows && is_bad(id)));
        ids
    }

    pub fn loader(&self, rank: usize) -> Result<Loader> {
        let rows = self.sources.iter().map(Source::rows).collect();
        self.loader_of(rows, rank)
    }

    /// The Loader with these stand-ins for its sources.
    pub fn loader_of(&self, rows: Vec<MixSource>, rank: usize) -> Result<Loader> {
        Loader::new(self.mix(rows)?, self.collator()?, self.options(rank))
    }

    fn mix(&self, rows: Vec<MixSource>) -> Result<Mix> {
        match &rows[0] {
            MixSource::Table(table) if !self.is_mix => return Ok(table.into()),
            MixSource::Lazy(table) if !self.is_mix => return Ok(table.into()),
            _ => {}
        }
        let names = ["a", "b", "c"];
        let mut mix = Mix::new(names.into_iter().zip(rows))?;
        if !self.weights.is_empty() {
            let named = |(start, weights): (u64, Vec<f64>)| (start, names.into_iter().zip(weights));
            mix = mix.schedule(self.weights.iter().cloned().map(named))?;
        }
        if self.by_tokens { mix.by(col("tokens")) } else { Ok(mix) }
    }

    fn collator(&self) -> Result<Collator> {
        let field = |rows| Field::new().source(rows).packed(self.pack_to().is_some());
        let stored = col("tokens");
        let tokens = match (self.has_bad_rows, self.is_computed) {
            (true, _) => stored.apply(Arc::new(fails_on_bad_rows), &[], false, 0),
            (false, true) => stored.apply(Arc::new(unchanged), &[], false, 0),
            (false, false) => stored.clone(),
        };
        let mut fields = vec![("tokens", field(tokens))];
        if self.has_windows {
            fields.push(("window", field(col("id").window(&[-1, 2], None, Edge::Repeat))));
        }
        if self.has_draws {
            fields
                .push(("draws", field(stored.apply(Arc::new(draw_for_each_token), &[], true, 0))));
        }
        Collator::new(fields)
    }

    fn options(&self, rank: usize) -> LoaderOptions {
        type Setter = fn(LoaderOptions, usize) -> LoaderOptions;

        let mut options = LoaderOptions::new()
            .seed(self.seed)
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .uneven(self.uneven)
            .prefetch(self.prefetch)
            .rank(rank, self.ranks);
        let counts: [(Option<usize>, Setter); 5] = [
            (self.lanes, LoaderOptions::lanes),
            (self.steps, LoaderOptions::steps),
            (self.shuffle_buffer, LoaderOptions::shuffle_buffer),
            (self.bucket_pool, LoaderOptions::bucket_pool),
            (self.pack_to(), LoaderOptions::pack_to),
        ];
        for (count, set) in counts {
            options = count.into_iter().fold(options, set);
        }
        options = match self.batching {
            Batching::Budget => options.max_tokens(self.size),
            Batching::Rows | Batching::BestFit => options.batch_size(self.size),
            Batching::Split => options.batch_size(self.size).too_long(TooLong::Split),
            Batching::Wrapped => options.batch_size(self.size).packing(PackMethod::Wrapped),
        };
        if self.has_buckets {
            options = options.bucket_by("tokens");
        }
        if self.has_groups {
            options = options.group_by(col("group"));
        }
        if self.has_bad_rows {
            options = options.bad_rows(BadRows::Drop);
        }
        self.indices.clone().into_iter().fold(options, LoaderOptions::indices)
    }
}
