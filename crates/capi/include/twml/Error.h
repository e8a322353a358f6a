// What twml's C++ interface throws. MIT OR Apache-2.0.
#ifndef STRIDEWISE_TWML_ERROR_H
#define STRIDEWISE_TWML_ERROR_H

#include "defines.h"

#ifdef __cplusplus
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

}  // namespace twml
#endif  // __cplusplus
#endif  // STRIDEWISE_TWML_ERROR_H
