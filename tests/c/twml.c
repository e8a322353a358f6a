// twml's C functions. The values are written out, since programs were compiled against them.
#include <twml/Tensor.h>

#include <stridewise.h>

#include "check.h"

#if !defined TWML_INDEX_BASE || TWML_INDEX_BASE != 0
#error "indices count from 0 by default"
#endif

int main(void) {
  float values[] = {0, 1, 2, 3, 4, 5};
  uint64_t dims[] = {2, 3}, strides[] = {3, (uint64_t)-1}, wide[] = {65536, 65536}, none[] = {0, 0};
  uint64_t endless[] = {UINT64_MAX, 2}, number = 7;
  twml_tensor tensor = NULL;
  twml_type type;
  void *data;
  int rank;
  sw_tensor *ours;

  CHECK(twml_tensor_create(NULL, values, 2, dims, strides, TWML_TYPE_FLOAT) == 1999);
  CHECK(twml_tensor_create(&tensor, NULL, 2, dims, strides, TWML_TYPE_FLOAT) == 1999);
  CHECK(twml_tensor_create(&tensor, values, 2, dims, NULL, TWML_TYPE_FLOAT) == 1999);
  CHECK(twml_tensor_create(&tensor, values, -1, dims, strides, TWML_TYPE_FLOAT) == 1001);
  CHECK(twml_tensor_create(&tensor, values, 2, endless, none, TWML_TYPE_FLOAT) == 1001);
  CHECK(twml_tensor_create(&tensor, values, 2, dims, strides, TWML_TYPE_UNKNOWN) == 1002);
  CHECK(!tensor && twml_tensor_delete(NULL) == 1000);

  CHECK(twml_tensor_create(&tensor, values + 2, 2, dims, strides, TWML_TYPE_FLOAT) == 1000);
  dims[0] = 9;
  CHECK(twml_tensor_get_dim(&number, tensor, 2) == 1001 && number == 7);
  CHECK(twml_tensor_get_stride(&number, tensor, -1) == 1001 && number == 7);
  CHECK(twml_tensor_get_dim(&number, tensor, 0) == 1000 && number == 2);
  CHECK(twml_tensor_get_stride(&number, tensor, 1) == 1000 && number == UINT64_MAX);
  CHECK(twml_tensor_get_type(&type, tensor) == 1000 && type == 1);
  CHECK(twml_tensor_get_data(&data, tensor) == 1000 && data == values + 2);
  CHECK(twml_tensor_get_num_dims(&rank, tensor) == 1000 && rank == 2);
  OK(sw_tensor_from_twml(tensor, &ours));
  CHECK(twml_tensor_delete(tensor) == 1000);
  HOLDS(ours, float, 2, 1, 0, 5, 4, 3);

  CHECK(twml_tensor_create(&tensor, values, 2, wide, none, TWML_TYPE_BOOL) == 1000);
  CHECK(twml_tensor_get_num_elements(&number, tensor) == 1000 && number == UINT64_C(1) << 32);
  twml_tensor_delete(tensor);

  CHECK(twml_tensor_create(&tensor, values, 0, NULL, NULL, TWML_TYPE_STRING) == 1000);
  CHECK(twml_tensor_get_num_elements(&number, tensor) == 1000 && number == 1);
  FAILS(sw_tensor_from_twml(tensor, &ours), SW_ERROR_TYPE, "strings");
  twml_tensor_delete(tensor);
  return 0;
}
