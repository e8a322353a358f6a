// libstridewise: tensors, batches and their files. C99; MIT OR Apache-2.0.
//
// Errors. A function gives SW_OK, which is 0, or an error code. The message and the row at fault
//   are kept for each thread: see sw_last_error. Outputs are written only on success, except that
//   a destination's values are unspecified after a value failed to fit it (SW_ERROR_OVERFLOW).
// Warnings. A call that succeeds but may not have done what was meant prints a line to stderr.
// Pointers. A pointer must be valid for what its type and count say. NULL is an error, unless its
//   count is 0 or the function says otherwise. Arrays and strings are not kept after a call.
// Handles. A handle that a function gives is the caller's, to pass to its type's sw_*_free, for
//   which NULL is harmless. Handles may be freed in any order.
// Threads. Any number of threads may use a handle at once through functions that take it as const.
//   A function that takes it otherwise needs it alone. Nothing may write a tensor's elements while
//   a call uses them.
// Axes and indices of type int64_t count from the end if negative. Strides count elements.
// Option structs begin with their size, so that they can grow. Start from their sw_*_defaults().

#ifndef STRIDEWISE_H
#define STRIDEWISE_H

// Generated from crates/capi/src. To update: UPDATE_HEADER=1 cargo test -p stridewise-capi

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include "stridewise/interchange.h"

// The most axes that a tensor can have.
#define SW_MAX_RANK 32

// The sub-tensors that span some axes (libnd4j's TADs): one layout, and an offset for each. They
// are numbered row-major over the other axes.
typedef struct sw_along sw_along;

// The values of a padded or a packed batch, and what tells its rows apart.
typedef struct sw_batch sw_batch;

// Builds a column a row at a time. Rows may differ in rank.
typedef struct sw_builder sw_builder;

// The named tensors of an npy, npz or safetensors file, mapped and read lazily.
typedef struct sw_bundle sw_bundle;

// A sequence of read-only tensors of one dtype whose shapes may differ. A row may be null.
typedef struct sw_column sw_column;

// A layout with what libnd4j's packed shape info adds: the order, the element-wise stride, and
// the view and empty flags.
typedef struct sw_shape_info sw_shape_info;

// Statistics of all the elements of some rows, with NaN left out.
typedef struct sw_stats sw_stats;

// Named columns of one length. Columns that hold no tensors stay as Arrow has them.
typedef struct sw_table sw_table;

// A strided view of memory. Memory that the library owns lives until its last view is freed.
typedef struct sw_tensor sw_tensor;

// A list of tensors, which keeps their memory alive.
typedef struct sw_tensor_list sw_tensor_list;

// An aligned arena for the outputs of one cycle of a loop. What does not fit spills to the heap,
// and the next cycle has room for it. A tensor stays valid after its cycle, and after the
// workspace is freed.
typedef struct sw_workspace sw_workspace;

// `SW_OK`, or one of the `SW_ERROR_` codes. Later releases may add codes.
typedef int32_t sw_status;

// An element type. 0 is none.
typedef int32_t sw_dtype;

// The caller's own memory as a tensor. As a row, a view that is all zeros is a null row.
typedef struct sw_view {
  // The first element, which may be misaligned. It may be NULL if there are no elements.
  const void *data;
  sw_dtype dtype;
  size_t rank;
  // `rank` extents.
  const int64_t *shape;
  // `rank` signed strides in elements, or NULL for row-major.
  const int64_t *strides;
} sw_view;

// Lets go of borrowed memory. It may be called on any thread.
typedef void (*sw_deleter)(void *context);

// A dtype, extents, and signed strides in elements. Only the first `rank` entries count.
typedef struct sw_layout {
  sw_dtype dtype;
  size_t rank;
  int64_t shape[SW_MAX_RANK];
  int64_t strides[SW_MAX_RANK];
} sw_layout;

// A 128-bit hash.
typedef struct sw_digest {
  uint64_t low;
  uint64_t high;
} sw_digest;

// libnd4j's order letter: 'c' for row-major, 'f' for column-major.
typedef int32_t sw_order;

