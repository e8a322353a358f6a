// twml's codes and type values, as libstridewise offers them. C99; MIT OR Apache-2.0.
#ifndef STRIDEWISE_TWML_DEFINES_H
#define STRIDEWISE_TWML_DEFINES_H

#include <stdbool.h>

#ifndef TWMLAPI
#define TWMLAPI
#endif

// Where twml's sparse indices count from. A program may define it first; tensors do not use it.
#ifndef TWML_INDEX_BASE
#define TWML_INDEX_BASE 0
#endif

typedef enum {
  TWML_TYPE_FLOAT32 = 1,
  TWML_TYPE_FLOAT64 = 2,
  TWML_TYPE_INT32 = 3,
  TWML_TYPE_INT64 = 4,
  TWML_TYPE_INT8 = 5,
  TWML_TYPE_UINT8 = 6,
  TWML_TYPE_BOOL = 7,
  TWML_TYPE_STRING = 8,  // an array of std::string, which a handle only carries
  TWML_TYPE_FLOAT = TWML_TYPE_FLOAT32,
  TWML_TYPE_DOUBLE = TWML_TYPE_FLOAT64,
  TWML_TYPE_UNKNOWN = -1
} twml_type;

typedef enum {
  TWML_ERR_NONE = 1000,  // success is not 0
  TWML_ERR_SIZE = 1001,  // a rank, an axis or an element count out of range
  TWML_ERR_TYPE = 1002,  // an unknown or a wrong type
  TWML_ERR_THRIFT = 1100,
  TWML_ERR_IO = 1200,
  TWML_ERR_UNKNOWN = 1999  // anything else, such as a NULL argument
} twml_err;

#endif  // STRIDEWISE_TWML_DEFINES_H
