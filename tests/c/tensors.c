// Tensors, shape info, sub-tensors, workspaces, convert and reductions.
#include <stridewise.h>

#include "check.h"

static const int32_t counting[] = {0, 1, 2, 3, 4, 5};

static sw_tensor *matrix(void) {
  sw_tensor *tensor;
  const sw_view view = {counting, SW_INT32, 2, (const int64_t[]){2, 3}, NULL};
  OK(sw_tensor_borrow(&view, false, NULL, NULL, &tensor));
  return tensor;
}

static void an_owning_tensor_changes_dtype_and_shape(void) {
  sw_tensor *tensor, *before;
  sw_dtype dtype;
  void *data;
  size_t size;
  int64_t extent;
  OK(sw_dtype_from_mindspore(43, &dtype));
  OK(sw_tensor_zeros(dtype, INTS(2, 2), NULL, &tensor));
  OK(sw_tensor_mutable_data(tensor, &data));
  ((float *)data)[1] = 300.7f;
  OK(sw_tensor_share(tensor, &before));
  FAILS(sw_tensor_set_dtype(tensor, SW_INT8), SW_ERROR_OVERFLOW, "int8");
  OK(sw_tensor_set_dtype(tensor, SW_INT16));
  FAILS(sw_tensor_set_shape(tensor, INTS(5)), SW_ERROR_VALUE, "5");
  OK(sw_tensor_set_shape(tensor, INTS(1, -1)));
  OK(sw_tensor_extent(tensor, -1, &extent));
  OK(sw_tensor_size(tensor, &size));
  OK(sw_tensor_dtype(tensor, &dtype));
  CHECK(extent == 4 && size == 4 && dtype == SW_INT16);
  HOLDS(tensor, int16_t, 0, 300, 0, 0);
  HOLDS(before, float, 0, 300.7f, 0, 0);
}

static uint64_t hash_of_zeros(sw_dtype dtype, const int64_t *shape, size_t rank) {
  sw_tensor *tensor;
  uint64_t hash;
  OK(sw_tensor_zeros(dtype, shape, rank, NULL, &tensor));
  OK(sw_tensor_hash(tensor, &hash));
  sw_tensor_free(tensor);
  return hash;
}

static void the_hash_sees_dtype_and_every_extent_but_no_values(void) {
  sw_tensor *tensor = matrix(), *copy;
  uint64_t hash;
  sw_digest a, b;
  OK(sw_tensor_hash(tensor, &hash));
  CHECK(hash == hash_of_zeros(SW_INT32, INTS(2, 3)));
  CHECK(hash != hash_of_zeros(SW_UINT32, INTS(2, 3)));
  CHECK(hash_of_zeros(SW_BOOL, INTS(1, 1, 1, 1, 2)) != hash_of_zeros(SW_BOOL, INTS(1, 1, 1, 1, 3)));
  OK(sw_convert(tensor, NULL, &copy));
  OK(sw_tensor_digest(tensor, &a));
  OK(sw_tensor_digest(copy, &b));
  CHECK(a.low == b.low && a.high == b.high);
  sw_tensor_free(copy);
  sw_tensor_free(tensor);
}

static void count_call(void *calls) { ++*(int *)calls; }

static void the_deleter_runs_once_after_the_last_view(void) {
  int calls = 0;
  sw_tensor *tensor, *shared;
  sw_tensor_list *list;
  struct DLManagedTensorVersioned *managed;
  struct DLManagedTensor *legacy;
  size_t length;
  int32_t values[] = {1, 2, 3};
  sw_view reversed = {values + 2, 99, 1, (const int64_t[]){3}, (const int64_t[]){-1}};
  FAILS(sw_tensor_borrow(&reversed, true, count_call, &calls, &tensor), SW_ERROR_TYPE, "99");
  reversed.dtype = SW_INT32;
  OK(sw_tensor_borrow(&reversed, true, count_call, &calls, &tensor));
  OK(sw_tensor_list_create(&list));
  OK(sw_tensor_list_append(list, tensor));
  sw_tensor_free(tensor);
  OK(sw_tensor_list_length(list, &length));
  FAILS(sw_tensor_list_get(list, length, &tensor), SW_ERROR_INDEX, "1 tensors");
  OK(sw_tensor_list_get(list, 0, &tensor));
  sw_tensor_list_free(list);
  OK(sw_tensor_to_dlpack(tensor, &managed));
  sw_tensor_free(tensor);
  OK(sw_tensor_from_dlpack(managed, &shared));
  OK(sw_tensor_to_dlpack_legacy(shared, &legacy));
  sw_tensor_free(shared);
  OK(sw_tensor_from_dlpack_legacy(legacy, &shared));
  CHECK(calls == 0);
  HOLDS(shared, int32_t, 3, 2, 1);
  CHECK(calls == 1);
}