// What shape info holds beside its layout.
typedef struct sw_shape_flags {
  // The constant step that visits every element, 0 if there is none, or -1 for "unused".
  int64_t ews;
  sw_order order;
  bool is_empty;
  bool is_view;
} sw_shape_flags;

// Integers in an option struct. `values` may be NULL if `count` is 0.
typedef struct sw_ints {
  // The first of them.
  const int64_t *values;
  // How many there are.
  size_t count;
} sw_ints;

// Numbers in an option struct. `values` may be NULL if `count` is 0.
typedef struct sw_doubles {
  // The first of them.
  const double *values;
  // How many there are.
  size_t count;
} sw_doubles;

// One pass that gives `(x * scale - mean) / std`, permuted and cast. Start from
// `sw_convert_defaults()`.
typedef struct sw_convert_options {
  size_t struct_size;
  // Axis `i` of the result is the source's axis `permute.values[i]`. None keeps the order.
  struct sw_ints permute;
  // None, one number, or one for each index of `channel_axis`; `mean` and `stddev` likewise.
  struct sw_doubles scale;
  struct sw_doubles mean;
  struct sw_doubles stddev;
  // An axis of the source. The default is -1, its last.
  int64_t channel_axis;
  // 0 keeps the source's dtype, or gives float32 for normalised integers.
  sw_dtype dtype;
  // Clamps to the result's finite range instead of failing or overflowing.
  bool saturate;
  // Where results are allocated, or NULL.
  const struct sw_workspace *workspace;
} sw_convert_options;

// What `sw_reduce` computes. Result types, NaN, ties and empty input follow NumPy, but floats
// narrower than 32 bits give float32 sums and moments.
typedef int32_t sw_reduction;

// Start from `sw_reduce_defaults()`.
typedef struct sw_reduce_options {
  size_t struct_size;
  // The axes to reduce. `{NULL, 0}`, the default, means all of them.
  struct sw_ints axes;
  // What `SW_VAR` and `SW_STD` take from the count before dividing by it.
  double ddof;
  // Whether the reduced axes stay, with extent 1.
  bool keepdims;
  // Where the result is allocated, or NULL.
  const struct sw_workspace *workspace;
} sw_reduce_options;

// Rows, read in place: `count` views, or the `count` rows of a column at `indices`, or a whole
// column. Fields that are not used must be zero.
typedef struct sw_rows {
  const struct sw_view *views;
  size_t count;
  const struct sw_column *column;
  const int64_t *indices;
} sw_rows;

// The statistics of one channel.
typedef struct sw_channel_stats {
  uint64_t count;
  uint64_t nan_count;
  double mean;
  double stddev;
  double min;
  double max;
} sw_channel_stats;

// Every option speaks of a row's own axes, before any permutation and without the batch axis.
// Start from `sw_collate_defaults()`.
typedef struct sw_collate_options {
  size_t struct_size;
  // How each row is converted, or NULL. Its workspace holds whatever the batch allocates.
  const struct sw_convert_options *convert;
  // Keeps at most this much. One entry is for the first axis; otherwise there is one for each
  // axis, with -1 for no change. `pad_to` and `multiple_of` likewise.
  struct sw_ints truncate_to;
  // Then pads to at least this.
  struct sw_ints pad_to;
  // Then rounds up to a multiple of this.
  struct sw_ints multiple_of;
  // What rows must look like, with -1 for any extent.
  struct sw_ints shape;
  // In the result's units. Its dtype must hold the value.
  double pad_value;
  // For `sw_pack`: what replaces each row's first element, or NULL.
  const double *first_value;
  // Pads the first axis at its start.
  bool pad_left;
  // Drops the start of the first axis, not its end.
  bool truncate_left;
  // Makes a null row all padding, not an error.
  bool pad_nulls;
} sw_collate_options;

// How tensors are written in Arrow. Reading needs no such choice.
typedef int32_t sw_dialect;

// Start from `sw_write_defaults()`.
typedef struct sw_write_options {
  size_t struct_size;
  sw_dialect dialect;
  // A codec's name, such as "zstd", or NULL for none.
  const char *compression;
} sw_write_options;

// Success.
#define SW_OK 0

// A wrong shape, axis or option, or a NULL pointer.
#define SW_ERROR_VALUE 1

