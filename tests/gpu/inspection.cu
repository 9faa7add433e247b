// The library's search and hash, loaded from their PTX and held to a reference on the host.
#include "shim/cuda/paging/kernels.h"
#include "tests/gpu/harness.h"
#include "tests/gpu/random.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

asm(".pushsection .rodata\n"
    "inspection_ptx: .incbin \"shim/cuda/paging/kernels.ptx\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" const char inspection_ptx[];

namespace {

using Words = std::vector<uint64_t>;
using Digest = std::pair<uint64_t, uint64_t>;
constexpr unsigned PIECES = 8192, RANGES = 64, TARGETS = 128, SPANS = 32;

struct Record {
  span pieces[PIECES];
  uint8_t holds[PIECES], is_named[TARGETS];
  uint64_t parts[SPANS][HASH_BLOCKS][2];
};

Record *new_record() {
  void *record = nullptr;
  OK(cuMemHostAlloc(&record, sizeof(Record), CU_MEMHOSTALLOC_DEVICEMAP));
  return static_cast<Record *>(memset(record, 0, sizeof(Record)));
}

CUfunction load(const char *name) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  OK(cuModuleLoadData(&module, inspection_ptx));
  OK(cuModuleGetFunction(&kernel, module, name));
  return kernel;
}

// Returns the seconds that it took.
double run(CUfunction kernel, unsigned columns, unsigned rows, unsigned threads, void *parameters) {
  OK(cuCtxSynchronize());
  double start = now();
  OK(cuLaunchKernel(kernel, columns, rows, 1, threads, 1, 1, 0, nullptr, &parameters, nullptr));
  OK(cuCtxSynchronize());
  return now() - start;
}

void print_speed(const char *what, size_t bytes, CUfunction kernel, unsigned columns, unsigned rows,
                 unsigned threads, void *parameters) {
  double best = 1;
  for (int i = 0; i < 10; ++i)
    best = std::min(best, run(kernel, columns, rows, threads, parameters));
  printf("%s: %.0f us, %.0f GB/s\n", what, best * 1e6, double(bytes) / best / 1e9);
}

uint64_t random_word(Random &random) { return uint64_t{random.next()} << 32 | random.next(); }

Words random_words(Random &random, size_t bytes) {
  Words words(bytes / 8);
  for (uint64_t &word : words) word = random_word(random);
  return words;
}

bool lies_in(span range, uint64_t word) { return word - range.address < range.bytes; }

// Ranges of 64 MiB with gaps as long, and in each two targets that leave most of it uncovered.
search_parameters search_for(Record *record) {
  search_parameters search = {};
  search.pieces = address(record->pieces);
  search.holds = address(record->holds);
  search.is_named = address(record->is_named);
  search.hull = {0x7f0000000000, (2 * RANGES - 1) * 64 * MiB};
  search.range_count = RANGES;
  search.target_count = TARGETS;
  for (unsigned i = 0; i < RANGES; ++i) {
    uint64_t start = search.hull.address + i * 128 * MiB;
    search.ranges[i] = {start, 64 * MiB};
    search.targets[2 * i] = {start, 2 * MiB};
    search.targets[2 * i + 1] = {start + 62 * MiB, 2 * MiB};
  }
  return search;
}

uint64_t word_near_an_edge(Random &random, const search_parameters &search) {
  span target = search.targets[random.below(TARGETS)];
  return (random.percent(50) ? target.address : span_end(target)) - random.below(2);
}

Digest reference_hash(const Words &words, const uint64_t *key) {
  Digest sum;
  for (size_t i = 0; i < words.size(); i += 2) {
    uint64_t halves[] = {words[i], words[i + 1]};
    for (unsigned round = 0; round < 4; ++round) {
      unsigned __int128 product = (halves[round % 2] + 8 * i * key[4]) ^ key[round];
      product *= 0x9e3779b97f4a7c15;
      halves[1 - round % 2] ^= uint64_t(product) ^ uint64_t(product >> 64);
    }
    sum = {sum.first + halves[0], sum.second + halves[1]};
  }
  return sum;
}

Digest sum_of(const Record *record, unsigned index) {
  Digest sum;
  for (const uint64_t *part : record->parts[index])
    sum = {sum.first + part[0], sum.second + part[1]};
  return sum;
}

} // namespace

