// libstridewise for C++17: handles that free themselves, and failures as exceptions.
// MIT OR Apache-2.0. stridewise.h documents each operation and says what threads may share.
//
// Classes move but do not copy. `get()` gives the C handle, for any function not wrapped here.
#ifndef STRIDEWISE_HPP
#define STRIDEWISE_HPP

#include <complex>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "stridewise.h"

namespace sw {

using Ints = std::vector<int64_t>;

class Error : public std::runtime_error {
 public:
  Error(sw_status status, const std::string &message, int64_t row = -1)
      : std::runtime_error(message), status_(status), row_(row) {}
  sw_status status() const { return status_; }
  // The row at fault, or -1.
  int64_t row() const { return row_; }

 private:
  sw_status status_;
  int64_t row_;
};

// Throws the thread's latest error unless `status` is SW_OK.
inline void check(sw_status status) {
  if (status != SW_OK) throw Error(status, sw_last_error(), sw_last_error_row());
}

// The dtype of a C++ type. Specialise it for your own float16, bfloat16 and fp8 types.
template <typename T>
constexpr sw_dtype dtype_of() {
  if constexpr (std::is_same_v<T, bool>) return SW_BOOL;
  else if constexpr (std::is_same_v<T, float>) return SW_FLOAT32;
  else if constexpr (std::is_same_v<T, double>) return SW_FLOAT64;
  else if constexpr (std::is_same_v<T, std::complex<float>>) return SW_COMPLEX64;
  else if constexpr (std::is_same_v<T, std::complex<double>>) return SW_COMPLEX128;
  else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "this type is no tensor element");
    return (std::is_signed_v<T> ? SW_INT8 : SW_UINT8) + (sizeof(T) == 8 ? 3 : int{sizeof(T)} / 2);
  }
}

namespace detail {

// What a C function writes to its last argument.
template <typename T, typename Function, typename... Arguments>
T ask(Function function, Arguments... arguments) {
  T out{};
  check(function(arguments..., &out));
  return out;
}

template <typename T, void (*Free)(T *)>
class Handle {
 public:
  using Raw = T *;
  // Takes over a C handle.
  explicit Handle(T *handle) : handle_(handle) {}
  T *get() const { return handle_.get(); }
  // Gives the C handle up, for the caller to free.
  T *release() { return handle_.release(); }

 private:
  struct Deleter {
    void operator()(T *handle) const { Free(handle); }
  };
  std::unique_ptr<T, Deleter> handle_;
};

// The new handle that a C function writes to its last argument.
template <typename Class, typename Function, typename... Arguments>
Class make(Function function, Arguments... arguments) {
  return Class(ask<typename Class::Raw>(function, arguments...));
}

}  // namespace detail

inline std::string dtype_name(sw_dtype dtype) {
  return detail::ask<const char *>(sw_dtype_name, dtype);
}

// Row-major memory as a view. It points to `shape` too, which must outlive it.
template <typename T>
sw_view view(const T *data, const Ints &shape) {
  return {data, dtype_of<T>(), shape.size(), shape.data(), nullptr};
}
template <typename T>
sw_view view(const T *data, Ints &&shape) = delete;

class Workspace : public detail::Handle<sw_workspace, sw_workspace_free> {
 public:
  explicit Workspace(size_t nbytes = 0) : Handle(detail::ask<Raw>(sw_workspace_create, nbytes)) {}
  size_t capacity() const { return detail::ask<size_t>(sw_workspace_capacity, get()); }
  size_t spilled() const { return detail::ask<size_t>(sw_workspace_spilled, get()); }
};

// One cycle of a workspace, which must outlive it.
class Cycle {
 public:
  explicit Cycle(const Workspace &workspace) : workspace_(workspace.get()) {
    check(sw_workspace_begin(workspace_));
  }
  Cycle(const Cycle &) = delete;
  Cycle &operator=(const Cycle &) = delete;
  ~Cycle() { sw_workspace_end(workspace_); }

 private:
  const sw_workspace *workspace_;
};

class Tensor : public detail::Handle<sw_tensor, sw_tensor_free> {
 public:
  using Handle::Handle;

  // Zeros.
  Tensor(sw_dtype dtype, const Ints &shape, const Workspace *workspace = nullptr)
      : Handle(detail::ask<Raw>(sw_tensor_zeros, dtype, shape.data(), shape.size(),
                                workspace ? workspace->get() : nullptr)) {}

