//! How one tensor or column differs from its counterpart.

use serde_json::{Value, json};
use stridewise::{DType, Result, Scalar, Tensor};
use stridewise_core::dtype::Kind;
use stridewise_core::interrupt::checkpoint;

use crate::pieces::for_each_piece;
use crate::terminal::numbers::{counted, grouped, rounded, to_json};

/// Two values are the same if `|a - b| <= absolute + relative * |b|`.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

#[derive(Default)]
pub(super) struct Difference {
    pub name: String,
    /// Whatever differs other than values, in words.
    pub reasons: Vec<String>,
    /// Rows that differ in shape or in being null, or that hold no tensors and differ at all.
    rows: usize,
    first_row: Option<(usize, String)>,
    compared: usize,
    differing: usize,
    first: Option<First>,
    max_absolute: f64,
    max_relative: f64,
}

struct First {
    row: Option<usize>,
    index: Vec<usize>,
    values: [Number; 2],
}

/// An element's real and imaginary parts.
#[derive(Clone, Copy)]
struct Number(Scalar, f64);

/// Where the elements being compared lie.
#[derive(Clone, Copy)]
pub(super) struct Position<'a> {
    pub row: Option<usize>,
    /// Of the whole tensor, and how many of its elements come before these.
    pub shape: &'a [usize],
    pub before: usize,
}

impl Difference {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn is_found(&self) -> bool {
        !self.reasons.is_empty() || self.rows > 0 || self.differing > 0
    }

    /// Records a row that differs as a whole.
    pub fn add_row(&mut self, row: usize, how: impl FnOnce() -> String) {
        self.rows += 1;
        self.first_row.get_or_insert_with(|| (row, how()));
    }

    /// Compares tensors of one shape, and of any dtypes.
    pub fn compare(
        &mut self,
        tensors: [&Tensor; 2],
        mut position: Position<'_>,
        within: Tolerance,
    ) -> Result<()> {
        for_each_piece(tensors, &mut |[a, b]| {
            let (a, b) = (a.to_contiguous()?, b.to_contiguous()?);
            let [bytes_a, bytes_b] = [&a, &b].map(|t| t.to_ref().as_bytes().unwrap_or_default());
            if a.dtype() != b.dtype() || bytes_a != bytes_b {
                let pairs = numbers(a.dtype(), bytes_a).zip(numbers(b.dtype(), bytes_b));
                for (at, (a, b)) in pairs.enumerate() {
                    self.add_pair(
                        [a, b],
                        Position { before: position.before + at, ..position },
                        within,
                    );
                }
            }
            position.before += a.layout().size();
            self.compared += a.layout().size();
            checkpoint()
        })
    }

    #[inline]
    fn add_pair(
        &mut self,
        values @ [a, b]: [Number; 2],
        position: Position<'_>,
        within: Tolerance,
    ) {
        let (real, imaginary) = (gap(a.0, b.0), gap(a.1.into(), b.1.into()));
        let (distance, size) = (norm(real, imaginary), norm(b.0.to_f64(), b.1));
        if distance == 0.0
            || (distance.is_finite() && distance <= within.absolute + within.relative * size)
        {
            return;
        }
        self.differing += 1;
        self.max_absolute = self.max_absolute.max(distance);
        self.max_relative =
            self.max_relative.max(if size.is_finite() { distance / size } else { distance });
        self.first.get_or_insert_with(|| First {
            row: position.row,
            index: position.index(),
            values,
        });
    }

    /// Everything that differs, in words.
    pub fn describe(&self) -> Vec<String> {
        let mut parts = self.reasons.clone();
        if let Some((row, how)) = &self.first_row {
            parts.push(format!("{} unlike, first row {row}: {how}", counted(self.rows, "row")));
        }
        if let Some(First { row, index, values: [a, b] }) = &self.first {
            let (absolute, relative) = (rounded(self.max_absolute), rounded(self.max_relative));
            let (differing, compared) = (grouped(self.differing), counted(self.compared, "value"));
            parts.push(format!(
                "{differing} of {compared}, by up to {absolute} (relative {relative})"
            ));
            let row = row.map(|row| format!("row {row}, ")).unwrap_or_default();
            let (a, b) = (a.text(), b.text());
            parts.push(format!("first at {row}{index:?}: {a} against {b}"));
        }
        parts
    }

    pub fn json(&self) -> Value {
        let first = |First { row, index, values: [a, b] }: &First| json!({ "row": row, "index": index, "a": a.json(), "b": b.json() });
        json!({
            "name": self.name,
            "description": self.describe().join("; "),
            "differing_rows": self.rows,
            "compared_values": self.compared,
            "differing_values": self.differing,
            "first": self.first.as_ref().map(first),
            "max_absolute": to_json(self.max_absolute),
            "max_relative": to_json(self.max_relative),
        })
    }
}

impl Position<'_> {
    fn index(&self) -> Vec<usize> {
        let (mut index, mut rest) = (self.shape.to_vec(), self.before);
        for extent in index.iter_mut().rev() {
            (*extent, rest) = (rest % *extent, rest / *extent);
        }
        index
    }
}

impl Number {
    /// With every digit that tells it from its neighbours.
    fn text(self) -> String {
        let real = match self.0 {
            Scalar::Float(value) if f64::from(value as f32) == value => {
                format!("{:?}", value as f32)
            }
            Scalar::Float(value) => format!("{value:?}"),
            integer => rounded(integer),
        };
        if self.1 == 0.0 { real } else { format!("{real}{:+}j", self.1) }
    }

    fn json(self) -> Value {
        if self.1 == 0.0 { to_json(self.0) } else { json!([to_json(self.0), to_json(self.1)]) }
    }
}

fn numbers(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Number> {
    bytes.chunks_exact(dtype.size()).map(move |element| {
        let is_complex = dtype.kind() == Kind::Complex;
        let imaginary = is_complex.then(|| Scalar::decode(dtype, &element[element.len() / 2..]));
        Number(Scalar::decode(dtype, element), imaginary.map_or(0.0, Scalar::to_f64))
    })
}

/// How far apart two numbers are. NaN is the same as NaN, and infinitely far from all else.
fn gap(a: Scalar, b: Scalar) -> f64 {
    // Large integers must not meet by being rounded.
    let whole = |number| match number {
        Scalar::Int(value) => Some(value),
        _ => {
            Some(number.to_f64()).filter(|x| x.fract() == 0.0 && x.abs() < 1e30).map(|x| x as i128)
        }
    };
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (Scalar::Int(_), _) | (_, Scalar::Int(_)) if let Some((a, b)) = whole(a).zip(whole(b)) => {
            a.abs_diff(b) as f64
        }
        _ => (a.to_f64() - b.to_f64()).abs().min(f64::INFINITY),
    }
}

fn norm(real: f64, imaginary: f64) -> f64 {
    if imaginary == 0.0 { real.abs() } else { real.hypot(imaginary) }
}