static void views_follow_numpy(void) {
  sw_tensor *tensor = matrix(), *view, *row;
  OK(sw_tensor_permute(tensor, INTS(1, 0), &view));
  HOLDS(view, int32_t, 0, 3, 1, 4, 2, 5);
  OK(sw_tensor_slice(tensor, -1, INT64_MAX, INT64_MIN, -2, &view));
  HOLDS(view, int32_t, 2, 0, 5, 3);
  OK(sw_take(tensor, 1, INTS(-1, 0), NULL, &view));
  HOLDS(view, int32_t, 2, 0, 5, 3);
  OK(sw_tensor_select(tensor, 0, 1, &row));
  OK(sw_tensor_broadcast(row, INTS(2, 3), &view));
  HOLDS(view, int32_t, 3, 4, 5, 3, 4, 5);
  OK(sw_tensor_reinterpret(row, SW_INT16, &view));
  HOLDS(view, int16_t, 3, 0, 4, 0, 5, 0);
  sw_tensor_free(row);
  sw_tensor_free(tensor);
}

static void convert_and_reduce_take_their_options(void) {
  sw_tensor *tensor = matrix(), *result;
  sw_convert_options convert = sw_convert_defaults();
  convert.permute = (sw_ints){INTS(1, 0)};
  convert.scale = (sw_doubles){(const double[]){100}, 1};
  convert.mean = (sw_doubles){(const double[]){0, 100, 200}, 3};
  convert.stddev = (sw_doubles){(const double[]){2}, 1};
  OK(sw_convert(tensor, &convert, &result));
  HOLDS(result, float, 0, 150, 0, 150, 0, 150);
  convert.saturate = true;
  OK(sw_tensor_zeros(SW_INT8, INTS(3, 2), NULL, &result));
  OK(sw_convert_into(tensor, &convert, result));
  HOLDS(result, int8_t, 0, 127, 0, 127, 0, 127);

  OK(sw_reduce(tensor, SW_SUM, NULL, &result));
  HOLDS(result, int64_t, 15);
  sw_reduce_options reduce = sw_reduce_defaults();
  reduce.axes = (sw_ints){INTS(-1)};
  OK(sw_reduce(tensor, SW_MIN, &reduce, &result));
  HOLDS(result, int32_t, 0, 3);
  reduce.ddof = 1;
  OK(sw_reduce(tensor, SW_VAR, &reduce, &result));
  HOLDS(result, double, 1, 1);
  sw_tensor_free(tensor);
}

// Checks the packed words of shape info, and frees it.
#define PACKS(info, ...)                          \
  do {                                            \
    sw_tensor *words;                             \
    OK(sw_shape_info_words(info, NULL, &words));  \
    HOLDS(words, int64_t, __VA_ARGS__);           \
    sw_shape_info_free(info);                     \
  } while (0)

