// A request batcher. Each worker takes token sequences of differing lengths from a shared queue,
// and pads them, as int64, straight into its own buffer with an attention mask beside it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <stridewise.h>

enum { REQUESTS = 256, WORKERS = 4, BATCH = 8, LONGEST = 40, CONTEXT = 32 };

typedef struct {
  int32_t tokens[LONGEST];
  int64_t length;
  int64_t reply;
} request;

static request queue[REQUESTS];
static size_t served;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

static void check(sw_status status) {
  if (status == SW_OK) return;
  fprintf(stderr, "error: %s\n", sw_last_error());
  exit(1);
}

static request *next_batch(void) {
  pthread_mutex_lock(&queue_lock);
  request *first = served < REQUESTS ? &queue[served] : NULL;
  served += BATCH;
  pthread_mutex_unlock(&queue_lock);
  return first;
}

// Stands in for a model: it adds up each row's real tokens.
static void run_model(const int64_t *ids, const uint8_t *mask, int64_t width, request *batch) {
  for (int64_t at = 0; at < BATCH * width; at++) batch[at / width].reply += ids[at] * mask[at];
}

static void *work(void *unused) {
  int64_t ids[BATCH * CONTEXT];
  uint8_t attention[BATCH * CONTEXT];
  const int64_t context = CONTEXT, alignment = 8, token_axis = 0;

  sw_convert_options convert = sw_convert_defaults();
  convert.dtype = SW_INT64;
  sw_collate_options options = sw_collate_defaults();
  options.convert = &convert;
  options.truncate_to = (sw_ints){&context, 1};
  options.multiple_of = (sw_ints){&alignment, 1};
  options.pad_value = -1;

  for (request *requests; (requests = next_batch());) {
    sw_view views[BATCH];
    for (int i = 0; i < BATCH; i++) {
      views[i] = (sw_view){requests[i].tokens, SW_INT32, 1, &requests[i].length, NULL};
    }
    const sw_rows rows = {.views = views, .count = BATCH};

    sw_batch *batch;
    sw_tensor *mask;
    int64_t width;
    check(sw_collate_into(&rows, &options, ids, sizeof ids, &batch));
    check(sw_batch_mask(batch, &token_axis, 1, SW_UINT8, &mask));
    check(sw_tensor_read(mask, attention, sizeof attention));
    check(sw_tensor_extent(mask, 1, &width));
    sw_tensor_free(mask);
    sw_batch_free(batch);

    run_model(ids, attention, width, requests);
  }
  return unused;
}

int main(void) {
  for (int i = 0; i < REQUESTS; i++) {
    queue[i].length = i * 7 % (1 + i / 8 % LONGEST * 5 / 4);
    for (int t = 0; t < queue[i].length; t++) queue[i].tokens[t] = t + 1;
  }

  pthread_t workers[WORKERS];
  for (int i = 0; i < WORKERS; i++) {
    if (pthread_create(&workers[i], NULL, work, NULL) != 0) return 1;
  }
  for (int i = 0; i < WORKERS; i++) pthread_join(workers[i], NULL);

  int right = 0;
  for (int i = 0; i < REQUESTS; i++) {
    const int64_t kept = queue[i].length < CONTEXT ? queue[i].length : CONTEXT;
    right += queue[i].reply == kept * (kept + 1) / 2;
  }
  printf("%d of %d replies are right\n", right, REQUESTS);
  return right != REQUESTS;
}
