//! One Arrow array of a table, as it came.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::NullBuffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::threads::lock;

use super::arrays::conform;
use super::origin::MappedFile;
use super::{Origin, in_column};
use crate::column::arrow::measure::{Starts, array_bytes};
use crate::column::arrow::{Decoder, arrow_error, holds_tensors, item_field, with_item};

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
    origin: Origin,
    /// The names of the structs that it is a child of, from the outermost.
    parents: Vec<String>,
    /// Kept so that each is checked once, whichever slices ask for it.
    children: Mutex<Vec<Arc<Whole>>>,
}

impl Whole {
    fn new(field: FieldRef, array: ArrayRef, origin: Origin, parents: Vec<String>) -> Arc<Self> {
        let (checked, children) = Default::default();
        Arc::new(Self { field, array, checked, origin, parents, children })
    }

    /// The names that lead to it from its table.
    fn path(&self) -> Vec<String> {
        self.parents.iter().chain([self.field.name()]).cloned().collect()
    }
}

impl Stored {
    pub(super) fn new(field: FieldRef, array: ArrayRef, origin: Origin) -> Self {
        Self { rows: 0..array.len(), whole: Whole::new(field, array, origin, Vec::new()) }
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

    /// The same rows of an array that differs from this one only in its type's metadata.
    pub(super) fn with_array(&self, field: FieldRef, array: ArrayRef) -> Self {
        let Whole { origin, parents, .. } = &*self.whole;
        let whole = Whole::new(field, array, origin.clone(), parents.clone());
        Self { whole, rows: self.rows.clone() }
    }

    /// A copy of the rows in the type of `field`. It is no longer a view of their file.
    pub(super) fn converted(&self, name: &str, field: FieldRef) -> Result<Self> {
        let (array, rows) = self.checked(name)?;
        let copy = conform(&array.slice(rows.start, rows.len()), field.data_type());
        let origin =
            Origin { first_row: self.row_number(0), mapped: None, ..self.whole.origin.clone() };
        Ok(Self::new(field, copy.map_err(|error| in_column(error, name).into_format())?, origin))
    }

    /// The whole array, whose values must not be read.
    pub(super) fn unchecked(&self) -> &ArrayRef {
        &self.whole.array
    }

    /// Where the rows begin in the whole array.
    pub(super) fn first_row(&self) -> usize {
        self.rows.start
    }

    pub(super) fn is_null(&self, row: usize) -> bool {
        self.field().data_type().is_null() || self.whole.array.is_null(self.rows.start + row)
    }

    /// The file that the rows were read from, as messages call it.
    pub(super) fn file(&self) -> Option<&str> {
        self.whole.origin.file.as_deref()
    }

    /// The number that one of the rows has in its file or stream.
    pub(super) fn row_number(&self, row: usize) -> usize {
        self.whole.origin.first_row + self.rows.start + row
    }

    /// The file that the rows are mapped from, if any, and the names that lead to them in it.
    pub(super) fn mapped_from(&self) -> Option<(&Arc<MappedFile>, Vec<String>)> {
        Some((self.whole.origin.mapped.as_ref()?, self.whole.path()))
    }

    /// About how many bytes some of the rows take.
    pub(super) fn nbytes(&self, rows: Range<usize>) -> usize {
        array_bytes(&self.whole.array, self.rows.start + rows.start..self.rows.start + rows.end)
    }

    /// [`Stored::nbytes`] of a dictionary of strings, as if they were spelt out.
    pub(super) fn plain_bytes(&self, rows: Range<usize>) -> usize {
        let array = self.whole.array.as_dictionary_opt::<Int32Type>();
        let strings = array.and_then(|array| Some((array, Starts::of_strings(array.values())?.0)));
        let Some((array, starts)) = strings else { return self.nbytes(rows) };
        let count = array.values().len();
        let keys = rows.clone().filter_map(|row| array.key(self.rows.start + row));
        let lengths = keys.filter(|&key| key < count).map(|key| starts.items(key..key + 1).len());
        size_of::<i32>() * rows.len() + lengths.sum::<usize>()
    }

    /// Adds the rows to `decoder`, which checks all that it reads.
    pub(super) fn decode(&self, name: &str, decoder: &mut Decoder) -> Result<()> {
        let Whole { field, array, .. } = &*self.whole;
        let rows = array.slice(self.rows.start, self.len());
        decoder.push(field, &rows, self.row_number(0)).map_err(|e| self.blame(name, e))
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

    /// What `read` finds in a row of text or bytes. Strings that lie end to end are checked one at
    /// a time, so that a few rows do not cost all the others.
    pub(super) fn string<'a, T>(
        &'a self,
        name: &str,
        row: usize,
        read: impl Fn(&'a dyn Array, usize) -> Result<T>,
    ) -> Result<T> {
        let array = &self.whole.array;
        if Starts::of_strings(array).is_none() {
            self.checked(name)?;
        }
        read(array, self.rows.start + row).map_err(|error| match error.kind() {
            ErrorKind::Type => in_column(error, name),
            _ => self.blame(name, error.at_row(self.row_number(row))),
        })
    }

    /// The same rows of a struct's child.
    pub(super) fn child(&self, name: &str) -> Option<Self> {
        let Whole { field, array, origin, children, .. } = &*self.whole;
        let known = lock(children).iter().find(|child| child.field.name() == name).cloned();
        let whole = known.or_else(|| {
            let (field, array) = child(field, array, name)?;
            let whole = Whole::new(field, array, origin.clone(), self.whole.path());
            lock(children).push(whole.clone());
            Some(whole)
        })?;
        Some(Self { whole, rows: self.rows.clone() })
    }

    /// Names the column and the file. Bad contents of a file are a format error, but asking for
    /// tensors of a column that has none is the caller's.
    pub(super) fn blame(&self, name: &str, error: Error) -> Error {
        let error = in_column(error, name);
        let misuse = error.kind() == ErrorKind::Type && !holds_tensors(self.field());
        match &self.whole.origin.file {
            Some(file) if !misuse => error.within(file).into_format(),
            Some(file) => error.within(file),
            None => error,
        }
    }
}

/// The field of the child `name` of a struct, or of the lists of that child for lists of structs.
pub(super) fn child_field(field: &Field, name: &str) -> Option<FieldRef> {
    match field.data_type() {
        DataType::Struct(children) => {
            let child = children.find(name)?.1;
            let is_nullable = child.is_nullable() || field.is_nullable();
            Some(Arc::new(Field::clone(child).with_nullable(is_nullable)))
        }
        lists => lists_of(child_field(item_field(lists)?, name)?, lists),
    }
}

/// Lists of the kind of `like` that hold `item`, under its name.
fn lists_of(item: FieldRef, like: &DataType) -> Option<FieldRef> {
    let name = item.name().clone();
    Some(Arc::new(Field::new(name, with_item(like, item)?, true)))
}

/// The field and the rows of [`child_field`].
fn child(field: &Field, array: &ArrayRef, name: &str) -> Option<(FieldRef, ArrayRef)> {
    if let DataType::Struct(children) = field.data_type() {
        return Some(struct_child(array, children.find(name)?.0));
    }
    let data = array.to_data();
    let item = item_field(field.data_type())?;
    let (item, items) = child(item, &make_array(data.child_data()[0].clone()), name)?;
    let field = lists_of(item, field.data_type())?;
    let lists = with_types(&data, field.data_type(), vec![items.to_data()]);
    Some((field, make_array(lists)))
}

/// The lists or structs of `array` over other `children`, which `data_type` describes.
pub(super) fn with_types(
    array: &ArrayData,
    data_type: &DataType,
    children: Vec<ArrayData>,
) -> ArrayData {
    assert!(children.iter().map(ArrayData::len).eq(array.child_data().iter().map(ArrayData::len)));
    let builder = array.clone().into_builder().data_type(data_type.clone());
    // SAFETY: the lists or structs are as sound as they were, over as many items.
    unsafe { builder.child_data(children).build_unchecked() }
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
