//! Rows whose every token says which row it is of, as tables and as files.

use stridewise::{
    Column, LazyTable, MixSource, Result, Row, Table, Tensor, WriteOptions, open_table, write_table,
};
use tempfile::TempDir;

/// The counts of rows that a source may have. Those from [`ENOUGH`] on leave no lane empty.
const SIZES: [usize; 8] = [0, 1, 5, 14, 37, 48, 61, 110];
pub const ENOUGH: usize = 37;
pub const MOST_SOURCES: usize = 3;
pub const LONGEST_ROW: usize = 13;
const IDS_PER_SOURCE: i64 = 1000;
const TOKENS_PER_ID: i64 = 100;

/// Seeded draws, by xorshift64*.
pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut dice = Self(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1);
        dice.below(1);
        dice
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0 ^= self.0 >> 12;
        self.0 ^= self.0 << 25;
        self.0 ^= self.0 >> 27;
        (self.0.wrapping_mul(0x2545_F491_4F6C_DD1D) >> 33) as usize % end
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// No token is 0, which is the padding.
pub fn tokens(id: i64) -> Vec<i64> {
    let length = Dice::new(id as u64).pick(&[1, 1, 2, 3, 5, 8, LONGEST_ROW as i64]);
    (1..=length).map(|place| id * TOKENS_PER_ID + place).collect()
}

pub fn id_of(token: i64) -> i64 {
    token / TOKENS_PER_ID
}

pub fn source_of(id: i64) -> usize {
    (id / IDS_PER_SOURCE) as usize
}

pub fn group_of(id: i64) -> i64 {
    Dice::new(!id as u64).pick(&[0, 0, 0, 1, 1, 2])
}

pub fn is_kept_by_map(id: i64) -> bool {
    id % 5 != 0 && !(20..27).contains(&(id % IDS_PER_SOURCE))
}

pub fn table(ids: &[i64]) -> Table {
    let numbers = |values: Vec<i64>| Column::from_tensor(Tensor::from_vec(values, &[ids.len()])?);
    let row = |&id: &i64| Tensor::from_vec(tokens(id), &[tokens(id).len()]);
    let build = || {
        let rows = ids.iter().map(row).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = rows.iter().map(Row::from).collect();
        Table::from_columns([
            ("id", numbers(ids.to_vec())?),
            ("group", numbers(ids.iter().map(|&id| group_of(id)).collect())?),
            ("tokens", Column::from_rows(&rows, None)?),
        ])
    };
    build().unwrap()
}

fn drop_rows(piece: Table) -> Result<Table> {
    let column = piece.column("id")?;
    let mut kept = Vec::new();
    for row in 0..piece.len() {
        let id = column.get(row)?.expect("no id is null").as_slice::<i64>()?[0];
        kept.extend(is_kept_by_map(id).then_some(row as i64));
    }
    piece.take(&kept)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Table,
    Lazy,
    Mapped,
}

#[derive(Clone)]
pub struct Source {
    pub kind: Kind,
    /// Of the stored rows.
    pub ids: Vec<i64>,
    table: Table,
    pub lazy: LazyTable,
}

impl Source {
    pub fn rows(&self) -> MixSource {
        match self.kind {
            Kind::Table => self.table.clone().into(),
            Kind::Lazy => self.lazy.clone().into(),
            Kind::Mapped => self.lazy.map(drop_rows).into(),
        }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({})", self.kind, self.ids.len())
    }
}

/// Sources of every size, for each place in a mix.
pub struct Shelf {
    sources: Vec<Vec<Source>>,
    _folder: TempDir,
}

impl Shelf {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut dice = Dice::new(0);
        let mut source = |number: usize, size: usize| {
            let ids: Vec<_> = (number as i64 * IDS_PER_SOURCE + 1..).take(size + 1).collect();
            let table = table(&ids).slice(..size).unwrap();
            let path = folder.path().join(format!("{number}-{size}"));
            std::fs::create_dir(&path).unwrap();
            let mut borders = vec![0, size];
            borders.extend((0..dice.below(3)).map(|_| dice.below(size + 1)));
            borders.sort_unstable();
            for (file, rows) in borders.windows(2).enumerate() {
                let options = WriteOptions::new().batch_bytes(dice.pick(&[200, 600, 1 << 20]));
                let rows = table.slice(rows[0]..rows[1]).unwrap();
                write_table(&rows, path.join(format!("{file}.arrow")), &options).unwrap();
            }
            let lazy = open_table(path).unwrap();
            Source { kind: Kind::Table, ids: ids[..size].to_vec(), table, lazy }
        };
        let of_number = |number| SIZES.iter().map(|&size| source(number, size)).collect();
        Self { sources: (0..MOST_SOURCES).map(of_number).collect(), _folder: folder }
    }

    /// A source for place `number` that has at least `fewest` rows.
    pub fn pick(&self, dice: &mut Dice, number: usize, kind: Kind, fewest: usize) -> Source {
        let sources = self.sources[number].iter();
        let sources: Vec<_> = sources.filter(|source| source.ids.len() >= fewest).collect();
        Source { kind, ..dice.pick(&sources).clone() }
    }
}