// An unknown dtype, or one that the operation cannot take.
#define SW_ERROR_TYPE 2

// An index out of range.
#define SW_ERROR_INDEX 3

// An unknown column or tensor name.
#define SW_ERROR_KEY 4

// A value or a size that does not fit its type.
#define SW_ERROR_OVERFLOW 5

// An allocation that failed.
#define SW_ERROR_MEMORY 6

// A failure of the operating system.
#define SW_ERROR_IO 7

// A buffer that is too small, or memory that cannot be shared or written as asked.
#define SW_ERROR_BUFFER 8

// A broken or unsupported file.
#define SW_ERROR_FORMAT 9

// A fault in the library itself.
#define SW_ERROR_INTERNAL 10

#define SW_BOOL 1

#define SW_INT8 2

#define SW_INT16 3

#define SW_INT32 4

#define SW_INT64 5

#define SW_UINT8 6

#define SW_UINT16 7

#define SW_UINT32 8

#define SW_UINT64 9

#define SW_FLOAT16 10

#define SW_BFLOAT16 11

#define SW_FLOAT32 12

#define SW_FLOAT64 13

#define SW_FLOAT8_E4M3FN 14

#define SW_FLOAT8_E5M2 15

#define SW_COMPLEX64 16

#define SW_COMPLEX128 17

#define SW_SUM 1

#define SW_MEAN 2

#define SW_VAR 3

#define SW_STD 4

#define SW_MIN 5

#define SW_MAX 6

#define SW_ARGMIN 7

#define SW_ARGMAX 8

#define SW_ANY 9

#define SW_ALL 10

#define SW_COUNT_NONZERO 11

// Arrow's canonical fixed- and variable-shape tensor types.
#define SW_DIALECT_ARROW 0

// Ray Data's tensor types.
#define SW_DIALECT_RAY 1

// A plain list for each axis.
#define SW_DIALECT_LIST 2

// numbuf's `struct<dims, data>`, the one dialect whose rows may differ in rank.
#define SW_DIALECT_NUMBUF 3

// For `sw_table_write` only: Arrow's types, but plain lists for rows of rank 1 and for Parquet
// columns with null rows.
#define SW_DIALECT_DEFAULT 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's latest failure, or "". It lasts until the thread's next failure.
const char *sw_last_error(void);

// The row at fault in this thread's latest failure, or -1 if no row was.
int64_t sw_last_error_row(void);

// The library's version, such as "0.1.0".
const char *sw_version(void);

// How many threads an operation may use, its caller included.
size_t sw_get_num_threads(void);

// Sets that number, from 1 to 1024. With 1 no thread is ever started. Results never depend on it.
sw_status sw_set_num_threads(size_t count);

// Caps the bytes of freed output memory that are kept for reuse.
sw_status sw_set_pool_limit(size_t nbytes);

// The name that NumPy and torch give a dtype. It is never freed.
sw_status sw_dtype_name(sw_dtype dtype, const char **out);

// The bytes of one element.
sw_status sw_dtype_size(sw_dtype dtype, size_t *out);

// The dtype of a name such as "float32".
sw_status sw_dtype_from_name(const char *name, sw_dtype *out);

// The dtype of one of MindSpore's `TypeId` values, as MindSpore Lite 1.6 to 2.3 numbers them: bool
// is 30 and float32 is 43.
sw_status sw_dtype_from_mindspore(int32_t type_id, sw_dtype *out);

// A row-major tensor of zeros, whose pages cost nothing until they are touched. With a
// `workspace`, which may be NULL, its memory comes from there.
sw_status sw_tensor_zeros(sw_dtype dtype,
                          const int64_t *shape,
                          size_t rank,
                          const struct sw_workspace *workspace,
                          struct sw_tensor **out);

// A tensor that borrows the memory of `view`. When its last view is freed, `deleter` is called
// with `context`; both may be NULL. After a failure the deleter is not called.
sw_status sw_tensor_borrow(const struct sw_view *view,
                           bool writable,
                           sw_deleter deleter,
                           void *context,
                           struct sw_tensor **out);

// Another handle to the same memory.
sw_status sw_tensor_share(const struct sw_tensor *tensor, struct sw_tensor **out);

