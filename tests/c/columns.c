// Batches, columns, Arrow and files. It leaves files in the working folder for Python to check.
#include <pthread.h>
#include <stridewise.h>

#include "check.h"

static const int64_t tokens[] = {1, 2, 3, 4, 5}, lengths[] = {4, 1, 0};
static const sw_view views[] = {
    {tokens, SW_INT64, 1, &lengths[0], NULL},
    {tokens + 4, SW_INT64, 1, &lengths[1], NULL},
    {NULL, SW_INT64, 1, &lengths[2], NULL},
    {NULL, 0, 0, NULL, NULL},
};

static void *sees_no_error(void *unused) {
  CHECK(!*sw_last_error() && sw_last_error_row() == -1);
  return unused;
}

static void rows_are_padded_into_the_callers_buffer(void) {
  const sw_rows rows = {.views = views, .count = 4};
  int64_t buffer[13] = {[12] = 77};
  sw_batch *batch = NULL;
  sw_tensor *tensor;
  sw_layout layout;
  const void *data;
  sw_collate_options options = sw_collate_defaults();
  options.truncate_to = (sw_ints){INTS(3)};
  options.pad_value = -1;
  options.pad_left = options.truncate_left = true;

  FAILS(sw_collate_into(&rows, &options, buffer, sizeof buffer, &batch), SW_ERROR_VALUE, "null");
  CHECK(sw_last_error_row() == 3);
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, sees_no_error, NULL) && !pthread_join(other, NULL));
  options.pad_nulls = true;
  FAILS(sw_collate_into(&rows, &options, buffer, 95, &batch), SW_ERROR_BUFFER, "96 bytes");
  CHECK(!batch && !buffer[0] && sw_last_error_row() == -1);

  OK(sw_collate_layout(&rows, &options, &layout));
  CHECK(layout.rank == 2 && layout.shape[0] == 4 && layout.shape[1] == 3);
  OK(sw_collate_into(&rows, &options, buffer, sizeof buffer, &batch));
  OK(sw_batch_values(batch, &tensor));
  OK(sw_tensor_data(tensor, &data));
  CHECK(data == buffer && buffer[12] == 77);
  HOLDS(tensor, int64_t, 2, 3, 4, -1, -1, 5, -1, -1, -1, -1, -1, -1);
  OK(sw_batch_lengths(batch, &tensor));
  HOLDS(tensor, int64_t, 3, 1, 0, 0);
  OK(sw_batch_shapes(batch, &tensor));
  HOLDS(tensor, int64_t, 3, 1, 0, 0);
  FAILS(sw_batch_offsets(batch, &tensor), SW_ERROR_VALUE, "padded");
  sw_batch_free(batch);
}

static void rows_of_a_column_are_packed(void) {
  sw_column *column;
  sw_batch *batch;
  sw_tensor *tensor;
  sw_layout layout;
  size_t longest;
  int16_t buffer[5];
  OK(sw_column_from_rows(&(sw_rows){.views = views, .count = 4}, SW_INT16, &column));
  const sw_rows rows = {.column = column, .indices = (const int64_t[]){1, -2, 0}, .count = 3};
  sw_collate_options options = sw_collate_defaults();
  options.first_value = &(double){-100};
  OK(sw_pack_layout(&rows, &options, &layout));
  CHECK(layout.dtype == SW_INT16 && layout.shape[0] == 5);
  OK(sw_pack_into(&rows, &options, buffer, sizeof buffer, &batch));
  CHECK(!memcmp(buffer, (int16_t[]){-100, -100, 2, 3, 4}, sizeof buffer));
  OK(sw_batch_offsets(batch, &tensor));
  HOLDS(tensor, int32_t, 0, 1, 1, 5);
  OK(sw_batch_positions(batch, &tensor));
  HOLDS(tensor, int64_t, 0, 0, 1, 2, 3);
  OK(sw_batch_max_length(batch, &longest));
  CHECK(longest == 4);
  sw_batch_free(batch);

  sw_stats *part, *twice;
  sw_channel_stats all;
  OK(sw_stats_create(&rows, NULL, &part));
  OK(sw_stats_merge(part, part, &twice));
  OK(sw_stats_get(twice, 0, &all));
  CHECK(all.count == 10 && all.mean == 3 && all.min == 1 && all.max == 5);
  FAILS(sw_stats_get(twice, 1, &all), SW_ERROR_INDEX, "1 channels");
  sw_stats_free(part);
  sw_stats_free(twice);
  sw_column_free(column);
}

static sw_column *mixed_ranks(void) {
  sw_builder *builder;
  sw_column *column;
  const int64_t huge[] = {INT64_C(1) << 32, INT64_C(1) << 32};
  OK(sw_builder_create(SW_INT8, NULL, &builder));
  OK(sw_builder_append(builder, &(sw_view){tokens, SW_INT64, 2, (const int64_t[]){2, 2}, NULL}));
  CHECK(sw_builder_append(builder, &(sw_view){tokens, SW_INT8, 2, huge, NULL}) == SW_ERROR_OVERFLOW);
  CHECK(sw_builder_append(builder, &(sw_view){huge, SW_INT64, 0, NULL, NULL}) == SW_ERROR_OVERFLOW);
  CHECK(sw_last_error_row() == 1);
  OK(sw_builder_append(builder, &views[3]));
  OK(sw_builder_append(builder, &(sw_view){tokens + 4, SW_INT64, 0, NULL, NULL}));
  OK(sw_builder_finish(builder, &column));
  sw_builder_free(builder);
  return column;
}

