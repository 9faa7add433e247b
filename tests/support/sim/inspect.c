/* gpushim's search and hash, at a cost for each extent and not for each byte. */
#include "shim/cuda/paging/kernels.h"
#include "tests/support/sim/driver.h"

enum { WORD = 8, PATTERN = 4 };

typedef struct Round {
  bool hashes;
  size_t count; /* of pieces or spans */
  Uses *uses;   /* for each */
  union {
    struct search_parameters search;
    struct hash_parameters hash;
  };
} Round;

static max_align_t search_identity, hash_identity;

CUfunction inspector_named(const char *name) {
  if (!strcmp(name, SEARCH_KERNEL)) return (CUfunction)&search_identity;
  return strcmp(name, HASH_KERNEL) ? NULL : (CUfunction)&hash_identity;
}

bool is_inspector(CUfunction function) {
  return function == (CUfunction)&search_identity || function == (CUfunction)&hash_identity;
}

static void require_usable(struct span span, uint64_t unit, const Context *context) {
  if (!span.bytes || (span.address | span.bytes) % unit ||
      !range_is_usable(span.address, span.bytes, context, false))
    die("illegal address: %lu bytes at %#lx cannot be inspected", span.bytes, span.address);
}

CUresult inspector_submit(Stream *stream, CUfunction function, const unsigned grid[2],
                          unsigned threads, const void *parameters) {
  bool hashes = function == (CUfunction)&hash_identity;
  size_t count = grid[hashes];
  REQUIRE(count && grid[!hashes] == (hashes ? HASH_BLOCKS : 1) &&
          threads == (hashes ? HASH_THREADS : SEARCH_THREADS) && !stream->capture);
  Round *round = NEW(Round);
  *round = (Round){.hashes = hashes, .count = count, .uses = allocate(count, sizeof(Uses))};
  memcpy(&round->search, parameters, hashes ? sizeof round->hash : sizeof round->search);
  uint64_t in_record = hashes ? round->hash.parts : round->search.pieces;
  require_usable((struct span){in_record, count * sizeof(struct span)}, WORD, stream->context);
  const struct span *spans = hashes ? round->hash.spans : as_pointer(in_record);
  Operation *operation = queue_append(stream->queue, &(Command){.kind = INSPECT, .round = round},
                                      stream_dependencies(stream));
  for (size_t i = 0; i < count; i++) {
    require_usable(spans[i], hashes ? PAGE : WORD, stream->context);
    round->uses[i] = uses_of_range(operation, spans[i].address, spans[i].bytes);
  }
  queue_start(operation);
  return CUDA_SUCCESS;
}

static bool lies_in(struct span span, uint64_t word) { return word - span.address < span.bytes; }

static void look_at(const struct search_parameters *search, size_t piece, uint64_t word) {
  uint32_t range = lies_in(search->hull, word) ? 0 : search->range_count;
  while (range < search->range_count && !lies_in(search->ranges[range], word)) range++;
  if (range == search->range_count) return;
  *(uint8_t *)as_pointer(search->holds + piece) = 1;
  for (uint32_t i = 0; i < search->target_count; i++)
    if (lies_in(search->targets[i], word)) *(uint8_t *)as_pointer(search->is_named + i) = 1;
}

static void search_in(const struct search_parameters *search, size_t piece, const Use *use) {
  const Memory *memory = use->region->memory;
  for (uint64_t done = 0; done < use->bytes;) {
    Stretch stretch = memory_stretch(memory, use->offset + done, use->bytes - done);
    uint64_t whole = stretch.bytes / WORD * WORD;
    if (!whole || !stretch.data) look_at(search, piece, memory_word(memory, use->offset + done));
    for (uint64_t at = 0, word = 0; stretch.data && at < whole; at += WORD) {
      memcpy(&word, stretch.data + at, WORD);
      look_at(search, piece, word);
    }
    done += larger(whole, WORD);
  }
}

/* A byte counts with the difference of a function at its position and four bytes on. Over a
 * repeated pattern these sum to four differences, so it makes no odds where the extents end. */
static uint64_t hash_of(const Use *use, uint64_t position, uint64_t key) {
  uint64_t sum = 0;
  for (uint64_t done = 0; done < use->bytes;) {
    Stretch stretch = memory_stretch(use->region->memory, use->offset + done, use->bytes - done);
    for (uint64_t i = 0; i < (stretch.data ? stretch.bytes : smaller(stretch.bytes, PATTERN));
         i++) {
      uint8_t byte = (uint8_t)(stretch.data ? stretch.data[i] : stretch.pattern >> 8 * i);
      uint64_t first = key + position + done + i;
      uint64_t length = stretch.data ? PATTERN : round_up(stretch.bytes - i, PATTERN);
      sum += scramble(key ^ byte) * (scramble(first + length) - scramble(first));
    }
    done += stretch.bytes;
  }
  return sum;
}

/* Only a caller that adds up all the parts, and compares both halves, sees every change. */
static void hash_span(const struct hash_parameters *hash, size_t span, const Uses *uses) {
  uint64_t sum = 0;
  uint64_t position = 0;
  for (size_t i = 0; i < uses->count; position += uses->items[i++].bytes)
    sum += hash_of(&uses->items[i], position, hash->key[0]);
  uint64_t(*parts)[HASH_BLOCKS][2] = as_pointer(hash->parts);
  memset(parts[span], 0, sizeof parts[span]);
  parts[span][0][0] = (uint32_t)sum;
  parts[span][HASH_BLOCKS - 1][1] = sum >> 32;
}

void inspector_run(Round *round, bool is_faulted) {
  for (size_t i = 0; i < round->count; i++) {
    Uses *uses = &round->uses[i];
    if (!is_faulted && round->hashes) hash_span(&round->hash, i, uses);
    for (size_t j = 0; !is_faulted && !round->hashes && j < uses->count; j++)
      search_in(&round->search, i, &uses->items[j]);
    uses_release(uses);
  }
  free(round->uses);
  free(round);
}