void sw_tensor_free(struct sw_tensor *tensor);

// The dtype, extents and strides.
sw_status sw_tensor_layout(const struct sw_tensor *tensor, struct sw_layout *out);

// The element type.
sw_status sw_tensor_dtype(const struct sw_tensor *tensor, sw_dtype *out);

// The extent of one axis.
sw_status sw_tensor_extent(const struct sw_tensor *tensor, int64_t axis, int64_t *out);

// The number of elements.
sw_status sw_tensor_size(const struct sw_tensor *tensor, size_t *out);

// The bytes that the elements take when packed densely.
sw_status sw_tensor_nbytes(const struct sw_tensor *tensor, size_t *out);

// A hash of the dtype and every extent, never of the values. It may change between releases.
sw_status sw_tensor_hash(const struct sw_tensor *tensor, uint64_t *out);

// A hash of the dtype, the shape and the values, whatever the strides. Every release agrees.
sw_status sw_tensor_digest(const struct sw_tensor *tensor, struct sw_digest *out);

// The address of the first element. The others follow by the tensor's strides.
sw_status sw_tensor_data(const struct sw_tensor *tensor, const void **out);

// As `sw_tensor_data`, for writing. A read-only tensor is an error.
sw_status sw_tensor_mutable_data(const struct sw_tensor *tensor, void **out);

// Copies the elements, row-major, into a buffer of `capacity` bytes.
sw_status sw_tensor_read(const struct sw_tensor *tensor, void *buffer, size_t capacity);

// Converts the values to `dtype`, in new memory unless they have it already. Other views keep the
// old values. A value that does not fit is an error, and changes nothing.
sw_status sw_tensor_set_dtype(struct sw_tensor *tensor, sw_dtype dtype);

// Gives the same elements, in row-major order, another shape; one extent may be -1. They are
// copied only if the strides require it. A shape of another element count is an error.
sw_status sw_tensor_set_shape(struct sw_tensor *tensor, const int64_t *shape, size_t rank);

// The view whose axis `i` is the tensor's axis `axes[i]`.
sw_status sw_tensor_permute(const struct sw_tensor *tensor,
                            const int64_t *axes,
                            size_t count,
                            struct sw_tensor **out);

// The view `start:stop:step` of one axis, as in NumPy. Bounds are clipped, so `INT64_MAX` and
// `INT64_MIN` stand for the two ends.
sw_status sw_tensor_slice(const struct sw_tensor *tensor,
                          int64_t axis,
                          int64_t start,
                          int64_t stop,
                          int64_t step,
                          struct sw_tensor **out);

// The view at one position of an axis, which goes away.
sw_status sw_tensor_select(const struct sw_tensor *tensor,
                           int64_t axis,
                           int64_t index,
                           struct sw_tensor **out);

// The read-only view that repeats the tensor to fill `shape`, by NumPy's rules.
sw_status sw_tensor_broadcast(const struct sw_tensor *tensor,
                              const int64_t *shape,
                              size_t rank,
                              struct sw_tensor **out);

// The same bytes as another dtype. If its size differs, the last axis takes up the difference.
sw_status sw_tensor_reinterpret(const struct sw_tensor *tensor,
                                sw_dtype dtype,
                                struct sw_tensor **out);

// An empty list.
sw_status sw_tensor_list_create(struct sw_tensor_list **out);

void sw_tensor_list_free(struct sw_tensor_list *list);

// Adds a tensor that shares the memory of `tensor`, whose handle stays the caller's.
sw_status sw_tensor_list_append(struct sw_tensor_list *list, const struct sw_tensor *tensor);

// The number of tensors.
sw_status sw_tensor_list_length(const struct sw_tensor_list *list, size_t *out);

// A new handle to one of the tensors.
sw_status sw_tensor_list_get(const struct sw_tensor_list *list,
                             size_t index,
                             struct sw_tensor **out);

// A workspace that starts with room for `nbytes`.
sw_status sw_workspace_create(size_t nbytes, struct sw_workspace **out);

void sw_workspace_free(struct sw_workspace *workspace);

// Begins a cycle. One begun inside another is part of it.
sw_status sw_workspace_begin(const struct sw_workspace *workspace);

