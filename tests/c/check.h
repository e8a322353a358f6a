// Assertions for the C and C++ tests.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                     \
  do {                                                                                       \
    if (!(condition)) {                                                                      \
      fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, sw_last_error()); \
      exit(1);                                                                               \
    }                                                                                        \
  } while (0)

#define OK(call) CHECK((call) == SW_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(sw_last_error(), words))

// A C99 array and its length, as two arguments.
#define INTS(...) (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

// Checks a tensor's row-major values, and frees it.
#define HOLDS(tensor, type, ...)                                     \
  do {                                                               \
    const type expected[] = {__VA_ARGS__};                           \
    type found[sizeof expected / sizeof *expected];                  \
    size_t nbytes;                                                   \
    OK(sw_tensor_nbytes(tensor, &nbytes));                           \
    OK(sw_tensor_read(tensor, found, sizeof found));                 \
    CHECK(nbytes == sizeof found && !memcmp(found, expected, nbytes)); \
    sw_tensor_free(tensor);                                          \
  } while (0)
