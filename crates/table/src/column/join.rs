//! Joins columns whose types differ a little, as those of a table's shards do.
//!
//! Numbers are widened without loss. A *blank* part, whose rows are all null or empty, has no say
//! in the dtype, since whoever made it could only guess.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, error};
use stridewise_core::layout::Dims;
use stridewise_core::memory::Buffer;

use super::chunk::Chunk;
use super::index::{Agreement, RowIndex};
use super::{Column, DEFAULT_DTYPE, Form};

/// What a type says of its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    pub(crate) dtype: DType,
    /// `None` if rows may differ in rank.
    pub(crate) rank: Option<usize>,
}

impl TensorType {
    /// The type for rows of both. Where no dtype holds both, it has this one's.
    pub(crate) fn join(self, other: Self) -> Self {
        Self {
            dtype: self.dtype.join_within_kind(other.dtype).unwrap_or(self.dtype),
            rank: self.rank.zip(other.rank).map(|(ours, theirs)| ours.max(theirs)),
        }
    }
}

/// The dtype of the rows so far, once rows of `next` have followed those of `before`.
pub(super) fn dtype_after(before: Option<DType>, next: DType) -> Result<DType> {
    let before = before.unwrap_or(next);
    before.join_within_kind(next).ok_or_else(|| {
        error!(Type, "mixed dtypes: rows of {next} follow rows of {before}; cast one to the other")
    })
}

impl Column {
    /// A column of that type without rows.
    pub(crate) fn empty(TensorType { dtype, rank }: TensorType) -> Self {
        Self::new(dtype, rank.map_or(Form::Unranked, Form::Ranked), [])
    }

    /// The dtype, and the rank if that is known without looking at the rows.
    pub(crate) fn tensor_type(&self) -> TensorType {
        TensorType { dtype: self.dtype, rank: self.form.rank() }
    }

    /// [`Column::concat`] that widens, and copies only the rows of a narrower dtype.
    ///
    /// If they are rows of a column whose type is `whole`, the result is no narrower than that. If
    /// that has a rank, a part of bare `[]`s takes the rank of the others.
    pub(crate) fn join(columns: &[Self], whole: Option<TensorType>) -> Result<Self> {
        let with_values = || columns.iter().filter(|column| !column.is_blank());
        let (mut found, mut form) = (None, None::<Form>);
        for column in with_values() {
            found = Some(dtype_after(found, column.dtype)?);
            form = Some(form.map_or_else(|| column.form.clone(), |form| form.join(&column.form)));
        }
        let dtype = match (found, whole) {
            (Some(found), Some(whole)) => found.join_within_kind(whole.dtype).unwrap_or(found),
            (Some(found), None) => found,
            (None, Some(whole)) => whole.dtype,
            (None, None) => {
                let mut dtypes = columns.iter().map(Self::dtype);
                dtypes.find(|&dtype| dtype != DEFAULT_DTYPE).unwrap_or(DEFAULT_DTYPE)
            }
        };
        let whole_rank = whole.and_then(|whole| whole.rank);
        let rank = whole_rank.and(form.as_ref().map_or(whole_rank, Form::rank));
        let lacks_axes = |column: &Self| {
            rank.is_some_and(|rank| rank > 1) && column.dtype == DEFAULT_DTYPE && column.is_bare()
        };
        let mut bare_shape = None;
        let mut parts = Vec::with_capacity(columns.len());
        for column in columns {
            parts.push(if !column.is_blank() {
                column.cast(dtype)?
            } else if column.find_row(|_| true).is_none() {
                let own = match (&column.form, rank) {
                    (Form::Unranked, Some(rank)) => Form::Ranked(rank),
                    (own, _) => own.clone(),
                };
                Self::of_blank_rows(
                    dtype,
                    form.clone().unwrap_or(own),
                    RowIndex::all_null(column.len()),
                )
            } else if lacks_axes(column) {
                let shape =
                    bare_shape.get_or_insert_with(|| shape_of_bare_rows(with_values(), rank));
                column.remade_blank(dtype, Some(shape))?
            } else if column.dtype != dtype {
                column.remade_blank(dtype, None)?
            } else {
                column.clone()
            });
        }
        Self::concat(&parts)
    }

    /// Whether no row has an element.
    pub(crate) fn is_blank(&self) -> bool {
        self.find_row(|shape| !shape.contains(&0)).is_none()
    }

    /// Whether every row is null or has the shape `[0]`.
    fn is_bare(&self) -> bool {
        self.find_row(|shape| shape != [0]).is_none()
    }

    /// Whether the column is what comes of a list of nothing but `None` and `[]`, so that its
    /// dtype and rank are mere guesses.
    pub(crate) fn is_guessed(&self) -> bool {
        let has_no_type = !self.is_empty() || self.form == Form::Unranked;
        self.dtype == DEFAULT_DTYPE && has_no_type && self.is_bare()
    }

    /// The one row that tells the most about the others, or none if all are null. Like any slice,
    /// it keeps what is known of every row's shape.
    pub(crate) fn sample(&self) -> Result<Self> {
        match self.find_row(|shape| !shape.contains(&0)).or_else(|| self.find_row(|_| true)) {
            Some(row) => self.slice(row..=row),
            None => self.slice(..0),
        }
    }

    /// The first row that is not null and whose shape passes `test`.
    pub(super) fn find_row(&self, mut test: impl FnMut(&[usize]) -> bool) -> Option<usize> {
        let mut scratch = Dims::new();
        for (chunk, end) in self.chunks.iter().zip(self.ends.iter()) {
            for row in 0..if chunk.has_rows_all_alike() { 1 } else { chunk.len() } {
                if chunk.shape(row, &mut scratch).is_some_and(&mut test) {
                    return Some(end - chunk.len() + row);
                }
            }
        }
        None
    }

    /// These blank rows as `dtype`, and with `shape` in the place of their own if it is given.
    fn remade_blank(&self, dtype: DType, shape: Option<&Dims>) -> Result<Self> {
        let mut scratch = Dims::new();
        let remade =
            |row| self.shape(row, &mut scratch).map(|own| shape.map_or(own, |shape| shape).into());
        let index = RowIndex::of_empty_rows((0..self.len()).map(remade))?;
        let form = shape.map_or(self.form.clone(), |shape| Form::Ranked(shape.len()));
        Ok(Self::of_blank_rows(dtype, form, index))
    }

    fn of_blank_rows(dtype: DType, form: Form, index: RowIndex) -> Self {
        let no_values = Buffer::from_vec(Vec::<u64>::new());
        Self::new(dtype, form, [Chunk::ragged(no_values, dtype, index, None)])
    }
}

/// The shape of a bare `[]` among the rows of `columns`, which have `rank`.
fn shape_of_bare_rows<'a>(columns: impl Iterator<Item = &'a Column>, rank: Option<usize>) -> Dims {
    let mut agreement = Agreement::default();
    for column in columns {
        column.find_row(|shape| {
            if !shape.contains(&0) {
                agreement.add(shape);
            }
            false
        });
    }
    let mut shape = agreement.bare_shape();
    shape.resize(rank.unwrap_or(1), 0);
    shape
}