// Ends a cycle, and grows the workspace to hold what the cycle took.
sw_status sw_workspace_end(const struct sw_workspace *workspace);

// The bytes that a cycle can take without spilling.
sw_status sw_workspace_capacity(const struct sw_workspace *workspace, size_t *out);

// The bytes that did not fit in the latest cycle.
sw_status sw_workspace_spilled(const struct sw_workspace *workspace, size_t *out);

// A dense array in `order`. Rank 0 is a scalar, and rank 1 a vector.
sw_status sw_shape_info_dense(sw_dtype dtype,
                              const int64_t *shape,
                              size_t rank,
                              sw_order order,
                              struct sw_shape_info **out);

// An array flagged as having no elements, with a shape or, at rank 0, without.
sw_status sw_shape_info_empty(sw_dtype dtype,
                              const int64_t *shape,
                              size_t rank,
                              sw_order order,
                              struct sw_shape_info **out);

// An array with explicit strides. `order` holds unless the strides show another.
sw_status sw_shape_info_from_layout(const struct sw_layout *layout,
                                    sw_order order,
                                    struct sw_shape_info **out);

// Reads `count` packed words: `2 * rank + 4` of them, or either form of a scalar.
sw_status sw_shape_info_from_words(const int64_t *words, size_t count, struct sw_shape_info **out);

void sw_shape_info_free(struct sw_shape_info *info);

// A copy that keeps the strides, or recomputes them as dense in its own order.
sw_status sw_shape_info_copy(const struct sw_shape_info *info,
                             bool keep_strides,
                             struct sw_shape_info **out);

// A copy with another dtype, and the same strides in elements.
sw_status sw_shape_info_with_dtype(const struct sw_shape_info *info,
                                   sw_dtype dtype,
                                   struct sw_shape_info **out);

// A copy with the view flag set.
sw_status sw_shape_info_view(const struct sw_shape_info *info, struct sw_shape_info **out);

// The sub-array of the listed axes, in the listed order.
sw_status sw_shape_info_select(const struct sw_shape_info *info,
                               const int64_t *axes,
                               size_t count,
                               struct sw_shape_info **out);

// A TAD pack: where the sub-tensors that span `axes` lie, and the shape info that they share.
sw_status sw_shape_info_along(const struct sw_shape_info *info,
                              const int64_t *axes,
                              size_t count,
                              bool keepdims,
                              struct sw_along **out,
                              struct sw_shape_info **out_info);

// The packed words, as an int64 tensor. With a `workspace`, which may be NULL, they lie there.
sw_status sw_shape_info_words(const struct sw_shape_info *info,
                              const struct sw_workspace *workspace,
                              struct sw_tensor **out);

// The layout of the elements. An array that only its flag makes empty has shape [0].
sw_status sw_shape_info_layout(const struct sw_shape_info *info, struct sw_layout *out);

// The element-wise stride, the order and the flags.
sw_status sw_shape_info_flags(const struct sw_shape_info *info, struct sw_shape_flags *out);

// The sub-tensors of a layout that span `axes`, which may be unsorted. No axes give a scalar per
// element. With `keepdims` the other axes stay, with extent 1.
sw_status sw_layout_along(const struct sw_layout *layout,
                          const int64_t *axes,
                          size_t count,
                          bool keepdims,
                          struct sw_along **out);

// As `sw_layout_along`, keeping the tensor's memory so that `sw_along_get` can give views.
sw_status sw_tensor_along(const struct sw_tensor *tensor,
                          const int64_t *axes,
                          size_t count,
                          bool keepdims,
                          struct sw_along **out);

void sw_along_free(struct sw_along *along);

// The number of sub-tensors.
sw_status sw_along_length(const struct sw_along *along, size_t *out);

// The layout of every sub-tensor.
sw_status sw_along_layout(const struct sw_along *along, struct sw_layout *out);

// The elements from the whole tensor's first to that of one sub-tensor.
sw_status sw_along_offset(const struct sw_along *along, size_t index, int64_t *out);

// Every offset, into an array of `capacity` entries.
sw_status sw_along_offsets(const struct sw_along *along, int64_t *out, size_t capacity);