  // Borrows `data`, writably unless T is const. No strides mean row-major.
  template <typename T>
  static Tensor borrow(T *data, const Ints &shape, const Ints &strides = {}) {
    sw_view memory = view<std::remove_const_t<T>>(data, shape);
    if (!strides.empty()) {
      if (strides.size() != shape.size()) throw Error(SW_ERROR_VALUE, "one stride per axis is needed");
      memory.strides = strides.data();
    }
    return detail::make<Tensor>(sw_tensor_borrow, &memory, !std::is_const_v<T>, nullptr, nullptr);
  }

  static Tensor from_twml(const twml_tensor__ *handle) {
    return detail::make<Tensor>(sw_tensor_from_twml, handle);
  }
  static Tensor from_dlpack(DLManagedTensorVersioned *managed) {
    return detail::make<Tensor>(sw_tensor_from_dlpack, managed);
  }
  DLManagedTensorVersioned *to_dlpack() const {
    return detail::ask<DLManagedTensorVersioned *>(sw_tensor_to_dlpack, get());
  }

  sw_layout layout() const { return detail::ask<sw_layout>(sw_tensor_layout, get()); }
  sw_dtype dtype() const { return detail::ask<sw_dtype>(sw_tensor_dtype, get()); }
  int64_t extent(int64_t axis) const { return detail::ask<int64_t>(sw_tensor_extent, get(), axis); }
  size_t size() const { return detail::ask<size_t>(sw_tensor_size, get()); }
  size_t nbytes() const { return detail::ask<size_t>(sw_tensor_nbytes, get()); }
  uint64_t hash() const { return detail::ask<uint64_t>(sw_tensor_hash, get()); }

  Ints shape() const {
    const sw_layout found = layout();
    return Ints(found.shape, found.shape + found.rank);
  }

  Ints strides() const {
    const sw_layout found = layout();
    return Ints(found.strides, found.strides + found.rank);
  }

  // The first element; the others follow by strides(). Throws unless the tensor holds aligned
  // values of T and, if neither T nor the tensor is const, is writable.
  template <typename T>
  const T *data() const {
    check_dtype<std::remove_const_t<T>>();
    const void *first = detail::ask<const void *>(sw_tensor_data, get());
    if (reinterpret_cast<uintptr_t>(first) % alignof(T) != 0) {
      throw Error(SW_ERROR_BUFFER, "the tensor's memory is not aligned for " + dtype_name(dtype()));
    }
    return static_cast<const T *>(first);
  }

  template <typename T>
  T *data() {
    if constexpr (!std::is_const_v<T>) detail::ask<void *>(sw_tensor_mutable_data, get());
    return const_cast<T *>(std::as_const(*this).template data<T>());
  }

  // A row-major copy of the elements, whatever the strides.
  template <typename T>
  std::vector<T> to_vector() const {
    check_dtype<T>();
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(size());
    check(sw_tensor_read(get(), values.data(), values.size() * sizeof values[0]));
    if constexpr (std::is_same_v<T, bool>) return {values.begin(), values.end()};
    else return values;
  }

  void set_dtype(sw_dtype dtype) { check(sw_tensor_set_dtype(get(), dtype)); }
  void set_shape(const Ints &shape) { check(sw_tensor_set_shape(get(), shape.data(), shape.size())); }

  Tensor share() const { return detail::make<Tensor>(sw_tensor_share, get()); }
  Tensor permute(const Ints &axes) const {
    return detail::make<Tensor>(sw_tensor_permute, get(), axes.data(), axes.size());
  }
  Tensor slice(int64_t axis, int64_t start, int64_t stop, int64_t step = 1) const {
    return detail::make<Tensor>(sw_tensor_slice, get(), axis, start, stop, step);
  }
  Tensor select(int64_t axis, int64_t index) const {
    return detail::make<Tensor>(sw_tensor_select, get(), axis, index);
  }
  Tensor take(const Ints &indices, int64_t axis = 0) const {
    return detail::make<Tensor>(sw_take, get(), axis, indices.data(), indices.size(), nullptr);
  }
  Tensor convert(const sw_convert_options &options = sw_convert_defaults()) const {
    return detail::make<Tensor>(sw_convert, get(), &options);
  }
  void convert_into(Tensor &out, const sw_convert_options &options = sw_convert_defaults()) const {
    check(sw_convert_into(get(), &options, out.get()));
  }
  Tensor reduce(sw_reduction reduction, const sw_reduce_options &options = sw_reduce_defaults()) const {
    return detail::make<Tensor>(sw_reduce, get(), reduction, &options);
  }