static void shape_info_has_libnd4js_words(void) {
  sw_shape_info *parent, *info, *copy;
  sw_layout layout;
  sw_shape_flags flags;
  OK(sw_shape_info_from_words(INTS(0, 8192, 1, 99), &info));
  PACKS(info, 0, 0, 1, 8192, 1, 99);
  OK(sw_shape_info_empty(SW_FLOAT32, NULL, 0, 'c', &info));
  OK(sw_shape_info_flags(info, &flags));
  CHECK(flags.is_empty && !flags.is_view && flags.order == 'c');
  sw_shape_info_free(info);

  OK(sw_shape_info_dense(SW_FLOAT32, INTS(2, 3, 4), 'f', &parent));
  OK(sw_shape_info_with_dtype(parent, SW_INT64, &info));
  PACKS(info, 3, 2, 3, 4, 1, 2, 6, 262144, 1, 102);
  OK(sw_shape_info_view(parent, &info));
  PACKS(info, 3, 2, 3, 4, 1, 2, 6, 8192 + 33554432, 1, 102);
  OK(sw_shape_info_select(parent, INTS(0, 2), &info));
  OK(sw_shape_info_copy(info, false, &copy));
  PACKS(copy, 2, 2, 4, 1, 2, 8192, 1, 102);
  OK(sw_shape_info_layout(info, &layout));
  sw_shape_info_free(info);
  OK(sw_shape_info_from_layout(&layout, 'f', &info));
  PACKS(info, 2, 2, 4, 1, 6, 8192, 0, 102);

  sw_along *along;
  int64_t offsets[12];
  OK(sw_shape_info_along(parent, INTS(0), false, &along, &info));
  FAILS(sw_along_offsets(along, offsets, 11), SW_ERROR_BUFFER, "12");
  OK(sw_along_offsets(along, offsets, 12));
  CHECK(!memcmp(offsets, (int64_t[]){0, 6, 12, 18, 2, 8, 14, 20, 4, 10, 16, 22}, sizeof offsets));
  PACKS(info, 1, 2, 1, 8192, 1, 102);
  sw_along_free(along);
  sw_shape_info_free(parent);
}

static void sub_tensors_are_views_and_keys(void) {
  sw_tensor *tensor = matrix(), *column;
  sw_along *columns, *same, *kept;
  sw_layout layout;
  uint64_t a, b;
  int32_t order;
  int64_t offset;
  size_t length;
  OK(sw_tensor_layout(tensor, &layout));
  OK(sw_tensor_along(tensor, INTS(0), false, &columns));
  sw_tensor_free(tensor);
  OK(sw_layout_along(&layout, INTS(-2), false, &same));
  OK(sw_layout_along(&layout, INTS(0), true, &kept));
  OK(sw_along_length(columns, &length));
  OK(sw_along_offset(columns, 2, &offset));
  OK(sw_along_layout(kept, &layout));
  CHECK(length == 3 && offset == 2 && layout.rank == 2 && layout.shape[1] == 1);
  OK(sw_along_get(columns, 1, &column));
  HOLDS(column, int32_t, 1, 4);
  FAILS(sw_along_get(columns, 3, &column), SW_ERROR_INDEX, "3");
  FAILS(sw_along_get(same, 0, &column), SW_ERROR_VALUE, "memory");
  OK(sw_along_hash(columns, &a));
  OK(sw_along_hash(same, &b));
  OK(sw_along_compare(columns, same, &order));
  CHECK(a == b && order == 0);
  OK(sw_along_compare(columns, kept, &order));
  CHECK(order == -1);
  sw_along_free(columns);
  sw_along_free(same);
  sw_along_free(kept);
}

static void a_workspace_learns_its_size_and_never_dangles(void) {
  sw_workspace *workspace;
  sw_tensor *tensor, *survivor;
  size_t spilled, capacity;
  OK(sw_workspace_create(128, &workspace));
  for (int cycle = 0; cycle < 2; cycle++) {
    OK(sw_workspace_begin(workspace));
    for (int i = 0; i < 10; i++) {
      OK(sw_tensor_zeros(SW_UINT8, INTS(128), workspace, &tensor));
      sw_tensor_free(tensor);
    }
    OK(sw_workspace_end(workspace));
    OK(sw_workspace_spilled(workspace, &spilled));
    OK(sw_workspace_capacity(workspace, &capacity));
    CHECK(spilled == (cycle ? 0 : 1152) && capacity == 1280);
  }
  FAILS(sw_workspace_end(workspace), SW_ERROR_VALUE, "cycle");
  OK(sw_workspace_begin(workspace));
  OK(sw_take(tensor = matrix(), 0, INTS(1), workspace, &survivor));
  sw_tensor_free(tensor);
  sw_workspace_free(workspace);
  HOLDS(survivor, int32_t, 3, 4, 5);
}