// The view of one sub-tensor. `along` must come from `sw_tensor_along`.
sw_status sw_along_get(const struct sw_along *along, size_t index, struct sw_tensor **out);

// The layout of the whole tensor that the sub-tensors are parts of.
sw_status sw_along_whole_layout(const struct sw_along *along, struct sw_layout *out);

// The number of axes that a sub-tensor spans.
sw_status sw_along_axis_count(const struct sw_along *along, size_t *out);

// Those axes, counted from 0 and ascending, into an array of `capacity` entries.
sw_status sw_along_axes(const struct sw_along *along, int64_t *out, size_t capacity);

// Whether the other axes stay in a sub-tensor, with extent 1.
sw_status sw_along_keepdims(const struct sw_along *along, bool *out);

// Orders two by their keys (the whole layout, the sorted axes, keepdims): -1, 0 or 1.
sw_status sw_along_compare(const struct sw_along *along,
                           const struct sw_along *other,
                           int32_t *out);

// A hash of the key. It may change between releases.
sw_status sw_along_hash(const struct sw_along *along, uint64_t *out);

// Converts into a new row-major tensor. With NULL `options` that is a plain copy.
sw_status sw_convert(const struct sw_tensor *tensor,
                     const struct sw_convert_options *options,
                     struct sw_tensor **out);

// Converts into `destination`, which has the result's shape and any strides, sets the dtype, and
// may overlap `tensor`.
sw_status sw_convert_into(const struct sw_tensor *tensor,
                          const struct sw_convert_options *options,
                          const struct sw_tensor *destination);

// Gathers the slices at `indices` along `axis` into a new tensor. `workspace` may be NULL.
sw_status sw_take(const struct sw_tensor *tensor,
                  int64_t axis,
                  const int64_t *indices,
                  size_t count,
                  const struct sw_workspace *workspace,
                  struct sw_tensor **out);

// Reduces into a new row-major tensor. NULL `options` reduce every axis.
sw_status sw_reduce(const struct sw_tensor *tensor,
                    sw_reduction reduction,
                    const struct sw_reduce_options *options,
                    struct sw_tensor **out);

// The statistics of `rows`: for each index of `*channel_axis`, or of all together if it is NULL.
sw_status sw_stats_create(const struct sw_rows *rows,
                          const int64_t *channel_axis,
                          struct sw_stats **out);

void sw_stats_free(struct sw_stats *stats);

// The statistics of the rows of both.
sw_status sw_stats_merge(const struct sw_stats *stats,
                         const struct sw_stats *other,
                         struct sw_stats **out);

// The number of channels, which is 1 without a channel axis.
sw_status sw_stats_length(const struct sw_stats *stats, size_t *out);

// The figures of one channel.
sw_status sw_stats_get(const struct sw_stats *stats, size_t channel, struct sw_channel_stats *out);

// The layout of the values that `sw_collate` would give.
sw_status sw_collate_layout(const struct sw_rows *rows,
                            const struct sw_collate_options *options,
                            struct sw_layout *out);

// Truncates, converts and pads the rows into a new batch, in one pass. `options` may be NULL.
sw_status sw_collate(const struct sw_rows *rows,
                     const struct sw_collate_options *options,
                     struct sw_batch **out);

// As `sw_collate`, with the values row-major at the start of a buffer of `capacity` bytes.
sw_status sw_collate_into(const struct sw_rows *rows,
                          const struct sw_collate_options *options,
                          void *buffer,
                          size_t capacity,
                          struct sw_batch **out);

// The layout of the values that `sw_pack` would give.
sw_status sw_pack_layout(const struct sw_rows *rows,
                         const struct sw_collate_options *options,
                         struct sw_layout *out);

// Joins the rows along their first axis, without padding. `options` may be NULL.
sw_status sw_pack(const struct sw_rows *rows,
                  const struct sw_collate_options *options,
                  struct sw_batch **out);

// As `sw_pack`, with the values row-major at the start of a buffer of `capacity` bytes.
sw_status sw_pack_into(const struct sw_rows *rows,
                       const struct sw_collate_options *options,
                       void *buffer,
                       size_t capacity,
                       struct sw_batch **out);

