/* The bytes of physical memory, kept as extents: a fill costs one node however long it is. */
#include "tests/support/sim/driver.h"
#include <sys/mman.h>
#include <unistd.h>

#define EACH_BYTE 0x01010101U
enum { GLANCE = 4096 };

/* Either a repeated pattern, lowest byte first, or `data`. */
typedef struct Extent {
  Node range;
  uint32_t pattern;
  uint8_t *data;
} Extent;

static uint32_t advanced(uint32_t pattern, uint64_t bytes) {
  unsigned shift = 8 * (unsigned)(bytes % 4);
  return shift ? pattern >> shift | pattern << (32 - shift) : pattern;
}

/* A view of the longest uniform piece at `offset`, of at most `bytes`. */
static Extent piece_at(const Memory *memory, uint64_t offset, uint64_t bytes) {
  Extent piece = {.range.size = bytes, .pattern = SIM_DIRTY * EACH_BYTE};
  const Extent *extent = tree_containing(memory->extents, offset);
  if (memory->host) {
    piece.data = memory->host + offset;
  } else if (extent) {
    uint64_t skipped = offset - extent->range.start;
    piece.range.size = smaller(bytes, extent->range.size - skipped);
    piece.pattern = advanced(extent->pattern, skipped);
    piece.data = extent->data ? extent->data + skipped : NULL;
  } else {
    const Node *next = tree_from(memory->extents, offset);
    if (next) piece.range.size = smaller(bytes, next->start - offset);
  }
  return piece;
}

static Extent *extent_new(uint64_t offset, const Extent *piece) {
  Extent *extent = NEW(Extent);
  *extent =
      (Extent){.range = {.start = offset, .size = piece->range.size}, .pattern = piece->pattern};
  if (piece->data)
    extent->data = memcpy(allocate(piece->range.size, 1), piece->data, piece->range.size);
  return extent;
}

static void split_at(Memory *memory, uint64_t offset) {
  Extent *head = tree_containing(memory->extents, offset);
  if (!head || head->range.start == offset) return;
  Extent rest = piece_at(memory, offset, UINT64_MAX);
  Extent *tail = extent_new(offset, &rest);
  tree_remove(&memory->extents, &head->range);
  head->range.size = offset - head->range.start;
  if (head->data) head->data = resize(head->data, head->range.size, 1);
  tree_insert(&memory->extents, &head->range);
  tree_insert(&memory->extents, &tail->range);
}

static void erase(Memory *memory, uint64_t offset, uint64_t end) {
  split_at(memory, offset);
  split_at(memory, end);
  for (;;) {
    Extent *extent = tree_from(memory->extents, offset);
    if (!extent || extent->range.start >= end) return;
    tree_remove(&memory->extents, &extent->range);
    free(extent->data);
    free(extent);
  }
}

static void store(Memory *memory, uint64_t offset, const Extent *piece) {
  uint64_t bytes = piece->range.size;
  Extent old = piece_at(memory, offset, bytes);
  if (!old.data || old.range.size < bytes) {
    Extent *extent = extent_new(offset, piece);
    erase(memory, offset, offset + bytes);
    tree_insert(&memory->extents, &extent->range);
  } else if (piece->data) {
    memmove(old.data, piece->data, bytes);
  } else if (piece->pattern == advanced(piece->pattern, 1)) {
    memset(old.data, (uint8_t)piece->pattern, bytes);
  } else {
    for (uint64_t i = 0; i < bytes; i++) old.data[i] = (uint8_t)advanced(piece->pattern, i);
  }
}

Memory *memory_new(void) {
  Memory *memory = NEW(Memory);
  memory->references = 1;
  return memory;
}

void memory_release(Memory *memory) {
  if (--memory->references) return;
  erase(memory, 0, UINT64_MAX);
  if (memory->shared_bytes) {
    munmap(memory->host, memory->shared_bytes);
    close(memory->file);
  }
  free(memory);
}

void memory_share(Memory *memory, uint64_t bytes, int file) {
  if (memory->shared_bytes) return;
  if (file < 0 &&
      ((file = memfd_create("sim-pages", MFD_CLOEXEC)) < 0 || ftruncate(file, (off_t)bytes) != 0))
    die("no file for exported memory");
  Memory shared = {.host = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)};
  if (shared.host == MAP_FAILED) die("exported memory cannot be mapped");
  for (const Node *range = tree_from(memory->extents, 0); range;
       range = tree_from(memory->extents, range->start + range->size))
    memory_copy(&shared, range->start, memory, range->start, range->size);
  erase(memory, 0, UINT64_MAX);
  memory->host = shared.host;
  memory->shared_bytes = bytes;
  memory->file = file;
}

void memory_fill(Memory *memory, uint64_t offset, uint64_t bytes, uint32_t pattern) {
  store(memory, offset, &(Extent){.range.size = bytes, .pattern = pattern});
}

void memory_copy(Memory *to, uint64_t to_offset, const Memory *from, uint64_t from_offset,
                 uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    Extent piece = piece_at(from, from_offset + done, bytes - done);
    store(to, to_offset + done, &piece);
    done += piece.range.size;
  }
}

bool memory_holds(const Memory *memory, uint64_t offset, uint64_t bytes, uint8_t value) {
  for (uint64_t done = 0; done < bytes;) {
    Stretch piece = memory_stretch(memory, offset + done, bytes - done);
    uint64_t distinct = piece.data ? piece.bytes : smaller(piece.bytes, 4);
    for (uint64_t i = 0; i < distinct; i++)
      if ((piece.data ? piece.data[i] : (uint8_t)advanced(piece.pattern, i)) != value) return false;
    done += piece.bytes;
  }
  return true;
}

Stretch memory_stretch(const Memory *memory, uint64_t offset, uint64_t bytes) {
  Extent piece = piece_at(memory, offset, bytes);
  if (!piece.data || piece.range.size < GLANCE)
    return (Stretch){piece.range.size, piece.pattern, piece.data};
  /* Memory of the host, and exported memory, are all data, though most of it repeats. */
  uint32_t pattern = 0;
  uint64_t repeated = 0;
  while (repeated + GLANCE <= piece.range.size &&
         !memcmp(piece.data + repeated, piece.data, sizeof pattern) &&
         !memcmp(piece.data + repeated, piece.data + repeated + sizeof pattern,
                 GLANCE - sizeof pattern))
    repeated += GLANCE;
  memcpy(&pattern, piece.data, sizeof pattern);
  return repeated ? (Stretch){repeated, pattern, NULL} : (Stretch){GLANCE, 0, piece.data};
}

uint64_t memory_word(const Memory *memory, uint64_t offset) {
  uint64_t word = 0;
  memory_copy(&(Memory){.host = (uint8_t *)&word}, 0, memory, offset, sizeof word);
  return word;
}
