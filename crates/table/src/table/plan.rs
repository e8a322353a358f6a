//! How one column is written, given the rows that have come so far.
//!
//! A column is encoded as tensors while all its rows are tensors, and is otherwise written in
//! the Arrow type that it came in. Later rows can only loosen a plan: to a wider dtype, from a fixed
//! shape to any, or from tensors to lists.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::{Result, bail};

use super::entry::{Entry, is_fault_of_rows};
use super::row_type::RowType;
use super::value::is_plain_list;
use super::{arrays, in_column};
use crate::column::arrow::{Encoding, FixedShapes, SHAPE_KEY, SharedExtents, dialect_of};
use crate::column::{Column, Dialect, TensorType};

/// What the user asks of every column.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) dialect: Dialect,
    pub(super) fixed: FixedShapes,
    /// Whether the dialect is only a default, which gives way to plain lists where other libraries
    /// would not read it.
    pub(super) is_default: bool,
    pub(super) is_for_parquet: bool,
}

/// The kind of Arrow type that tensors are encoded as.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Dialect(Dialect),
    /// See [`Encoding::of_vectors`].
    Vectors,
    /// Nested lists, in the place of a type whose null rows pyarrow cannot read from Parquet.
    NullableLists,
}

impl Spelling {
    /// For rows like `sample`, which would otherwise be written in `dialect`.
    fn choose(
        style: Style,
        dialect: Dialect,
        sample: &Column,
        extents: &SharedExtents,
    ) -> Result<Self> {
        if !style.is_default || matches!(dialect, Dialect::Ray | Dialect::Numbuf) {
            return Ok(Self::Dialect(dialect));
        }
        // Rows of rank 1 become plain lists, which every library reads. The exception is rows that
        // came in Arrow's tensor type, if types are to be kept.
        let is_kept = style.dialect == Dialect::Keep && dialect == Dialect::Arrow;
        Ok(match sample.rank()?.unwrap_or(1) {
            1.. if extents.has_nulls && extents.fit_lists() => Self::NullableLists,
            // Each of Ray's rows states its shape, in a list that pyarrow can read.
            1.. if extents.has_nulls => Self::Dialect(Dialect::Ray),
            1 if !is_kept => Self::Vectors,
            _ => Self::Dialect(dialect),
        })
    }

    fn encoding(self, column: &Column, fixed: FixedShapes) -> Result<Encoding> {
        match self {
            Self::Dialect(dialect) => Encoding::new(column, dialect, fixed),
            Self::Vectors => Encoding::of_vectors(column),
            Self::NullableLists => Encoding::new(column, Dialect::List, fixed),
        }
    }
}

pub(super) struct Plan {
    pub(super) field: FieldRef,
    /// `None` if the column keeps its Arrow type.
    pub(super) encoding: Option<Encoding>,
    spelling: Option<Spelling>,
    /// Of the rows so far, if null ones would change the encoding.
    extents: SharedExtents,
    pub(super) row_type: RowType,
    /// While all rows are tensors, one that stands for them: see [`Column::sample`].
    sample: Option<Column>,
    is_null_throughout: bool,
}

impl Plan {
    /// The plan for the rows of `entry`, after those that had the plan `earlier`.
    pub(super) fn new(
        name: &str,
        entry: &Entry,
        earlier: Option<&Self>,
        style: Style,
    ) -> Result<Self> {
        let own = &entry.row_type;
        if earlier.is_some_and(|plan| plan.is_null_throughout && plan.row_type.conflicts_with(own))
        {
            let untyped = Self::new(name, &Entry::nulls(1), None, style)?;
            return Self::new(name, entry, Some(&untyped), style);
        }
        let is_null_throughout =
            earlier.is_none_or(|plan| plan.is_null_throughout) && entry.is_null_throughout();
        let row_type = earlier.map_or_else(|| own.clone(), |earlier| earlier.row_type.join(own));
        let is_kept = style.dialect == Dialect::Keep
            && row_type.stored.is_some()
            && row_type.common.is_some();
        let may_be_tensors = (own.holds_tensors || own.is_untyped)
            && earlier.is_none_or(|earlier| earlier.sample.is_some());
        let column = match may_be_tensors.then(|| entry.column(name)) {
            Some(Err(error)) if is_kept && is_fault_of_rows(&error) => None,
            // A tensor type promises rectangular rows, and plain lists do not. So a jagged row
            // among those is no fault, and the column is written as the lists that it is.
            Some(Err(error))
                if error.row().is_some() && is_plain_list(&entry.arrow_field(name)) =>
            {
                None
            }
            found => found.transpose()?,
        };
        let mut extents = earlier.map(|earlier| earlier.extents.clone()).unwrap_or_default();
        if let Some(column) = column.as_ref().filter(|_| style.is_default && style.is_for_parquet) {
            extents = extents.with(column, style.fixed);
        }
        let is_unreadable = |field: &FieldRef| extents.has_nulls && has_fixed_list(field);
        let is_kept = is_kept && !(column.is_some() && row_type.common.iter().any(is_unreadable));
        let plan = || {
            let mut spelling = None;
            let dialect = match (style.dialect, &row_type.stored) {
                (Dialect::Keep, Some(stored)) => dialect_of(stored),
                (asked, _) => asked,
            };
            let sample = column.as_ref().map(|column| sample_after(earlier, column, dialect));
            let (field, encoding, sample) = match (&column, sample.transpose()?) {
                (Some(column), Some(sample)) if row_type.holds_tensors && !is_kept => {
                    let chosen =
                        *spelling.insert(Spelling::choose(style, dialect, &sample, &extents)?);
                    let encoding = encoding_after(earlier, column, &sample, chosen, style.fixed)?;
                    let mut field = with_stored_metadata(encoding.field(name)?, &row_type);
                    if chosen == Spelling::NullableLists {
                        extents.state_in(&mut field);
                    }
                    (field, Some(encoding), Some(sample))
                }
                (_, sample) => {
                    let field = Field::clone(&*arrow_field(name, entry, earlier, &row_type)?);
                    let is_nullable = field.is_nullable() || !is_kept;
                    (field.with_name(name).with_nullable(is_nullable), None, sample)
                }
            };
            let (field, row_type) = (Arc::new(field), row_type.clone());
            let extents = extents.clone();
            Ok(Self { field, encoding, spelling, extents, row_type, sample, is_null_throughout })
        };
        plan().map_err(|error| in_column(error, name))
    }