 private:
  template <typename T>
  void check_dtype() const {
    if (dtype() == dtype_of<T>()) return;
    throw Error(SW_ERROR_TYPE,
                "the tensor holds " + dtype_name(dtype()) + ", not " + dtype_name(dtype_of<T>()));
  }
};

class ShapeInfo : public detail::Handle<sw_shape_info, sw_shape_info_free> {
 public:
  using Handle::Handle;
  ShapeInfo(sw_dtype dtype, const Ints &shape, sw_order order = 'c')
      : Handle(detail::ask<Raw>(sw_shape_info_dense, dtype, shape.data(), shape.size(), order)) {}
  explicit ShapeInfo(const sw_layout &layout, sw_order order = 'c')
      : Handle(detail::ask<Raw>(sw_shape_info_from_layout, &layout, order)) {}
  static ShapeInfo from_words(const Ints &words) {
    return detail::make<ShapeInfo>(sw_shape_info_from_words, words.data(), words.size());
  }

  Ints words() const {
    return detail::make<Tensor>(sw_shape_info_words, get(), nullptr).to_vector<int64_t>();
  }
  sw_layout layout() const { return detail::ask<sw_layout>(sw_shape_info_layout, get()); }
  sw_shape_flags flags() const { return detail::ask<sw_shape_flags>(sw_shape_info_flags, get()); }
};

// Sub-tensors that span some axes. Ordered, so that it can key a std::map.
class Along : public detail::Handle<sw_along, sw_along_free> {
 public:
  using Handle::Handle;
  Along(const Tensor &tensor, const Ints &axes, bool keepdims = false)
      : Handle(detail::ask<Raw>(sw_tensor_along, tensor.get(), axes.data(), axes.size(), keepdims)) {}
  Along(const sw_layout &layout, const Ints &axes, bool keepdims = false)
      : Handle(detail::ask<Raw>(sw_layout_along, &layout, axes.data(), axes.size(), keepdims)) {}

  size_t size() const { return detail::ask<size_t>(sw_along_length, get()); }
  sw_layout layout() const { return detail::ask<sw_layout>(sw_along_layout, get()); }
  uint64_t hash() const { return detail::ask<uint64_t>(sw_along_hash, get()); }
  Tensor operator[](size_t index) const { return detail::make<Tensor>(sw_along_get, get(), index); }
  bool operator==(const Along &other) const { return compare(other) == 0; }
  bool operator<(const Along &other) const { return compare(other) < 0; }

  // What it was made from: the whole tensor's layout, the ascending axes, and keepdims.
  sw_layout whole_layout() const { return detail::ask<sw_layout>(sw_along_whole_layout, get()); }
  bool keepdims() const { return detail::ask<bool>(sw_along_keepdims, get()); }
  Ints axes() const {
    Ints all(detail::ask<size_t>(sw_along_axis_count, get()));
    check(sw_along_axes(get(), all.data(), all.size()));
    return all;
  }

  Ints offsets() const {
    Ints all(size());
    check(sw_along_offsets(get(), all.data(), all.size()));
    return all;
  }

 private:
  int32_t compare(const Along &other) const {
    return detail::ask<int32_t>(sw_along_compare, get(), other.get());
  }
};

class Column : public detail::Handle<sw_column, sw_column_free> {
 public:
  using Handle::Handle;
  static Column from_arrow(const ArrowSchema &schema, ArrowArray &array) {
    return detail::make<Column>(sw_column_import, &schema, &array);
  }
  static Column from_arrow(ArrowArrayStream &stream) {
    return detail::make<Column>(sw_column_import_stream, &stream);
  }
  void to_arrow(ArrowSchema &schema, ArrowArray &array, sw_dialect dialect = SW_DIALECT_ARROW) const {
    check(sw_column_export(get(), dialect, &schema, &array));
  }
  void to_arrow(ArrowArrayStream &stream, sw_dialect dialect = SW_DIALECT_ARROW) const {
    check(sw_column_export_stream(get(), dialect, &stream));
  }

