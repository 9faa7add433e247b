#include "shim/cuda/paging/usage.h"

#include "shim/base/symbols.h"
#include "shim/cuda/paging/pinned.h"

#include <stdlib.h>

/* The device's addresses lie between these. */
#define LOWEST_ADDRESS (UINT64_C(1) << 32)
#define HIGHEST_ADDRESS (UINT64_C(1) << 57)

static void *grown(struct usage *usage, void *array, size_t *capacity, size_t each) {
  void *larger = realloc(array, (2 * *capacity + 4) * each);
  if (larger)
    *capacity = 2 * *capacity + 4;
  else
    usage->failure = CUDA_ERROR_OUT_OF_MEMORY;
  return larger;
}

static void add_word(struct usage *usage, struct word word) {
  if (usage->count == usage->capacity) {
    bool is_on_stack = usage->words == usage->on_stack;
    struct word *words =
        grown(usage, is_on_stack ? NULL : usage->words, &usage->capacity, sizeof word);
    if (!words) return;
    if (is_on_stack && usage->count) memcpy(words, usage->words, usage->count * sizeof word);
    usage->words = words;
  }
  usage->words[usage->count++] = word;
}

static void add_source(struct usage *usage, struct source source) {
  if (usage->source_count == usage->source_capacity) {
    struct source *sources = grown(usage, usage->sources, &usage->source_capacity, sizeof source);
    if (!sources) return;
    usage->sources = sources;
  }
  usage->sources[usage->source_count++] = source;
}

static bool is_page(uint64_t address) {
  const struct device *device = devices();
  while (device && !pool_has_page_at(device->pool, address)) device = device->next;
  return device;
}

static bool add_span_at(struct usage *usage, struct span span, uint32_t offset) {
  if (!may_be_page(span.address)) return false;
  uint64_t bytes = lesser(greater(span.bytes, 1), HIGHEST_ADDRESS);
  add_word(usage, (struct word){span.address, bytes, offset, 1, false});
  return true;
}

void usage_add_span(struct usage *usage, struct span span) {
  (void)add_span_at(usage, span, (uint32_t)(usage->count * sizeof(uint64_t)));
}

void usage_note_store(struct usage *usage, struct span store) {
  bool differs = store.address != usage->store.address || store.bytes != usage->store.bytes;
  usage->store = !store.address || (usage->has_stored && differs) ? (struct span){0} : store;
  usage->has_stored = true;
}

void usage_add_stored(struct usage *usage, uint64_t address, struct span store) {
  if (usage_scan(usage, &address, sizeof address, (struct word){.passes = 1, .is_stored = true}))
    usage_note_store(usage, store);
}

void usage_add_copy(struct usage *usage, struct span to, struct span from) {
  bool to_page = add_span_at(usage, to, 0);
  bool from_page = add_span_at(usage, from, sizeof(uint64_t));
  usage->has_host_end |= !to_page || !from_page;
  if (from.address && from.bytes >= sizeof(uint64_t) && !is_page(from.address))
    add_source(usage, (struct source){from, to, true});
}

UNCHECKED bool usage_scan(struct usage *usage, const void *start, size_t bytes, struct word first) {
  typedef uint64_t __attribute__((may_alias, aligned(1))) any_bytes;
  const any_bytes *values = start;
  struct span pinned = pinned_bounds();
  bool found = false;
  for (size_t i = 0; i < bytes / sizeof *values; i++) {
    uint64_t value = values[i];
    if (value >= LOWEST_ADDRESS && value < HIGHEST_ADDRESS && may_be_page(value)) {
      uint32_t offset = first.offset + (uint32_t)(i * sizeof *values);
      add_word(usage, (struct word){value, 0, offset, first.passes, first.is_stored});
      found = true;
    }
    if (value - pinned.address < pinned.bytes && pinned_may_include(value)) {
      add_source(usage, (struct source){.from.address = value, .is_stored = first.is_stored});
      found = true;
    }
  }
  return found;
}

void usage_add_all(struct usage *usage, const struct usage *other) {
  for (size_t i = 0; i < other->count; i++) add_word(usage, other->words[i]);
  for (size_t i = 0; i < other->source_count; i++) add_source(usage, other->sources[i]);
  if (other->has_stored) usage_note_store(usage, other->store);
  if (other->blind_spot) usage->blind_spot = other->blind_spot;
  if (other->failure != CUDA_SUCCESS) usage->failure = other->failure;
}

void usage_add_spans(struct usage *usage, const struct usage *other) {
  for (size_t i = 0; i < other->count; i++)
    if (other->words[i].bytes) add_word(usage, other->words[i]);
  if (other->failure != CUDA_SUCCESS) usage->failure = other->failure;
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
static void merge_words(struct usage *usage) {
  for (size_t i = 0; i < usage->count; i++)
    usage->words[i].offset = (uint32_t)(i * sizeof(uint64_t));
  qsort(usage->words, usage->count, sizeof *usage->words, order_words);
  struct word *last = usage->words;
  for (const struct word *word = last + 1; word < usage->words + usage->count; word++) {
    if (order_words(last, word)) {
      *++last = *word;
      continue;
    }
    last->passes = (uint16_t)lesser((uint64_t)last->passes + word->passes, UINT16_MAX);
    last->offset = (uint32_t)lesser(last->offset, word->offset);
  }
  usage->count = (size_t)(last + 1 - usage->words);
}

static void merge_sources(struct usage *usage) {
  qsort(usage->sources, usage->source_count, sizeof *usage->sources, order_sources);
  size_t kept = 1;
  for (size_t i = 1; i < usage->source_count; i++)
    if (order_sources(&usage->sources[kept - 1], &usage->sources[i]))
      usage->sources[kept++] = usage->sources[i];
  usage->source_count = kept;
}

void usage_merge(struct usage *usage) {
  if (usage->count) merge_words(usage);
  if (usage->source_count) merge_sources(usage);
}

void usage_release(struct usage *usage) {
  if (usage->words != usage->on_stack) free(usage->words);
  if (usage->sources) free(usage->sources);
  *usage = (struct usage){0};
}
