#include "shim/cuda/paging/sources.h"

#include "shim/base/scope.h"
#include "shim/cuda/paging/pinned.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define WHOLE_BYTES MIB
#define HEAD_BYTES (16 * KIB)
/* Words in memory get offsets beyond those of any argument. */
#define FIRST_OFFSET (32 * KIB)
/* The most places in pinned memory that one call is followed to. */
enum { PLACES_MAX = 1024 };

struct search {
  struct usage *usage;
  size_t place_count;
  struct span places[PLACES_MAX]; /* a pointer into one of these leads to nothing new */
  char buffer[HEAD_BYTES];
};

/* Reads with process_vm_readv, which reports a bad address where a load would crash, and sets
 * `*bytes` to what it got. If a sandbox forbids that call, the memory is read directly, as the
 * driver is about to do. */
static const void *fetch(struct search *search, uint64_t address, uint64_t *bytes) {
  struct iovec ours = {search->buffer, *bytes}, theirs = {(void *)(uintptr_t)address, *bytes};
  ssize_t got = process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0);
  if (got < 0 && errno != EFAULT) return theirs.iov_base;
  *bytes = got < 0 ? 0 : (uint64_t)got;
  return search->buffer;
}

/* Returns whether it held a pointer. */
static bool search_span(struct search *search, struct span span, bool is_mapped, bool is_stored) {
  bool found = false;
  for (uint64_t done = 0; done < span.bytes; done += HEAD_BYTES) {
    if (done && !found && span.bytes > WHOLE_BYTES) break;
    uint64_t bytes = lesser(span.bytes - done, HEAD_BYTES);
    const void *start = is_mapped ? (const void *)(uintptr_t)(span.address + done)
                                  : fetch(search, span.address + done, &bytes);
    struct word first = {
        .offset = (uint32_t)(FIRST_OFFSET + done), .passes = 1, .is_stored = is_stored};
    found |= usage_scan(search->usage, start, bytes, first);
    if (bytes < HEAD_BYTES) break;
  }
  return found;
}

/* Only words that are aligned where they are, or will be, can be loaded as pointers. */
static struct span aligned_as(struct span span, uint64_t address) {
  uint64_t skipped = round_up(address, sizeof(uint64_t)) - address;
  return (struct span){span.address + skipped, minus(span.bytes, skipped)};
}

static bool search_pinned(struct search *search, const struct pinned *pinned, struct span span,
                          bool is_stored) {
  struct span on_host = {pinned->host_address + (span.address - pinned->span.address),
                         lesser(span.bytes, minus(span_end(pinned->span), span.address))};
  return search_span(search, on_host, !pinned->is_registered, is_stored);
}

static bool was_searched(const struct search *search, uint64_t address) {
  for (size_t i = 0; i < search->place_count; i++)
    if (address - search->places[i].address < search->places[i].bytes) return true;
  return false;
}

/* A long allocation is searched only from the address on, since it may be an allocator's pool. What
 * is reached through a stored pointer can change unseen, so it escapes for good. */
static void search_place(struct search *search, struct source source) {
  uint64_t address = source.from.address;
  const struct pinned *pinned = was_searched(search, address) ? NULL : pinned_enter(address);
  if (!pinned) return;
  if (search->place_count == PLACES_MAX) {
    search->usage->blind_spot = "a call reaches too many places in pinned memory";
  } else {
    if (pinned->span.bytes <= WHOLE_BYTES) address = pinned->span.address;
    struct span span = {address, span_end(pinned->span) - address};
    bool found = search_pinned(search, pinned, aligned_as(span, address), source.is_stored);
    if (found && source.is_stored) usage_note_store(search->usage, (struct span){0});
    if (!found && span.bytes > WHOLE_BYTES) span.bytes = HEAD_BYTES;
    search->places[search->place_count++] = span;
  }
  pinned_leave(pinned);
}

static bool is_device_memory(uint64_t address) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void *value = &type;
  return driver_table.cuPointerGetAttributes(1, &attribute, &value, address) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_DEVICE;
}

static void search_upload(struct search *search, struct source source) {
  struct span span = aligned_as(source.from, source.to.address);
  const struct pinned *pinned = pinned_enter(source.from.address);
  bool found = pinned ? search_pinned(search, pinned, span, true)
                      : !is_device_memory(span.address) && search_span(search, span, false, true);
  if (pinned) pinned_leave(pinned);
  if (found) usage_note_store(search->usage, source.to);
}

/* Searching adds sources, and so moves their array. */
void sources_search(struct usage *usage) {
  KEEP_ERRNO;
  struct search *search = malloc(sizeof *search);
  if (!search) {
    usage->failure = CUDA_ERROR_OUT_OF_MEMORY;
    return;
  }
  search->usage = usage;
  search->place_count = 0;
  for (size_t i = 0; i < usage->source_count && !usage->blind_spot; i++)
    (usage->sources[i].from.bytes ? search_upload : search_place)(search, usage->sources[i]);
  free(search);
}
