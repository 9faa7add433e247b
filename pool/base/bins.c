#include "pool/base/bins.h"

enum { SMALLEST_LOG = 9, COLUMN_BITS = 3, BIN_COUNT = BIN_ROWS * BINS_PER_ROW, LOOKS = 8 };

static unsigned top_bit(uint64_t value) { return 63U - (unsigned)__builtin_clzll(value); }

static unsigned bin_of(uint64_t bytes) {
  unsigned log = top_bit(bytes);
  return (log - SMALLEST_LOG) * BINS_PER_ROW +
         (unsigned)(bytes >> (log - COLUMN_BITS)) % BINS_PER_ROW;
}

static struct bin_entry *entry_of(struct link *link) { return OWNER(link, struct bin_entry, link); }

void bins_add(struct bins *bins, struct bin_entry *entry, enum bin_end end) {
  unsigned bin = bin_of(entry->bytes);
  if (bins->first[bin]) {
    list_append(bins->first[bin], &entry->link);
    if (end == BIN_BACK) return;
  } else {
    list_init(&entry->link);
    bins->rows |= UINT64_C(1) << bin / BINS_PER_ROW;
    bins->columns[bin / BINS_PER_ROW] |= (uint8_t)(1U << bin % BINS_PER_ROW);
  }
  bins->first[bin] = &entry->link;
}

void bins_remove(struct bins *bins, struct bin_entry *entry) {
  unsigned bin = bin_of(entry->bytes);
  if (!list_is_empty(&entry->link)) {
    if (bins->first[bin] == &entry->link) bins->first[bin] = entry->link.next;
    list_remove(&entry->link);
    return;
  }
  unsigned row = bin / BINS_PER_ROW;
  bins->first[bin] = NULL;
  bins->columns[row] &= (uint8_t) ~(1U << bin % BINS_PER_ROW);
  if (!bins->columns[row]) bins->rows &= ~(UINT64_C(1) << row);
}

static struct bin_entry *first_above(const struct bins *bins, unsigned bin) {
  unsigned row = bin / BINS_PER_ROW;
  unsigned columns = bins->columns[row] & ~1U << bin % BINS_PER_ROW;
  if (!columns) {
    uint64_t rows = bins->rows & ~UINT64_C(1) << row;
    if (!rows) return NULL;
    row = (unsigned)__builtin_ctzll(rows);
    columns = bins->columns[row];
  }
  return entry_of(bins->first[row * BINS_PER_ROW + (unsigned)__builtin_ctz(columns)]);
}

struct bin_entry *bins_fit(const struct bins *bins, uint64_t bytes) {
  unsigned bin = bin_of(bytes);
  if (bin >= BIN_COUNT) return NULL;
  struct bin_entry *best = NULL;
  struct link *link = bins->first[bin];
  for (int looks = 0; link && looks < LOOKS; looks++) {
    struct bin_entry *entry = entry_of(link);
    if (entry->bytes == bytes) return entry;
    if (entry->bytes > bytes && (!best || entry->bytes < best->bytes)) best = entry;
    link = link->next == bins->first[bin] ? NULL : link->next;
  }
  return best ? best : first_above(bins, bin);
}

struct bin_entry *bins_next(const struct bins *bins, const struct bin_entry *entry) {
  uint64_t rows = bins->rows;
  if (entry) {
    unsigned bin = bin_of(entry->bytes);
    if (entry->link.next != bins->first[bin]) return entry_of(entry->link.next);
    unsigned row = bin / BINS_PER_ROW;
    unsigned columns = bins->columns[row] & ((1U << bin % BINS_PER_ROW) - 1);
    if (columns) return entry_of(bins->first[row * BINS_PER_ROW + top_bit(columns)]);
    rows &= (UINT64_C(1) << row) - 1;
  }
  if (!rows) return NULL;
  unsigned row = top_bit(rows);
  return entry_of(bins->first[row * BINS_PER_ROW + top_bit(bins->columns[row])]);
}