static void check_mixed_ranks(sw_column *column) {
  sw_tensor *row;
  size_t length;
  OK(sw_column_length(column, &length));
  CHECK(length == 3);
  OK(sw_column_get(column, 0, &row));
  HOLDS(row, int8_t, 1, 2, 3, 4);
  OK(sw_column_get(column, 1, &row));
  CHECK(!row);
  FAILS(sw_column_shapes(column, &row), SW_ERROR_VALUE, "rank");
  OK(sw_column_get(column, 2, &row));
  sw_column_free(column);
  HOLDS(row, int8_t, 5);
}

static void mixed_ranks_cross_arrow_as_numbuf(void) {
  sw_column *column = mixed_ranks(), *back;
  struct ArrowSchema schema = {.flags = 77};
  struct ArrowArray array;
  struct ArrowArrayStream stream;
  FAILS(sw_column_export(column, SW_DIALECT_ARROW, &schema, &array), SW_ERROR_VALUE, "rank");
  FAILS(sw_column_export(column, 9, &schema, &array), SW_ERROR_VALUE, "dialect");
  CHECK(schema.flags == 77);
  OK(sw_column_export(column, SW_DIALECT_NUMBUF, &schema, &array));
  CHECK(!strcmp(schema.format, "+s") && !strcmp(schema.children[0]->name, "dims"));
  OK(sw_column_import(&schema, &array, &back));
  FAILS(sw_column_import(&schema, &array, &back), SW_ERROR_VALUE, "released");
  check_mixed_ranks(back);

  schema.release(&schema);
  OK(sw_column_export(column, SW_DIALECT_NUMBUF, &schema, &array));
  array.length = 4;
  FAILS(sw_column_import(&schema, &array, &back), SW_ERROR_VALUE, "invalid Arrow data");
  CHECK(!array.release);
  schema.release(&schema);

  OK(sw_column_export_stream(column, SW_DIALECT_NUMBUF, &stream));
  sw_column_free(column);
  OK(sw_column_import_stream(&stream, &back));
  CHECK(!stream.release);
  check_mixed_ranks(back);
}

static void tables_cross_streams_and_files(void) {
  sw_column *column = mixed_ranks();
  sw_table *table;
  struct ArrowArrayStream stream;
  const char *name;
  size_t length, width;
  OK(sw_table_create((const char *[]){"x"}, (const sw_column *[]){column}, 1, &table));
  sw_column_free(column);
  OK(sw_table_export_stream(table, SW_DIALECT_NUMBUF, &stream));
  sw_table_free(table);
  OK(sw_table_import_stream(&stream, &table));
  sw_write_options options = sw_write_defaults();
  options.dialect = SW_DIALECT_NUMBUF;
  options.compression = "zstd";
  OK(sw_table_write(table, "table.parquet", &options));
  sw_table_free(table);

  FAILS(sw_table_read("missing.arrow", &table), SW_ERROR_IO, "missing.arrow");
  OK(sw_table_read("table.parquet", &table));
  OK(sw_table_length(table, &length));
  OK(sw_table_width(table, &width));
  OK(sw_table_name(table, 0, &name));
  CHECK(length == 3 && width == 1);
  FAILS(sw_table_column(table, "y", &column), SW_ERROR_KEY, "y");
  OK(sw_table_column(table, name, &column));
  sw_table_free(table);
  check_mixed_ranks(column);
}

static void bundles_are_saved_and_loaded(void) {
  sw_tensor *tensor;
  sw_bundle *bundle;
  sw_column *column, *tail;
  const char *name;
  size_t length;
  OK(sw_tensor_borrow(&views[0], false, NULL, NULL, &tensor));
  OK(sw_bundle_save("bundle.npz", (const char *[]){"ids"}, (const sw_tensor *[]){tensor}, 1));
  sw_tensor_free(tensor);
  FAILS(sw_bundle_load("table.parquet", &bundle), SW_ERROR_FORMAT, "table.parquet");
  OK(sw_bundle_load("bundle.npz", &bundle));
  OK(sw_bundle_length(bundle, &length));
  OK(sw_bundle_name(bundle, length - 1, &name));
  OK(sw_bundle_get(bundle, name, &tensor));
  sw_bundle_free(bundle);
  OK(sw_column_from_tensor(tensor, &column));
  HOLDS(tensor, int64_t, 1, 2, 3, 4);
  OK(sw_column_slice(column, 2, 4, &tail));
  OK(sw_column_get(tail, 1, &tensor));
  HOLDS(tensor, int64_t, 4);
  sw_column_free(column);
  sw_column_free(tail);
}

int main(void) {
  rows_are_padded_into_the_callers_buffer();
  rows_of_a_column_are_packed();
  mixed_ranks_cross_arrow_as_numbuf();
  tables_cross_streams_and_files();
  bundles_are_saved_and_loaded();
  return 0;
}