  size_t size() const { return detail::ask<size_t>(sw_column_length, get()); }
  sw_dtype dtype() const { return detail::ask<sw_dtype>(sw_column_dtype, get()); }

  // Nothing for a null row.
  std::optional<Tensor> operator[](size_t row) const {
    Tensor tensor = detail::make<Tensor>(sw_column_get, get(), row);
    return tensor.get() ? std::optional(std::move(tensor)) : std::nullopt;
  }
};

class ColumnBuilder : public detail::Handle<sw_builder, sw_builder_free> {
 public:
  explicit ColumnBuilder(sw_dtype dtype, const Workspace *workspace = nullptr)
      : Handle(detail::ask<Raw>(sw_builder_create, dtype, workspace ? workspace->get() : nullptr)) {}
  void append(const sw_view &row) { check(sw_builder_append(get(), &row)); }
  template <typename T>
  void append(const T *data, const Ints &shape) { append(view(data, shape)); }
  void append_null() { append(sw_view{}); }
  Column finish() { return detail::make<Column>(sw_builder_finish, get()); }
};

class Table : public detail::Handle<sw_table, sw_table_free> {
 public:
  using Handle::Handle;
  static Table read(const std::string &path) { return detail::make<Table>(sw_table_read, path.c_str()); }
  void write(const std::string &path, const sw_write_options &options = sw_write_defaults()) const {
    check(sw_table_write(get(), path.c_str(), &options));
  }
  size_t size() const { return detail::ask<size_t>(sw_table_length, get()); }
  Column operator[](const std::string &name) const {
    return detail::make<Column>(sw_table_column, get(), name.c_str());
  }
};

class Bundle : public detail::Handle<sw_bundle, sw_bundle_free> {
 public:
  using Handle::Handle;
  static Bundle load(const std::string &path) {
    return detail::make<Bundle>(sw_bundle_load, path.c_str());
  }
  Tensor operator[](const std::string &name) const {
    return detail::make<Tensor>(sw_bundle_get, get(), name.c_str());
  }
};

class Batch : public detail::Handle<sw_batch, sw_batch_free> {
 public:
  using Handle::Handle;
  Tensor values() const { return detail::make<Tensor>(sw_batch_values, get()); }
  Tensor shapes() const { return detail::make<Tensor>(sw_batch_shapes, get()); }
  Tensor lengths() const { return detail::make<Tensor>(sw_batch_lengths, get()); }
  Tensor mask(const Ints &axes = {0}, sw_dtype dtype = SW_BOOL) const {
    return detail::make<Tensor>(sw_batch_mask, get(), axes.data(), axes.size(), dtype);
  }
  Tensor offsets() const { return detail::make<Tensor>(sw_batch_offsets, get()); }
  Tensor positions() const { return detail::make<Tensor>(sw_batch_positions, get()); }
  size_t max_length() const { return detail::ask<size_t>(sw_batch_max_length, get()); }
};

// The rows of a call: views, a column, or a column's rows at indices. It points to its arguments.
struct Rows : sw_rows {
  Rows(const std::vector<sw_view> &list) : sw_rows{list.data(), list.size(), nullptr, nullptr} {}
  Rows(const Column &whole) : sw_rows{nullptr, 0, whole.get(), nullptr} {}
  Rows(const Column &source, const Ints &chosen)
      : sw_rows{nullptr, chosen.size(), source.get(), chosen.empty() ? &none : chosen.data()} {}

 private:
  // NULL indices would mean every row.
  static constexpr int64_t none = 0;
};

inline Batch collate(const Rows &rows, const sw_collate_options &options = sw_collate_defaults()) {
  return detail::make<Batch>(sw_collate, &rows, &options);
}

inline Batch collate_into(const Rows &rows, void *buffer, size_t capacity,
                          const sw_collate_options &options = sw_collate_defaults()) {
  return detail::make<Batch>(sw_collate_into, &rows, &options, buffer, capacity);
}

inline Batch pack(const Rows &rows, const sw_collate_options &options = sw_collate_defaults()) {
  return detail::make<Batch>(sw_pack, &rows, &options);
}

inline Batch pack_into(const Rows &rows, void *buffer, size_t capacity,
                       const sw_collate_options &options = sw_collate_defaults()) {
  return detail::make<Batch>(sw_pack_into, &rows, &options, buffer, capacity);
}

}  // namespace sw
#endif  // STRIDEWISE_HPP