    /// Rows that the plan has admitted, with the dtype and the rank of its encoding.
    pub(super) fn fit(&self, column: &Column) -> Result<Column> {
        match self.encoding.as_ref().zip(self.sample.as_ref()) {
            Some((encoding, sample)) => fit(column, sample, encoding),
            None => Ok(column.clone()),
        }
    }
}

fn fit(column: &Column, sample: &Column, encoding: &Encoding) -> Result<Column> {
    if !column.is_blank() {
        return column.cast(encoding.dtype);
    }
    let joined = Column::join(&[sample.clone(), column.clone()], Some(encoding.tensor_type()))?;
    joined.slice(sample.len()..)
}

/// The row that stands for the earlier ones and for those of `column`.
fn sample_after(earlier: Option<&Plan>, column: &Column, dialect: Dialect) -> Result<Column> {
    let Some(before) = earlier.and_then(|earlier| earlier.sample.clone()) else {
        return column.sample();
    };
    let both = [before, column.sample()?];
    let told = both.iter().find(|sample| !sample.is_blank());
    let told = told.or_else(|| both.iter().find(|sample| !sample.is_guessed()));
    let whole = told.map(Column::tensor_type).map(|whole| TensorType {
        rank: whole.rank.filter(|_| dialect != Dialect::Numbuf),
        ..whole
    });
    Column::join(&both, whole)?.sample()
}

/// The encoding that suits the earlier rows and those of `column`, for all of which `sample` stands.
fn encoding_after(
    earlier: Option<&Plan>,
    column: &Column,
    sample: &Column,
    spelling: Spelling,
    fixed: FixedShapes,
) -> Result<Encoding> {
    let Some((earlier, before)) = earlier.and_then(|plan| Some((plan, plan.sample.as_ref()?)))
    else {
        return spelling.encoding(column, fixed);
    };
    let check = |encoding: &Encoding, rows: &Column| {
        // Rows with elements keep their shapes, so they are checked as they are. Blank ones take
        // the rank of the sample when they are written, and are checked as they will be then.
        let fitted = rows.is_blank().then(|| fit(rows, sample, encoding)).transpose()?;
        encoding.cuts(fitted.as_ref().unwrap_or(rows))
    };
    let learns_more = before.is_blank() && !column.is_blank();
    if let Some(same) =
        earlier.encoding.as_ref().filter(|it| it.dtype == sample.dtype() && !learns_more)
        && earlier.spelling == Some(spelling)
        && check(same, column).is_ok()
    {
        return Ok(same.clone());
    }
    let looser = spelling.encoding(sample, fixed)?;
    check(&looser, column)?;
    check(&looser, before)?;
    Ok(looser)
}

/// The field that holds the earlier rows and those of `entry`, which together have `row_type`.
fn arrow_field(
    name: &str,
    entry: &Entry,
    earlier: Option<&Plan>,
    row_type: &RowType,
) -> Result<FieldRef> {
    let own = entry.arrow_field(name);
    let Some(earlier) = earlier else { return Ok(own) };
    // Rows that were encoded as tensors can come back only as plain lists.
    let encoded = earlier.sample.as_ref().filter(|_| earlier.encoding.is_some());
    let before = match encoded.map(arrays::tensor_field) {
        None => earlier.field.clone(),
        Some(Some(lists)) => lists,
        Some(None) => bail!(Type, "values of type {} cannot follow tensors", own.data_type()),
    };
    let as_lists = || arrays::common_field(&before, &arrays::lists_field(entry.row_type.tensors?)?);
    let Some(joined) = arrays::common_field(&before, &own).or_else(as_lists) else {
        return Err(arrays::refusal(own.data_type(), before.data_type()));
    };
    Ok(row_type.common.clone().filter(|_| encoded.is_some()).unwrap_or(joined))
}

/// Whether the type of `field` has a list of fixed size, as both of Arrow's tensor types do.
fn has_fixed_list(field: &FieldRef) -> bool {
    match field.data_type() {
        DataType::FixedSizeList(..) => true,
        DataType::Struct(children) => children.iter().any(has_fixed_list),
        _ => false,
    }
}

/// `field` with whatever else than a description of tensors the metadata of the stored field held.
fn with_stored_metadata(mut field: Field, row_type: &RowType) -> Field {
    let stored = row_type.stored.iter().flat_map(|stored| stored.metadata().clone());
    let extension = [EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY, SHAPE_KEY];
    field.metadata_mut().extend(stored.filter(|(key, _)| !extension.contains(&key.as_str())));
    field
}
