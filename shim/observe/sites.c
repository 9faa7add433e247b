#include "shim/observe/sites.h"

#include "shim/base/counters.h"
#include "shim/base/scope.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKET_BITS = 16, SITE_BITS = 10, SITES = 1 << SITE_BITS };

struct site {
  const void *caller;
  uint64_t bytes, count;
};

struct entry {
  struct entry *next;
  struct site *site;
  uint64_t address, bytes;
  uint8_t library;
};

/* Only a process with a device takes it, and the child of such a process only forwards. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct book {
  struct entry *buckets[1 << BUCKET_BITS];
  struct site sites[SITES + 1]; /* the last is for callers that are unknown or found no place */
  uint64_t bytes, peak;
  struct site at_peak[HOLDERS_MAX]; /* zero once given */
} * books[DEVICES_MAX];

static size_t slot(uint64_t key, int bits) {
  return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}

static struct site *site_of(struct book *book, const void *caller) {
  for (size_t probe = 0; caller && probe < SITES; probe++) {
    struct site *site = &book->sites[(slot((uintptr_t)caller, SITE_BITS) + probe) % SITES];
    if (!site->caller) site->caller = caller;
    if (site->caller == caller) return site;
  }
  return &book->sites[SITES];
}

static void find_largest(const struct book *book, struct site largest[HOLDERS_MAX]) {
  memset(largest, 0, HOLDERS_MAX * sizeof *largest);
  for (size_t i = 0; i <= SITES; i++) {
    struct site site = book->sites[i];
    for (size_t place = 0; place < HOLDERS_MAX && site.bytes; place++) {
      if (site.bytes <= largest[place].bytes) continue;
      struct site smaller = largest[place];
      largest[place] = site;
      site = smaller;
    }
  }
}

static void drop(struct book *book, struct entry **link, uint64_t address, uint8_t library) {
  while (*link) {
    struct entry *entry = *link;
    if (address ? entry->address != address : entry->library != library) {
      link = &entry->next;
      continue;
    }
    entry->site->bytes -= entry->bytes;
    entry->site->count--;
    book->bytes -= entry->bytes;
    *link = entry->next;
    free(entry);
  }
}

void sites_add(int device, uint64_t address, uint64_t bytes, uint8_t library, const void *caller) {
  SCOPED_LOCK(&lock);
  if (!books[device]) books[device] = calloc(1, sizeof *books[device]);
  struct book *book = books[device];
  struct entry *entry = book ? malloc(sizeof *entry) : NULL;
  if (!entry) return;
  struct entry **bucket = &book->buckets[slot(address, BUCKET_BITS)];
  *entry = (struct entry){*bucket, site_of(book, caller), address, bytes, library};
  *bucket = entry;
  entry->site->bytes += bytes;
  entry->site->count++;
  book->bytes += bytes;
  if (book->bytes <= book->peak + book->peak / 16) return;
  book->peak = book->bytes;
  find_largest(book, book->at_peak);
}

void sites_remove(int device, uint64_t address, uint8_t library) {
  SCOPED_LOCK(&lock);
  struct book *book = books[device];
  if (book && address) drop(book, &book->buckets[slot(address, BUCKET_BITS)], address, library);
  for (size_t i = 0; book && !address && i < 1 << BUCKET_BITS; i++)
    drop(book, &book->buckets[i], 0, library);
}

static struct holder_list list(int device, bool at_failure) {
  struct site largest[HOLDERS_MAX] = {0};
  pthread_mutex_lock(&lock);
  struct book *book = books[device];
  if (book && at_failure) find_largest(book, largest);
  if (book && !at_failure) {
    memcpy(largest, book->at_peak, sizeof largest);
    memset(book->at_peak, 0, sizeof largest);
  }
  pthread_mutex_unlock(&lock);
  struct holder_list found = {.device = device, .at_failure = at_failure};
  for (; found.count < HOLDERS_MAX && largest[found.count].bytes; found.count++) {
    const struct site *site = &largest[found.count];
    found.rows[found.count] = (struct holder){.bytes = site->bytes, .count = site->count};
    name_function(site->caller, found.rows[found.count].where);
  }
  return found;
}

struct holder_list sites_now(int device) {
  return list(device, true);
}
struct holder_list sites_new_peak(int device) {
  return list(device, false);
}