static void bad_arguments_leave_outputs_untouched(void) {
  sw_tensor *tensor = matrix(), *out = tensor;
  sw_shape_info *info = NULL;
  int64_t extent = 7;
  int32_t small[5] = {7};
  void *data = NULL;
  FAILS(sw_tensor_zeros(0, INTS(1), NULL, &out), SW_ERROR_TYPE, "dtype 0");
  FAILS(sw_tensor_zeros(SW_INT8, INTS(-1), NULL, &out), SW_ERROR_VALUE, "negative");
  FAILS(sw_tensor_zeros(SW_INT8, NULL, 1, NULL, &out), SW_ERROR_VALUE, "shape is NULL");
  FAILS(sw_tensor_zeros(SW_INT8, &extent, SIZE_MAX, NULL, &out), SW_ERROR_VALUE, "rank");
  FAILS(sw_tensor_zeros(SW_INT8, INTS(INT64_MAX, 2), NULL, &out), SW_ERROR_OVERFLOW, "overflow");
  FAILS(sw_tensor_zeros(SW_INT8, INTS(INT64_MAX / 4), NULL, &out), SW_ERROR_MEMORY, "allocate");
  FAILS(sw_tensor_borrow(&(sw_view){.dtype = SW_INT8}, 0, NULL, NULL, &out), SW_ERROR_VALUE, "NULL");
  CHECK(sw_tensor_extent(tensor, 2, &extent) && sw_tensor_extent(tensor, INT64_MIN, &extent));
  CHECK(sw_tensor_permute(tensor, INTS(0, 0), &out) && sw_tensor_slice(tensor, 0, 0, 1, 0, &out));
  FAILS(sw_take(tensor, 0, INTS(2), NULL, &out), SW_ERROR_INDEX, "2");
  FAILS(sw_reduce(tensor, 0, NULL, &out), SW_ERROR_VALUE, "reduction");
  FAILS(sw_tensor_mutable_data(tensor, &data), SW_ERROR_BUFFER, "read-only");
  FAILS(sw_convert_into(tensor, NULL, tensor), SW_ERROR_VALUE, "read-only");
  FAILS(sw_tensor_read(tensor, small, sizeof small), SW_ERROR_BUFFER, "24 bytes");
  FAILS(sw_shape_info_dense(SW_INT8, INTS(1), 'x', &info), SW_ERROR_VALUE, "order");
  CHECK(sw_shape_info_from_words(INTS(2, 1), &info));

  struct {
    sw_convert_options known;
    int64_t newer;
  } options = {sw_convert_defaults(), 1};
  options.known.struct_size = 0;
  FAILS(sw_convert(tensor, &options.known, &out), SW_ERROR_VALUE, "struct_size");
  options.known.struct_size = sizeof options;
  FAILS(sw_convert(tensor, &options.known, &out), SW_ERROR_VALUE, "does not know");
  CHECK(out == tensor && !info && !data && extent == 7 && small[0] == 7);
  options.newer = 0;
  OK(sw_convert(tensor, &options.known, &out));
  HOLDS(out, int32_t, 0, 1, 2, 3, 4, 5);
  sw_tensor_free(tensor);
}

int main(void) {
  an_owning_tensor_changes_dtype_and_shape();
  the_hash_sees_dtype_and_every_extent_but_no_values();
  the_deleter_runs_once_after_the_last_view();
  views_follow_numpy();
  convert_and_reduce_take_their_options();
  shape_info_has_libnd4js_words();
  sub_tensors_are_views_and_keys();
  a_workspace_learns_its_size_and_never_dangles();
  bad_arguments_leave_outputs_untouched();
  return 0;
}
