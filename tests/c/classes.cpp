// The classes of stridewise.hpp and of twml/Tensor.h. It reads the files that columns.c left.
#include <twml/Tensor.h>

#include <map>
#include <stridewise.hpp>

#include "check.h"

template <typename Work>
int code_of(Work work) {
  try {
    work();
  } catch (const sw::Error &error) {
    return error.status();
  } catch (const twml::Error &error) {
    return error.err();
  }
  return 0;
}

static_assert(sw::dtype_of<int8_t>() == SW_INT8 && sw::dtype_of<uint16_t>() == SW_UINT16);
static_assert(sw::dtype_of<uint32_t>() == SW_UINT32 && sw::dtype_of<long long>() == SW_INT64);

static void data_is_typed() {
  const float values[] = {0, 1, 2, 3, 4, 5};
  sw::Tensor tensor = sw::Tensor::borrow(values, {3, 2}, {1, 3});
  CHECK(tensor.data<const float>() == values && tensor.strides() == sw::Ints({1, 3}));
  CHECK(code_of([&] { tensor.data<float>(); }) == SW_ERROR_BUFFER);
  CHECK(code_of([&] { tensor.data<const int32_t>(); }) == SW_ERROR_TYPE);
  CHECK(sw::Tensor::from_dlpack(tensor.to_dlpack()).data<const float>() == values);
  tensor.set_dtype(SW_BOOL);
  tensor.set_shape({-1});
  CHECK(tensor.slice(0, 0, 2).to_vector<bool>() == std::vector<bool>({false, true}));
  const sw::Tensor moved = std::move(tensor);
  CHECK(moved.shape() == sw::Ints({6}) && code_of([&] { tensor.size(); }) == SW_ERROR_VALUE);
}

static void sub_tensors_key_a_map() {
  const sw::ShapeInfo info(SW_FLOAT32, {2, 3}, 'f');
  CHECK(sw::ShapeInfo::from_words(info.words()).flags().order == 'f');
  std::map<sw::Along, int> uses;
  for (int64_t axis : {1, -1, 0}) uses[sw::Along(info.layout(), {axis})]++;
  CHECK(uses.size() == 2 && uses.rbegin()->second == 2);
  CHECK(uses.begin()->first.offsets() == sw::Ints({0, 2, 4}));
}

static void sub_tensors_tell_what_they_were_made_from() {
  const sw::Tensor tensor = sw::Tensor(SW_INT16, {2, 3, 4}).permute({2, 0, 1});
  const sw::Along kept(tensor, {-1, 0, 2}, true), scalars(tensor.layout(), {});
  CHECK(kept.axes() == sw::Ints({0, 2}) && kept.keepdims());
  CHECK(scalars.axes().empty() && !scalars.keepdims());
  const sw_layout whole = kept.whole_layout();
  CHECK(whole.dtype == SW_INT16 && whole.rank == 3 && whole.shape[1] == 2 && whole.strides[1] == 12);
  int64_t axis = -1;
  FAILS(sw_along_axes(kept.get(), &axis, 1), SW_ERROR_BUFFER, "2 entries");
  CHECK(axis == -1);
}

static void columns_are_built_and_batched() {
  const int values[] = {1, 2, 3};
  sw::ColumnBuilder builder(SW_INT32);
  builder.append(values, {3});
  builder.append_null();
  builder.append(values, {1});
  ArrowArrayStream stream;
  builder.finish().to_arrow(stream, SW_DIALECT_RAY);
  const sw::Column column = sw::Column::from_arrow(stream);
  CHECK(column.size() == 3 && !column[1] && column[2]->size() == 1);
  const sw::Batch batch = sw::collate({column, {2, 0}});
  CHECK(batch.values().to_vector<int>() == std::vector<int>({1, 0, 0, 1, 2, 3}));
  CHECK(batch.mask().shape() == sw::Ints({2, 3}) && sw::pack({column, {}}).values().size() == 0);
  int64_t row = -1;
  try {
    sw::pack(column);
  } catch (const sw::Error &error) {
    row = error.row();
  }
  CHECK(row == 1);
}

static void files_are_read() {
  CHECK(sw::Table::read("table.parquet")["x"][0]->shape() == sw::Ints({2, 2}));
  CHECK(sw::Bundle::load("bundle.npz")["ids"].to_vector<int64_t>() == sw::Ints({1, 2, 3, 4}));
}

static void twmls_class_and_handle_are_one() {
  double values[] = {0, 1, 2, 3, 4, 5};
  const std::vector<uint64_t> dims = {2, 3}, strides = {3, 1};
  twml::Tensor tensor(values, dims, strides, TWML_TYPE_DOUBLE);
  CHECK(tensor.getData<double>() == values && tensor.getData<void>() == values);
  CHECK(tensor.getDims() == dims && tensor.getStride(0) == 3 && tensor.getNumElements() == 6);
  CHECK(code_of([&] { tensor.getData<float>(); }) == TWML_ERR_TYPE);
  CHECK(code_of([&] { tensor.getDim(2); }) == TWML_ERR_SIZE);
  CHECK(code_of([&] { twml::Tensor(values, dims, {1}, TWML_TYPE_DOUBLE); }) == TWML_ERR_SIZE);
  CHECK(twml::getTypeName(tensor.getType()) == "float64" && twml::getSizeOf(TWML_TYPE_INT32) == 4);
  CHECK(sw::Tensor::from_twml(tensor.getHandle()).select(0, 1).data<double>() == values + 3);

  std::string text[] = {"a", "b"};
  twml_tensor handle;
  CHECK(twml_tensor_create(&handle, text, 1, &dims[0], &strides[1], TWML_TYPE_STRING) == 1000);
  CHECK(twml::getConstTensor(handle)->getData<std::string>()[1] == "b");
  CHECK(twml::getTensor(handle)->getDims().size() == 1 && twml::getTensor(handle)->getHandle() == handle);
  tensor = *twml::getTensor(handle);
  twml_tensor_delete(handle);
  CHECK(tensor.getDims() == std::vector<uint64_t>{2});
}

int main() {
  data_is_typed();
  sub_tensors_key_a_map();
  sub_tensors_tell_what_they_were_made_from();
  columns_are_built_and_batched();
  files_are_read();
  twmls_class_and_handle_are_one();
}