void sw_batch_free(struct sw_batch *batch);

// The values. If they lie in the caller's buffer, the tensor borrows that.
sw_status sw_batch_values(const struct sw_batch *batch, struct sw_tensor **out);

// Padded: each row's shape after truncation, int64 [batch, rank].
sw_status sw_batch_shapes(const struct sw_batch *batch, struct sw_tensor **out);

// Padded: each row's first extent after truncation, int64 [batch].
sw_status sw_batch_lengths(const struct sw_batch *batch, struct sw_tensor **out);

// Padded: one on real data and zero on padding, over the batch axis and a row's listed axes.
sw_status sw_batch_mask(const struct sw_batch *batch,
                        const int64_t *axes,
                        size_t count,
                        sw_dtype dtype,
                        struct sw_tensor **out);

// Packed: where each row begins and the last ends, int32 [batch + 1].
sw_status sw_batch_offsets(const struct sw_batch *batch, struct sw_tensor **out);

// Packed: each item's position within its row, int64.
sw_status sw_batch_positions(const struct sw_batch *batch, struct sw_tensor **out);

// Packed: the length of the longest row.
sw_status sw_batch_max_length(const struct sw_batch *batch, size_t *out);

// A builder of rows of `dtype`. With a `workspace`, which may be NULL, its values lie there.
sw_status sw_builder_create(sw_dtype dtype,
                            const struct sw_workspace *workspace,
                            struct sw_builder **out);

void sw_builder_free(struct sw_builder *builder);

// Adds a copy of `row`, cast to the builder's dtype. A failure changes nothing.
sw_status sw_builder_append(struct sw_builder *builder, const struct sw_view *row);

// The column of the rows so far, without a copy. The builder starts afresh.
sw_status sw_builder_finish(struct sw_builder *builder, struct sw_column **out);

// A copy of `rows`, cast to `dtype` unless that is 0.
sw_status sw_column_from_rows(const struct sw_rows *rows, sw_dtype dtype, struct sw_column **out);

// A view of a tensor, with a row for each index of its first axis.
sw_status sw_column_from_tensor(const struct sw_tensor *tensor, struct sw_column **out);

void sw_column_free(struct sw_column *column);

// The number of rows, null ones included.
sw_status sw_column_length(const struct sw_column *column, size_t *out);

// The element type of every row.
sw_status sw_column_dtype(const struct sw_column *column, sw_dtype *out);

// A view of one row. A null row succeeds, and gives NULL.
sw_status sw_column_get(const struct sw_column *column, size_t row, struct sw_tensor **out);

// A view of the rows from `start` up to `stop`.
sw_status sw_column_slice(const struct sw_column *column,
                          size_t start,
                          size_t stop,
                          struct sw_column **out);

// The shape of every row, int64 [rows, rank], with zeros for a null row.
sw_status sw_column_shapes(const struct sw_column *column, struct sw_tensor **out);

// A table of `count` columns, whose handles stay the caller's.
sw_status sw_table_create(const char *const *names,
                          const struct sw_column *const *columns,
                          size_t count,
                          struct sw_table **out);

// Reads Arrow IPC or Parquet: a file, a folder or a glob. Uncompressed IPC is mapped.
sw_status sw_table_read(const char *path, struct sw_table **out);

void sw_table_free(struct sw_table *table);

// Writes the format that the path's extension names. A failure leaves an old file whole.
// `options` may be NULL.
sw_status sw_table_write(const struct sw_table *table,
                         const char *path,
                         const struct sw_write_options *options);

// The number of rows.
sw_status sw_table_length(const struct sw_table *table, size_t *out);

// The number of columns.
sw_status sw_table_width(const struct sw_table *table, size_t *out);

// The name of a column. It lasts as long as the handle.
sw_status sw_table_name(const struct sw_table *table, size_t index, const char **out);

// The tensors of a column, or of a struct's child if `name` is like "struct.child".
sw_status sw_table_column(const struct sw_table *table, const char *name, struct sw_column **out);

// Views an array of any dialect. Unless an argument is NULL, the array is taken over and marked
// released, on failure too. The schema stays the caller's.
sw_status sw_column_import(const struct ArrowSchema *schema,
                           struct ArrowArray *array,
                           struct sw_column **out);

