//! The tensor data layer: from the files that you have to model-ready batches.
//!
//! ```
//! use stridewise::{Collate, Column, Convert, DType, Row, Table, Tensor};
//! use stridewise::{WriteOptions, read_table, write_table};
//!
//! let long = Tensor::from_vec(vec![1i32, 2, 3], &[3])?;
//! let short = Tensor::from_vec(vec![4i32], &[1])?;
//! let ids = Column::from_rows(&[Row::from(&long), Row::from(&short)], None)?;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("tokens.arrow");
//! write_table(&Table::from_columns([("ids", ids)])?, &path, &WriteOptions::new())?;
//!
//! let ids = read_table(&path)?.column("ids")?;
//! let batch = Collate::new().convert(Convert::new().dtype(DType::Int64)).run(&ids)?;
//! assert_eq!(batch.values.as_slice::<i64>()?, [1, 2, 3, 4, 0, 0]);
//! assert_eq!(batch.padding.lengths()?.as_slice::<i64>()?, [3, 1]);
//! # Ok::<(), stridewise::Error>(())
//! ```
//!
//! | To | Start from |
//! |---|---|
//! | Hold or view strided values | [`Tensor`], [`TensorRef`], [`TensorMut`], [`Layout`] |
//! | Permute, cast, normalise or gather | [`Convert`], [`Take`] |
//! | Reduce | [`Reduce`], [`stats()`] |
//! | Hold rows of differing shapes | [`Column`], [`Table`] |
//! | Pad or pack rows into a batch | [`Collate`] |
//! | Feed a training loop | [`Loader`], [`Collator`], [`Field`] |
//! | Stream from a disk or a bucket | [`open_table`], [`open_files`], [`open_tokens`], [`Mix`], [`Storage`] |
//! | Compute, tokenise, decode or augment rows | [`col`], [`Expr`] |
//! | Read tables, and write Arrow and Parquet | [`read_table`], [`scan_table`], [`TableWriter`] |
//! | Read and write npy, npz and safetensors | [`load`], [`save`] |
//! | Share memory with other libraries | [`dlpack`], [`ShapeInfo`] |
//!
//! The features `parquet`, `cloud` (buckets and HTTP), `image`, `audio` and `text` (tokenisers and chat
//! templates) are on by default. What these pages do not show is no part of the interface, and may change.

// The modules that are `pub` are so for the fronts. They are hidden only from rustdoc, since
// `missing_docs` passes over everything in a hidden module, the public names included.
#[cfg_attr(doc, doc(hidden))]
pub mod batch;
#[cfg_attr(doc, doc(hidden))]
pub mod expr;
mod loader;
#[cfg(doctest)]
mod manual;
#[cfg_attr(doc, doc(hidden))]
pub mod order;
mod source;

pub use batch::{
    Batch, Collate, Collator, Extents, Field, Nulls, Output, Packed, Packing, Padded, Padding, Side,
};
#[cfg(feature = "audio")]
pub use expr::audio::{DecodeAudio, LogMel, MelStyle, RandomMask, Seconds};
pub use expr::compute::{Category, Operand, stack};
#[cfg(feature = "text")]
pub use expr::text::{ChatOptions, Tokenizer, Tools};
#[cfg(feature = "image")]
pub use expr::{
    BoxFormat, ColorJitter, DecodeImage, Fill, GaussianBlur, Jitter, OnBroken, RandomErase,
    RandomResizedCrop, Resize,
};
pub use expr::{Cell, CropSize, Edge, Expr, ListItem, RowFunction, col, concat_list};
pub use loader::{Batches, Loader, Report, SourceReport};
pub use order::{BadRows, LoaderOptions, PackMethod, TooLong, Uneven};
pub use source::{
    FileKind, FileReader, LazyTable, Mix, MixSource, TableExt, TokenReader, open_files, open_table,
    open_tokens,
};
#[doc(hidden)]
pub use source::{PartSource, PieceReader, with_row_index};
pub use stridewise_core::along::{Along, AlongKey, SubTensors};
pub use stridewise_core::convert::{Constant, Convert, Take};
pub use stridewise_core::dlpack;
pub use stridewise_core::dtype::{DType, Element, Scalar};
pub use stridewise_core::error::{Error, ErrorKind, Result};
pub use stridewise_core::layout::{Index, Layout, MAX_RANK, Order};
pub use stridewise_core::memory::{Buffer, Cycle, Workspace, get_pool_limit, set_pool_limit};
pub use stridewise_core::reduce::{Reduce, Reduction, Stats};
pub use stridewise_core::shape_info::ShapeInfo;
pub use stridewise_core::tensor::{Tensor, TensorMut, TensorRef};
pub use stridewise_core::threads::{get_num_threads, set_num_threads};
pub use stridewise_core::warnings::take_warnings;
#[cfg(feature = "image")]
pub use stridewise_media::image::{ImageMode, Interpolation};
pub use stridewise_store::storage::Storage;
pub use stridewise_table::column::{Column, ColumnBuilder, Dialect, Remainder, Row, Rows, chunk};
pub use stridewise_table::format::bundle::{Bundle, load, load_with, save, save_with};
pub use stridewise_table::format::tables::{
    Compression, TableReader, TableScan, TableWriter, WriteOptions, read_table, scan_table,
    write_table,
};
pub use stridewise_table::stats::stats;
pub use stridewise_table::table::Table;
