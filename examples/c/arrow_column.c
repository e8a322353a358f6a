// Hands a ragged column to any Arrow consumer, and takes one from any producer, without copying
// values. arrow_column.py does both with pyarrow; as a program, this file is its own peer.
#include <stdio.h>
#include <stridewise.h>

// Exports three images, of 1x2, 2x2 and 3x2 pixels, as arrow.variable_shape_tensor.
sw_status export_images(struct ArrowSchema *schema, struct ArrowArray *array) {
  const float pixels[] = {1, 2, 3, 4, 5, 6};
  sw_builder *builder = NULL;
  sw_column *column = NULL;

  sw_status status = sw_builder_create(SW_FLOAT32, NULL, &builder);
  for (int64_t height = 1; height <= 3 && !status; height++) {
    const int64_t shape[] = {height, 2};
    status = sw_builder_append(builder, &(sw_view){pixels, SW_FLOAT32, 2, shape, NULL});
  }
  if (!status) status = sw_builder_finish(builder, &column);
  if (!status) status = sw_column_export(column, SW_DIALECT_ARROW, schema, array);

  // The exported array keeps the values alive.
  sw_column_free(column);
  sw_builder_free(builder);
  return status;
}

// Takes over a column of any dialect, and gives the mean of all its elements.
sw_status import_mean(struct ArrowSchema *schema, struct ArrowArray *array, double *mean) {
  sw_column *column = NULL;
  sw_stats *stats = NULL;
  sw_channel_stats all;

  sw_status status = sw_column_import(schema, array, &column);
  schema->release(schema);
  if (!status) status = sw_stats_create(&(sw_rows){.column = column}, NULL, &stats);
  if (!status) status = sw_stats_get(stats, 0, &all);
  if (!status) *mean = all.mean;

  sw_stats_free(stats);
  sw_column_free(column);
  return status;
}

int main(void) {
  struct ArrowSchema schema;
  struct ArrowArray array;
  double mean = 0;
  if (export_images(&schema, &array) || import_mean(&schema, &array, &mean)) {
    fprintf(stderr, "error: %s\n", sw_last_error());
    return 1;
  }
  printf("mean %.4f\n", mean);
  return 0;
}
