#include "shim/cuda/paging/uses.h"

#include "shim/base/symbols.h"
#include "shim/cuda/paging/pinned.h"

#include <stdlib.h>

/* The device's addresses lie between these. */
#define LOWEST_ADDRESS (UINT64_C(1) << 32)
#define HIGHEST_ADDRESS (UINT64_C(1) << 57)

static void *grown(struct uses *uses, void *array, size_t *capacity, size_t each) {
  void *larger = realloc(array, (2 * *capacity + 4) * each);
  if (larger)
    *capacity = 2 * *capacity + 4;
  else
    uses->failure = CUDA_ERROR_OUT_OF_MEMORY;
  return larger;
}

static void add_word(struct uses *uses, struct word word) {
  if (uses->count == uses->capacity) {
    bool is_borrowed = uses->words == uses->borrowed;
    struct word *words =
        grown(uses, is_borrowed ? NULL : uses->words, &uses->capacity, sizeof word);
    if (!words) return;
    if (is_borrowed && uses->count) memcpy(words, uses->words, uses->count * sizeof word);
    uses->words = words;
  }
  uses->words[uses->count++] = word;
}

static void add_source(struct uses *uses, struct source source) {
  if (uses->source_count == uses->source_capacity) {
    struct source *sources = grown(uses, uses->sources, &uses->source_capacity, sizeof source);
    if (!sources) return;
    uses->sources = sources;
  }
  uses->sources[uses->source_count++] = source;
}

static bool add_span_at(struct uses *uses, struct span span, uint32_t offset) {
  if (!may_be_page(span.address)) return false;
  uint64_t bytes = lesser(greater(span.bytes, 1), HIGHEST_ADDRESS);
  add_word(uses, (struct word){span.address, bytes, offset, 1, false});
  return true;
}

void uses_add_span(struct uses *uses, struct span span) {
  (void)add_span_at(uses, span, (uint32_t)(uses->count * sizeof(uint64_t)));
}

/* One call has one store, so with several the words escape for good. */
void uses_note_store(struct uses *uses, struct span store) {
  bool differs = store.address != uses->store.address || store.bytes != uses->store.bytes;
  uses->store = !store.address || (uses->has_stored && differs) ? (struct span){0} : store;
  uses->has_stored = true;
}

void uses_add_stored(struct uses *uses, uint64_t address, struct span store) {
  if (uses_scan(uses, &address, sizeof address, (struct word){.passes = 1, .is_stored = true}))
    uses_note_store(uses, store);
}

void uses_add_copy(struct uses *uses, struct span to, struct span from) {
  bool to_page = add_span_at(uses, to, 0);
  bool from_page = add_span_at(uses, from, sizeof(uint64_t));
  uses->has_host_end |= !to_page || !from_page;
  if (!from_page && from.address && from.bytes >= sizeof(uint64_t))
    add_source(uses, (struct source){from, to, true});
}

UNCHECKED bool uses_scan(struct uses *uses, const void *start, size_t bytes, struct word first) {
  typedef uint64_t __attribute__((may_alias, aligned(1))) any_bytes;
  const any_bytes *values = start;
  struct span pinned = pinned_bounds();
  bool found = false;
  for (size_t i = 0; i < bytes / sizeof *values; i++) {
    uint64_t value = values[i];
    if (value >= LOWEST_ADDRESS && value < HIGHEST_ADDRESS && may_be_page(value)) {
      uint32_t offset = first.offset + (uint32_t)(i * sizeof *values);
      add_word(uses, (struct word){value, 0, offset, first.passes, first.is_stored});
      found = true;
    } else if (value - pinned.address < pinned.bytes && pinned_may_include(value)) {
      add_source(uses, (struct source){.from.address = value, .is_stored = first.is_stored});
      found = true;
    }
  }
  return found;
}

void uses_add_all(struct uses *uses, const struct uses *other) {
  for (size_t i = 0; i < other->count; i++) add_word(uses, other->words[i]);
  for (size_t i = 0; i < other->source_count; i++) add_source(uses, other->sources[i]);
  if (other->has_stored) uses_note_store(uses, other->store);
  if (other->blind_spot) uses->blind_spot = other->blind_spot;
  if (other->failure != CUDA_SUCCESS) uses->failure = other->failure;
}

void uses_add_spans(struct uses *uses, const struct uses *other) {
  for (size_t i = 0; i < other->count; i++)
    if (other->words[i].bytes) add_word(uses, other->words[i]);
  if (other->failure != CUDA_SUCCESS) uses->failure = other->failure;
}

static int order(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int order_spans(struct span a, struct span b) {
  return a.address != b.address ? order(a.address, b.address) : order(a.bytes, b.bytes);
}

static int order_words(const void *one, const void *other) {
  const struct word *a = one, *b = other;
  int by_span =
      order_spans((struct span){a->address, a->bytes}, (struct span){b->address, b->bytes});
  return by_span ? by_span : order(a->is_stored, b->is_stored);
}

static int order_sources(const void *one, const void *other) {
  const struct source *a = one, *b = other;
  int by_span = order_spans(a->from, b->from);
  if (!by_span) by_span = order_spans(a->to, b->to);
  return by_span ? by_span : order(a->is_stored, b->is_stored);
}

/* A word's offset becomes the place where it first was in the list. */
static void merge_words(struct uses *uses) {
  for (size_t i = 0; i < uses->count; i++) uses->words[i].offset = (uint32_t)(i * sizeof(uint64_t));
  qsort(uses->words, uses->count, sizeof *uses->words, order_words);
  struct word *last = uses->words;
  for (const struct word *word = last + 1; word < uses->words + uses->count; word++) {
    if (order_words(last, word)) {
      *++last = *word;
      continue;
    }
    last->passes = (uint16_t)lesser((uint64_t)last->passes + word->passes, UINT16_MAX);
    last->offset = (uint32_t)lesser(last->offset, word->offset);
  }
  uses->count = (size_t)(last + 1 - uses->words);
}

static void merge_sources(struct uses *uses) {
  qsort(uses->sources, uses->source_count, sizeof *uses->sources, order_sources);
  size_t kept = 1;
  for (size_t i = 1; i < uses->source_count; i++)
    if (order_sources(&uses->sources[kept - 1], &uses->sources[i]))
      uses->sources[kept++] = uses->sources[i];
  uses->source_count = kept;
}

void uses_merge(struct uses *uses) {
  if (uses->count) merge_words(uses);
  if (uses->source_count) merge_sources(uses);
}

void uses_release(struct uses *uses) {
  if (uses->words != uses->borrowed) free(uses->words);
  if (uses->sources) free(uses->sources);
  *uses = (struct uses){0};
}
