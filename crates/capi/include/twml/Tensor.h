// twml's borrowed tensor, as libstridewise offers it. C99 or C++11; MIT OR Apache-2.0.
//
// Each function gives TWML_ERR_NONE on success, and only then writes its output; sw_last_error has
// the message of a failure. A handle never changes, so threads may share it.
#ifndef STRIDEWISE_TWML_TENSOR_H
#define STRIDEWISE_TWML_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include "defines.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct twml_tensor__ *twml_tensor;

// Borrows `data`, and copies `ndims` dims and strides, at most 32. Strides count elements; a
// negative one is wrapped. Rank 0 needs no dims or strides, and an empty tensor no data.
#ifndef __cplusplus
twml_err twml_tensor_create(twml_tensor *tensor, void *data, int ndims, const uint64_t *dims,
                            const uint64_t *strides, twml_type type);
#endif
#ifdef __cplusplus
// C++ sees twml's own type of the function, so that it fits a program's function pointers. It only
// reads the arrays, and the macro lets calls pass const ones.
twml_err twml_tensor_create(twml_tensor *tensor, void *data, int ndims, uint64_t *dims,
                            uint64_t *strides, twml_type type);

inline twml_err twml_tensor_create_const_(twml_tensor *tensor, void *data, int ndims,
                                          const uint64_t *dims, const uint64_t *strides,
                                          twml_type type) {
  return twml_tensor_create(tensor, data, ndims, const_cast<uint64_t *>(dims),
                            const_cast<uint64_t *>(strides), type);
}
#define twml_tensor_create(...) twml_tensor_create_const_(__VA_ARGS__)
#endif

// Never frees the data. NULL is harmless.
twml_err twml_tensor_delete(const twml_tensor tensor);

twml_err twml_tensor_get_type(twml_type *type, const twml_tensor tensor);
twml_err twml_tensor_get_data(void **data, const twml_tensor tensor);
twml_err twml_tensor_get_num_dims(int *ndims, const twml_tensor tensor);
twml_err twml_tensor_get_num_elements(uint64_t *count, const twml_tensor tensor);

// An axis that is negative or past the rank gives TWML_ERR_SIZE.
twml_err twml_tensor_get_dim(uint64_t *dim, const twml_tensor tensor, int axis);
twml_err twml_tensor_get_stride(uint64_t *stride, const twml_tensor tensor, int axis);

const char *sw_last_error(void);

#ifdef __cplusplus
}  // extern "C"

