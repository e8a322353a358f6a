//! One Arrow array of a table, as it came.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::internal::ErrorMethods;
use stridewise_core::{Error, ErrorKind, Result};

use super::in_column;
use crate::column::arrow::{Decoder, arrow_error, holds_tensors, item_field};

/// A range of the rows of an array whose offsets, keys and text may not have been checked yet.
#[derive(Clone)]
pub(super) struct Stored {
    whole: Arc<Whole>,
    rows: Range<usize>,
}

struct Whole {
    field: FieldRef,
    array: ArrayRef,
    checked: AtomicBool,
    /// The file that it came from, and the number of its first row there or in its stream.
    file: Option<Arc<str>>,
    first_row: usize,
}

impl Stored {
    pub(super) fn new(
        field: FieldRef,
        array: ArrayRef,
        file: Option<Arc<str>>,
        first_row: usize,
    ) -> Self {
        let rows = 0..array.len();
        Self {
            whole: Arc::new(Whole { field, array, checked: false.into(), file, first_row }),
            rows,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn field(&self) -> &FieldRef {
        &self.whole.field
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let first = self.rows.start;
        Self { whole: self.whole.clone(), rows: first + rows.start..first + rows.end }
    }

    /// Adds the rows to `decoder`, which checks all that it reads.
    pub(super) fn decode(&self, name: &str, decoder: &mut Decoder) -> Result<()> {
        let Whole { field, array, first_row, .. } = &*self.whole;
        let rows = array.slice(self.rows.start, self.len());
        decoder.push(field, &rows, first_row + self.rows.start).map_err(|e| self.blame(name, e))
    }

    /// The whole array, checked so that arrow-rs may read it, and the rows of it that are meant.
    pub(super) fn checked(&self, name: &str) -> Result<(&ArrayRef, Range<usize>)> {
        let Whole { array, checked, .. } = &*self.whole;
        if !checked.load(Ordering::Relaxed) {
            array.to_data().validate_full().map_err(|e| self.blame(name, arrow_error(e)))?;
            checked.store(true, Ordering::Relaxed);
        }
        Ok((array, self.rows.clone()))
    }

    /// The same rows of a struct's child.
    pub(super) fn child(&self, name: &str) -> Option<Self> {
        let Whole { field, array, file, first_row, .. } = &*self.whole;
        let (field, array) = child(field, array, name)?;
        Some(Self::new(field, array, file.clone(), *first_row).slice(self.rows.clone()))
    }

    /// Names the column and the file. Bad contents of a file are a format error, but asking for
    /// tensors of a column that has none is the caller's.
    fn blame(&self, name: &str, error: Error) -> Error {
        let error = in_column(error, name);
        let misuse = error.kind() == ErrorKind::Type && !holds_tensors(self.field());
        match &self.whole.file {
            Some(file) if !misuse => error.within(file).into_format(),
            Some(file) => error.within(file),
            None => error,
        }
    }
}

/// The child `name` of a struct, or the lists of that child for lists of structs.
fn child(field: &Field, array: &ArrayRef, name: &str) -> Option<(FieldRef, ArrayRef)> {
    if let DataType::Struct(children) = field.data_type() {
        return Some(struct_child(array, children.find(name)?.0));
    }
    let data = array.to_data();
    let item = item_field(field.data_type())?;
    let (item, items) = child(item, &make_array(data.child_data()[0].clone()), name)?;
    let data_type = match field.data_type() {
        DataType::List(_) => DataType::List(item),
        DataType::LargeList(_) => DataType::LargeList(item),
        DataType::FixedSizeList(_, size) => DataType::FixedSizeList(item, *size),
        _ => return None,
    };
    let field = Arc::new(Field::new(name, data_type.clone(), true));
    let lists = data.into_builder().data_type(data_type).child_data(vec![items.to_data()]);
    // SAFETY: the lists are as sound as they were, over as many items.
    Some((field, make_array(unsafe { lists.build_unchecked() })))
}

/// A child of an array of structs, null wherever its struct is.
pub(super) fn struct_child(array: &ArrayRef, at: usize) -> (FieldRef, ArrayRef) {
    let rows = array.as_struct();
    let (field, child) = (&rows.fields()[at], rows.column(at));
    let maskable = !matches!(
        child.data_type(),
        DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..)
    );
    if rows.null_count() == 0 || !maskable {
        return (field.clone(), child.clone());
    }
    let masked =
        child.to_data().into_builder().nulls(NullBuffer::union(rows.nulls(), child.nulls()));
    let field = Arc::new(Field::clone(field).with_nullable(true));
    // SAFETY: a child is as long as its struct, and more nulls leave it as sound as it was.
    (field, make_array(unsafe { masked.build_unchecked() }))
}
