// The twml_type of a C++ type. C++11, and empty in C; MIT OR Apache-2.0.
#ifndef STRIDEWISE_TWML_TYPE_H
#define STRIDEWISE_TWML_TYPE_H

#include "defines.h"

#ifdef __cplusplus
// Holds even where the header is included inside extern "C".
extern "C++" {
#include <cstddef>
#include <cstdint>
#include <string>

namespace twml {

template <typename T>
struct Type {
  enum { type = TWML_TYPE_UNKNOWN };
};
template <typename T> struct Type<const T> : Type<T> {};
template <> struct Type<float> { enum { type = TWML_TYPE_FLOAT32 }; };
template <> struct Type<double> { enum { type = TWML_TYPE_FLOAT64 }; };
template <> struct Type<int32_t> { enum { type = TWML_TYPE_INT32 }; };
template <> struct Type<int64_t> { enum { type = TWML_TYPE_INT64 }; };
template <> struct Type<int8_t> { enum { type = TWML_TYPE_INT8 }; };
template <> struct Type<uint8_t> { enum { type = TWML_TYPE_UINT8 }; };
template <> struct Type<bool> { enum { type = TWML_TYPE_BOOL }; };
template <> struct Type<std::string> { enum { type = TWML_TYPE_STRING }; };

}  // namespace twml
}  // extern "C++"
#endif  // __cplusplus
#endif  // STRIDEWISE_TWML_TYPE_H
