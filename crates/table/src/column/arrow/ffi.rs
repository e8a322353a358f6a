//! Arrow's C data and C stream interfaces. Each structure releases what it holds when dropped.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{Array, ArrayRef, make_array, new_empty_array};
use arrow_schema::{ArrowError, Field, FieldRef};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint;

use super::{Decoder, Dialect, Encoding, FixedShapes, arrow_error, null_type};
use crate::column::Column;

/// C's `struct ArrowSchema`. The default is a released one.
#[repr(transparent)]
pub struct ArrowSchema(FFI_ArrowSchema);

/// C's `struct ArrowArray`. The default is a released one.
#[repr(transparent)]
pub struct ArrowArray(FFI_ArrowArray);

/// C's `struct ArrowArrayStream`. The default is a released one.
#[repr(C)]
#[derive(Default)]
pub struct ArrowArrayStream {
    get_schema: Option<unsafe extern "C" fn(*mut Self, *mut ArrowSchema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut Self, *mut ArrowArray) -> c_int>,
    get_last_error: Option<unsafe extern "C" fn(*mut Self) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

impl Default for ArrowSchema {
    fn default() -> Self {
        Self(FFI_ArrowSchema::empty())
    }
}

impl Default for ArrowArray {
    fn default() -> Self {
        Self(FFI_ArrowArray::empty())
    }
}

// SAFETY: the interface lets a stream move between threads, if calls do not overlap.
unsafe impl Send for ArrowArrayStream {}

impl Drop for ArrowArrayStream {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: a stream that has a `release` is live, and this is its last use.
            unsafe { release(self) }
        }
    }
}

impl ArrowArrayStream {
    /// Runs one of the stream's callbacks, and gives what it wrote.
    ///
    /// # Safety
    ///
    /// The stream must be live, and `callback` one of its own.
    unsafe fn fetch<T: Default>(
        &mut self,
        callback: Option<unsafe extern "C" fn(*mut Self, *mut T) -> c_int>,
    ) -> Result<T> {
        let Some(callback) = callback else { bail!(Value, "the Arrow stream lacks a callback") };
        let mut out = T::default();
        // SAFETY: the caller vouches for the stream, whose message lasts until its next call.
        unsafe {
            let code = callback(self, &mut out);
            if code == 0 {
                return Ok(out);
            }
            let text = self.get_last_error.map(|get| get(self)).filter(|text| !text.is_null());
            let text = text.map(|text| CStr::from_ptr(text).to_string_lossy()).unwrap_or_default();
            bail!(Value, "the Arrow stream failed with code {code}: {text}")
        }
    }
}

/// The arrays, at least one, of one Arrow field: a column's, or a table's as structs.
///
/// Their structure is sound. Offsets are checked by whatever reads them.
#[derive(Clone, Debug)]
pub struct ArrowData {
    pub(crate) field: FieldRef,
    pub(crate) arrays: Vec<ArrayRef>,
}

impl ArrowData {
    /// No arrays become one empty array, which still carries the type.
    pub fn new(field: impl Into<FieldRef>, mut arrays: Vec<ArrayRef>) -> Self {
        let field = field.into();
        if arrays.is_empty() {
            arrays.push(new_empty_array(field.data_type()));
        }
        Self { field, arrays }
    }

    /// Takes over an array.
    ///
    /// # Safety
    ///
    /// Both must be released or follow the C data interface, and `schema` must describe `array`.
    pub unsafe fn from_array(schema: &ArrowSchema, array: ArrowArray) -> Result<Self> {
        let field = import_field(schema)?;
        if array.0.is_released() {
            bail!(Value, "the Arrow array was already released");
        }
        // SAFETY: the caller vouches for the array.
        let array = unsafe { import_array(&field, array)? };
        Ok(Self::new(field, vec![array]))
    }

    /// Reads a stream to its end.
    ///
    /// # Safety
    ///
    /// It must be released or follow the C stream interface.
    pub unsafe fn from_stream(mut stream: ArrowArrayStream) -> Result<Self> {
        if stream.release.is_none() {
            bail!(Value, "the Arrow stream was already released");
        }
        // SAFETY: the stream is live, and its arrays are of its schema.
        unsafe {
            let field = import_field(&stream.fetch(stream.get_schema)?)?;
            let mut arrays = Vec::new();
            loop {
                checkpoint()?;
                let array = stream.fetch(stream.get_next)?;
                if array.0.is_released() {
                    return guarded(|| Ok(Self::new(field, arrays)));
                }
                arrays.push(import_array(&field, array)?);
            }
        }
    }

    /// The schema of the arrays.
    pub fn schema(&self) -> Result<ArrowSchema> {
        export_field(&self.field)
    }