// Views a whole stream. Unless an argument is NULL, the stream is released, on failure too.
sw_status sw_column_import_stream(struct ArrowArrayStream *stream, struct sw_column **out);

// The column as one array, for the consumer to release. Values are copied only if they do not
// lie in order. A column past 32-bit offsets needs `sw_column_export_stream`.
sw_status sw_column_export(const struct sw_column *column,
                           sw_dialect dialect,
                           struct ArrowSchema *out_schema,
                           struct ArrowArray *out_array);

// The column as a stream of arrays that each fit 32-bit offsets.
sw_status sw_column_export_stream(const struct sw_column *column,
                                  sw_dialect dialect,
                                  struct ArrowArrayStream *out);

// As `sw_column_import_stream`, for a stream of record batches.
sw_status sw_table_import_stream(struct ArrowArrayStream *stream, struct sw_table **out);

// The table as a stream of record batches.
sw_status sw_table_export_stream(const struct sw_table *table,
                                 sw_dialect dialect,
                                 struct ArrowArrayStream *out);

// Opens a file. The one tensor of an npy file is named "array".
sw_status sw_bundle_load(const char *path, struct sw_bundle **out);

void sw_bundle_free(struct sw_bundle *bundle);

// The number of tensors.
sw_status sw_bundle_length(const struct sw_bundle *bundle, size_t *out);

// The name of a tensor. It lasts as long as the handle.
sw_status sw_bundle_name(const struct sw_bundle *bundle, size_t index, const char **out);

// The tensor of that name.
sw_status sw_bundle_get(const struct sw_bundle *bundle, const char *name, struct sw_tensor **out);

// Writes `count` tensors in the format that the path's extension names. A failure leaves an old
// file whole.
sw_status sw_bundle_save(const char *path,
                         const char *const *names,
                         const struct sw_tensor *const *tensors,
                         size_t count);

// Shares the tensor's memory until the consumer calls the result's deleter.
sw_status sw_tensor_to_dlpack(const struct sw_tensor *tensor,
                              struct DLManagedTensorVersioned **out);

// Views a producer's memory. Unless an argument is NULL, its deleter is called once: when the
// last view is freed, or before a failure is reported.
sw_status sw_tensor_from_dlpack(struct DLManagedTensorVersioned *managed, struct sw_tensor **out);

// As `sw_tensor_to_dlpack`, before DLPack 1.0. That form cannot describe a read-only tensor.
sw_status sw_tensor_to_dlpack_legacy(const struct sw_tensor *tensor, struct DLManagedTensor **out);

// As `sw_tensor_from_dlpack`, before DLPack 1.0. The tensor is read-only.
sw_status sw_tensor_from_dlpack_legacy(struct DLManagedTensor *managed, struct sw_tensor **out);

// A writable tensor that borrows the same memory as a handle of `<twml/Tensor.h>`, which it may
// outlive. A stride above `INT64_MAX` is a negative one.
sw_status sw_tensor_from_twml(const struct twml_tensor__ *handle, struct sw_tensor **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STRIDEWISE_H */

#ifndef STRIDEWISE_DEFAULTS
#define STRIDEWISE_DEFAULTS

// Inline, so that struct_size is that of the header which the caller was compiled with.
#define SW_DEFAULTS_(type) \
  type options;            \
  memset(&options, 0, sizeof options); \
  options.struct_size = sizeof options

static inline sw_convert_options sw_convert_defaults(void) {
  SW_DEFAULTS_(sw_convert_options);
  options.channel_axis = -1;
  return options;
}

static inline sw_collate_options sw_collate_defaults(void) {
  SW_DEFAULTS_(sw_collate_options);
  return options;
}

static inline sw_reduce_options sw_reduce_defaults(void) {
  SW_DEFAULTS_(sw_reduce_options);
  return options;
}

static inline sw_write_options sw_write_defaults(void) {
  SW_DEFAULTS_(sw_write_options);
  options.dialect = SW_DIALECT_DEFAULT;
  return options;
}

#undef SW_DEFAULTS_
#endif  // STRIDEWISE_DEFAULTS
