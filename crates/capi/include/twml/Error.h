// What twml's C++ interface throws. MIT OR Apache-2.0.
#ifndef STRIDEWISE_TWML_ERROR_H
#define STRIDEWISE_TWML_ERROR_H

#include "defines.h"

#ifdef __cplusplus
// Holds even where the header is included inside extern "C".
extern "C++" {
#include <cstdint>
#include <stdexcept>
#include <string>

namespace twml {

class Error : public std::runtime_error {
 public:
  Error(twml_err code, const std::string &message) : std::runtime_error(message), code_(code) {}
  twml_err err() const { return code_; }

 private:
  twml_err code_;
};

// For programs that decode Thrift themselves: a field that `function` does not know.
class ThriftInvalidField : public Error {
 public:
  ThriftInvalidField(int16_t field_id, const std::string &function)
      : Error(TWML_ERR_THRIFT, function + ": no Thrift field has id " + std::to_string(field_id)) {}
};

// Likewise, a type id that is wrong for the type called `type`.
class ThriftInvalidType : public Error {
 public:
  ThriftInvalidType(uint8_t type_id, const std::string &function, const std::string &type)
      : Error(TWML_ERR_THRIFT,
              function + ": Thrift type id " + std::to_string(type_id) + " is wrong for " + type) {}
};

}  // namespace twml
}  // extern "C++"
#endif  // __cplusplus
#endif  // STRIDEWISE_TWML_ERROR_H