CASE(the_search_finds_what_the_host_finds, "alone") {
  Random random(1);
  Record *record = new_record();
  CUfunction kernel = load(SEARCH_KERNEL);
  search_parameters search = search_for(record);
  CUdeviceptr memory = address(PLAIN(GiB));
  for (unsigned count : {1U, 300U, 300U, 2000U}) {
    Words words = random_words(random, 64 * MiB);
    size_t first = 1;
    for (unsigned i = 0; i < count; ++i) {
      size_t length = i % 100 ? random.size(1, 16 * KiB) : 32 * KiB;
      record->pieces[i] = {memory + 8 * first, 8 * length};
      // Just outside a piece lie pointers that it must not count.
      words.at(first - 1) = words.at(first + length) = search.targets[0].address;
      size_t places[] = {0, length - 1, random.below(length)};
      if (random.percent(60)) words[first + places[i % 3]] = word_near_an_edge(random, search);
      first += length + 1;
    }
    OK(cuMemcpyHtoD(memory, words.data(), 8 * words.size()));
    memset(record->holds, 0, PIECES);
    memset(record->is_named, 0, TARGETS);
    run(kernel, count, 1, SEARCH_THREADS, &search);

    bool is_named[TARGETS] = {};
    for (unsigned i = 0; i < count; ++i) {
      bool holds = false;
      const uint64_t *piece = &words[(record->pieces[i].address - memory) / 8];
      for (const uint64_t *word = piece; word < piece + record->pieces[i].bytes / 8; ++word) {
        if (!lies_in(search.hull, *word)) continue;
        for (span range : search.ranges) holds |= lies_in(range, *word);
        for (unsigned j = 0; j < TARGETS; ++j) is_named[j] |= lies_in(search.targets[j], *word);
      }
      CHECK(record->holds[i] == holds, "piece %u of %u gave %d", i, count, record->holds[i]);
    }
    for (unsigned j = 0; j < TARGETS; ++j)
      CHECK(record->is_named[j] == is_named[j], "target %u gave %d", j, record->is_named[j]);
  }

  for (unsigned i = 0; i < PIECES; ++i) record->pieces[i] = {memory + i * 4 * KiB, 512};
  print_speed("8192 pieces of 512 bytes", PIECES * 512, kernel, PIECES, 1, SEARCH_THREADS, &search);
  for (unsigned i = 0; i < 4096; ++i) record->pieces[i] = {memory + i * 256 * KiB, 256 * KiB};
  print_speed("4096 pieces of 256 KiB", GiB, kernel, 4096, 1, SEARCH_THREADS, &search);
}

CASE(the_hash_is_that_of_the_host, "alone") {
  Random random(2);
  Record *record = new_record();
  CUfunction kernel = load(HASH_KERNEL);
  hash_parameters hash = {};
  hash.parts = address(record->parts);
  for (uint64_t &word : hash.key) word = random_word(random) | 1;
  CUdeviceptr memory = address(PLAIN(SPANS * 20 * MiB));

  // The first span's variants: a flipped bit, two chunks swapped, and other lengths.
  std::vector<Words> spans(SPANS, random_words(random, 6 * MiB));
  size_t count = spans[0].size();
  for (unsigned i = 1; i < SPANS - 2; ++i) {
    size_t at = i == 1 ? 0 : i == 2 ? count - 1 : random.below(count - MiB / 4);
    uint64_t *chunk = &spans[i][at / 2 * 2];
    if (i < SPANS / 2)
      spans[i][at] ^= uint64_t{1} << random.below(64);
    else
      std::swap_ranges(chunk, chunk + 2, chunk + (i % 2 ? 2 : MiB / 8));
  }
  spans[SPANS - 2].resize(2 * MiB / 8);
  spans[SPANS - 1].resize(20 * MiB / 8);
  for (unsigned i = 0; i < SPANS; ++i) {
    hash.spans[i] = {memory + i * 20 * MiB, 8 * spans[i].size()};
    OK(cuMemcpyHtoD(hash.spans[i].address, spans[i].data(), hash.spans[i].bytes));
  }
  run(kernel, HASH_BLOCKS, SPANS, HASH_THREADS, &hash);
  for (unsigned i = 0; i < SPANS; ++i) {
    Digest sum = sum_of(record, i), original = sum_of(record, 0);
    CHECK(sum == reference_hash(spans[i], hash.key), "span %u has another hash", i);
    CHECK(!i || (sum.first != original.first && sum.second != original.second),
          "the change to span %u left half of the hash as it was", i);
  }

  for (span &page : hash.spans) page.bytes = 20 * MiB;
  print_speed("1 page of 20 MiB", 20 * MiB, kernel, HASH_BLOCKS, 1, HASH_THREADS, &hash);
  print_speed("32 of them", SPANS * 20 * MiB, kernel, HASH_BLOCKS, SPANS, HASH_THREADS, &hash);
}