// Holds even where the header is included inside extern "C".
extern "C++" {
#include <atomic>
#include <string>
#include <type_traits>
#include <vector>

#include "Error.h"
#include "Type.h"

namespace twml {

inline std::string getTypeName(twml_type type) {
  static const char *const names[] = {"float32", "float64", "int32", "int64",
                                      "int8",    "uint8",   "bool",  "string"};
  if (type == TWML_TYPE_UNKNOWN) return "Unknown type";
  if (type < TWML_TYPE_FLOAT32 || type > TWML_TYPE_STRING) {
    throw Error(TWML_ERR_TYPE, std::to_string(type) + " is no twml_type");
  }
  return names[type - 1];
}

// The bytes of one element. Strings have no such size, for which twml's code is TWML_ERR_THRIFT.
inline uint64_t getSizeOf(twml_type type) {
  static const uint64_t sizes[] = {4, 8, 4, 8, 1, 1, 1};
  if (type < TWML_TYPE_FLOAT32 || type > TWML_TYPE_BOOL) {
    throw Error(TWML_ERR_THRIFT, "elements of twml_type " + std::to_string(type) + " have no size");
  }
  return sizes[type - 1];
}

// A handle points to one of these, whichever language made it. Failures throw twml::Error.
class Tensor {
 public:
  Tensor() {}

  Tensor(void *data, int ndims, const uint64_t *dims, const uint64_t *strides, twml_type type) {
    twml_tensor checked = nullptr;
    check(twml_tensor_create(&checked, data, ndims, dims, strides, type));
    fields_ = reinterpret_cast<Tensor *>(checked)->fields_;
    twml_tensor_delete(checked);
  }

  Tensor(void *data, const std::vector<uint64_t> &dims, const std::vector<uint64_t> &strides,
         twml_type type)
      : Tensor(data, rankOf(dims, strides), dims.data(), strides.data(), type) {}

  Tensor(const Tensor &other) : fields_(other.fields_) {}

  Tensor &operator=(const Tensor &other) {
    fields_ = other.fields_;
    if (Dims *dims = dims_) dims->assign(fields_.dims, fields_.dims + fields_.rank);
    return *this;
  }

  ~Tensor() { freeDims(dims_); }

  twml_type getType() const { return fields_.type; }
  int getNumDims() const { return fields_.rank; }
  uint64_t getNumElements() const { return fields_.elements; }

  twml_tensor getHandle() { return reinterpret_cast<twml_tensor>(this); }
// The const on the result does nothing, but is part of the member's type in twml.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-qualifiers"
  const twml_tensor getHandle() const { return const_cast<Tensor *>(this)->getHandle(); }
#pragma GCC diagnostic pop

  uint64_t getDim(int axis) const {
    uint64_t dim = 0;
    check(twml_tensor_get_dim(&dim, getHandle(), axis));
    return dim;
  }

  uint64_t getStride(int axis) const {
    uint64_t stride = 0;
    check(twml_tensor_get_stride(&stride, getHandle(), axis));
    return stride;
  }

  // The library cannot make a vector, so the first call does.
  const std::vector<uint64_t> &getDims() const {
    Dims *known = dims_;
    if (known) return *known;
    Dims *made = new Dims(fields_.dims, fields_.dims + fields_.rank);
    if (dims_.compare_exchange_strong(known, made)) {
      free_dims_ = freeDims;
      return *made;
    }
    delete made;
    return *known;
  }

  // T must be the tensor's type, or void.
  template <typename T>
  T *getData() {
    checkType(Type<T>::type, std::is_void<T>::value);
    return static_cast<T *>(fields_.data);
  }

  template <typename T>
  const T *getData() const {
    return const_cast<Tensor *>(this)->getData<T>();
  }

 private:
  using Dims = std::vector<uint64_t>;

  static void check(twml_err code) {
    if (code != TWML_ERR_NONE) throw Error(code, sw_last_error());
  }

  static int rankOf(const Dims &dims, const Dims &strides) {
    if (dims.size() != strides.size()) {
      throw Error(TWML_ERR_SIZE, std::to_string(dims.size()) + " dims have " +
                                     std::to_string(strides.size()) + " strides");
    }
    return static_cast<int>(dims.size());
  }

  static void freeDims(void *dims) { delete static_cast<Dims *>(dims); }

  void checkType(int wanted, bool any) const {
    if (any || (wanted == fields_.type && wanted != TWML_TYPE_UNKNOWN)) return;
    throw Error(TWML_ERR_TYPE, "the tensor holds " + getTypeName(fields_.type) + ", not " +
                                   getTypeName(static_cast<twml_type>(wanted)));
  }

  // The library has the same members, in the same order.
  struct Fields {
    void *data = nullptr;
    twml_type type = TWML_TYPE_UNKNOWN;
    int rank = 0;
    uint64_t elements = 0;
    uint64_t dims[32] = {};
    uint64_t strides[32] = {};
  } fields_;
  mutable std::atomic<Dims *> dims_{nullptr};
  mutable void (*free_dims_)(void *) = nullptr;
};

inline Tensor *getTensor(twml_tensor handle) { return reinterpret_cast<Tensor *>(handle); }
inline const Tensor *getConstTensor(twml_tensor handle) { return getTensor(handle); }

}  // namespace twml
}  // extern "C++"
#endif  // __cplusplus
#endif  // STRIDEWISE_TWML_TENSOR_H