    /// A stream of the arrays.
    pub fn into_stream(self) -> Result<ArrowArrayStream> {
        type State = (FieldRef, std::vec::IntoIter<ArrayRef>);
        unsafe extern "C" fn get_schema(
            stream: *mut ArrowArrayStream,
            out: *mut ArrowSchema,
        ) -> c_int {
            // SAFETY: the consumer passes our live stream, and room for a schema.
            unsafe {
                let (field, _) = &*(*stream).private_data.cast::<State>();
                export_field(field).map(|schema| out.write(schema)).map_or(libc::EINVAL, |()| 0)
            }
        }
        unsafe extern "C" fn get_next(
            stream: *mut ArrowArrayStream,
            out: *mut ArrowArray,
        ) -> c_int {
            // SAFETY: the consumer passes our live stream, and room for an array.
            unsafe {
                let (_, arrays) = &mut *(*stream).private_data.cast::<State>();
                out.write(arrays.next().map(|array| export_array(&array)).unwrap_or_default());
            }
            0
        }
        unsafe extern "C" fn get_last_error(_: *mut ArrowArrayStream) -> *const c_char {
            ptr::null()
        }
        unsafe extern "C" fn release(stream: *mut ArrowArrayStream) {
            // SAFETY: the consumer passes our live stream, once.
            unsafe {
                drop(Box::from_raw((*stream).private_data.cast::<State>()));
                (*stream).release = None;
            }
        }
        // Fails now, so that `get_schema` has no error to tell.
        self.schema()?;
        let state: Box<State> = Box::new((self.field, self.arrays.into_iter()));
        Ok(ArrowArrayStream {
            get_schema: Some(get_schema),
            get_next: Some(get_next),
            get_last_error: Some(get_last_error),
            release: Some(release),
            private_data: Box::into_raw(state).cast(),
        })
    }
}

/// arrow-rs asserts where a producer breaks the interface.
fn guarded<T>(import: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    let malformed = |_| error!(Value, "its structure does not match its type");
    let result = catch_unwind(AssertUnwindSafe(import)).map_err(malformed);
    result
        .and_then(|result| result.map_err(arrow_error))
        .map_err(|e| e.within("invalid Arrow data"))
}

fn import_field(schema: &ArrowSchema) -> Result<Field> {
    if schema.0.release().is_none() {
        bail!(Value, "the Arrow schema was already released");
    }
    guarded(|| Field::try_from(&schema.0))
}

/// # Safety
///
/// `array` must be live, and of the type of `field`.
unsafe fn import_array(field: &Field, array: ArrowArray) -> Result<ArrayRef> {
    guarded(|| {
        let data_type = null_type::stand_in(field.data_type(), &array.0);
        // SAFETY: the caller vouches for the array, and the stand-in has the same buffers.
        let data = unsafe { from_ffi_and_data_type(array.0, data_type)? };
        let data = null_type::restore(data, field.data_type())?;
        data.validate()?;
        Ok(make_array(data))
    })
}

fn export_field(field: &Field) -> Result<ArrowSchema> {
    guarded(|| FFI_ArrowSchema::try_from(field)).map(ArrowSchema)
}

fn export_array(array: &dyn Array) -> ArrowArray {
    ArrowArray(FFI_ArrowArray::new(&array.to_data()))
}

impl Column {
    /// Views Arrow arrays of any dialect.
    #[doc(hidden)]
    pub fn from_arrow_data(data: &ArrowData) -> Result<Self> {
        let (mut decoder, mut first_row) = (Decoder::default(), 0);
        for array in &data.arrays {
            decoder.push(&data.field, array, first_row)?;
            first_row += array.len();
        }
        decoder.finish(None)
    }

    /// The column as arrays that each fit 32-bit offsets.
    #[doc(hidden)]
    pub fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData> {
        let encoding = Encoding::new(self, dialect, FixedShapes::IfEqual)?;
        let (mut arrays, mut start) = (Vec::new(), 0);
        for end in encoding.cuts(self)? {
            arrays.push(encoding.encode(&self.slice(start..end)?)?);
            start = end;
        }
        Ok(ArrowData::new(Arc::new(encoding.field("")?), arrays))
    }

    /// The column as one array, into which its chunks are copied if it has several.
    #[doc(hidden)]
    pub fn to_arrow_array(&self, dialect: Dialect) -> Result<(ArrowSchema, ArrowArray)> {
        let encoding = Encoding::new(self, dialect, FixedShapes::IfEqual)?;
        encoding.cuts(self)?;
        Ok((export_field(&encoding.field("")?)?, export_array(&encoding.encode(self)?)))
    }
}
