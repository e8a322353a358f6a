// Every name of twml's C++ headers, with the type that it has there. C++11.

// Each header stands alone, and a program may choose the index base before any.
#define TWML_INDEX_BASE 1
#include <twml/Type.h>
static_assert(int(twml::Type<std::string>::type) == 8 && int(twml::Type<uint8_t>::type) == 6, "");
static_assert(TWML_INDEX_BASE == 1, "");

#include <twml/Error.h>
#include <twml/Tensor.h>

#include "check.h"

template <typename Work>
int code_of(Work work) {
  try {
    work();
  } catch (const twml::Error &error) {
    return error.err();
  }
  return 0;
}

static bool says(const twml::Error &error, const char *words) { return strstr(error.what(), words); }

static void thrift_errors_name_their_cause() {
  const twml::ThriftInvalidField field(-7, "decode");
  CHECK(field.err() == 1100 && says(field, "-7") && says(field, "decode"));
  const twml::ThriftInvalidType type(65, "decode", "list");
  CHECK(type.err() == 1100 && says(type, "65") && says(type, "decode") && says(type, "list"));
}

static void types_have_names_and_sizes() {
  const twml_type outside = static_cast<twml_type>(9);
  CHECK(twml::getTypeName(TWML_TYPE_UNKNOWN) == "Unknown type");
  CHECK(twml::getTypeName(TWML_TYPE_STRING) == "string" && twml::getSizeOf(TWML_TYPE_BOOL) == 1);
  for (twml_type type : {outside, static_cast<twml_type>(0), static_cast<twml_type>(-2)}) {
    CHECK(code_of([&] { twml::getTypeName(type); }) == 1002);
  }
  for (twml_type type : {outside, TWML_TYPE_STRING, TWML_TYPE_UNKNOWN}) {
    CHECK(code_of([&] { twml::getSizeOf(type); }) == 1100);
  }
}

static void functions_go_into_pointers_of_twmls_types() {
  using Create = twml_err (*)(twml_tensor *, void *, int, uint64_t *, uint64_t *, twml_type);
  static_assert(std::is_same<decltype(&twml_tensor_create), Create>::value, "");
  const Create create = twml_tensor_create;
  float value = 0;
  uint64_t one = 1;
  const uint64_t fixed = 1;
  twml_tensor handles[3];
  CHECK(create(&handles[0], &value, 1, &one, &one, TWML_TYPE_FLOAT) == 1000);
  CHECK(::twml_tensor_create(&handles[1], &value, 1, &fixed, &fixed, TWML_TYPE_FLOAT) == 1000);
  CHECK(twml_tensor_create(&handles[2], &value, 0, NULL, nullptr, TWML_TYPE_FLOAT) == 1000);

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-qualifiers"
  twml_tensor (twml::Tensor::*plain)() = &twml::Tensor::getHandle;
  const twml_tensor (twml::Tensor::*constant)() const = &twml::Tensor::getHandle;
#pragma GCC diagnostic pop
  for (twml_tensor handle : handles) {
    CHECK((twml::getTensor(handle)->*plain)() == handle);
    CHECK((twml::getConstTensor(handle)->*constant)() == handle);
    twml_tensor_delete(handle);
  }
}

int main() {
  thrift_errors_name_their_cause();
  types_have_names_and_sizes();
  functions_go_into_pointers_of_twmls_types();
}
