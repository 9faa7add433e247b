#include "shim/neighbours/host_room.h"

#include "pool/pool.h"
#include "shim/neighbours/self.h"

#define LEAST_RESERVE (512 * MIB)

static struct own {
  struct record_key key; /* its process is 0 until the first count */
  struct record record;
  struct record_file file;
  bool is_finished;
  uint64_t most_available; /* on the machine, with what gpushim has taken */
} own;

/* What gpushim's processes have taken: on the machine, and in each of this one's cgroups. */
struct sums {
  const struct host_memory *host;
  uint64_t on_machine;
  uint64_t pages[CGROUPS_MAX], buffers[CGROUPS_MAX];
};

static bool is_member(const struct host_share *share, uint64_t cgroup) {
  for (size_t i = 0; i < CGROUPS_MAX; i++)
    if (share->cgroups[i] == cgroup) return true;
  return false;
}

static void add_share(struct sums *sums, const struct host_share *share) {
  sums->on_machine = plus(sums->on_machine, plus(share->pages, share->buffers));
  for (size_t i = 0; i < sums->host->cgroup_count; i++) {
    if (!is_member(share, sums->host->cgroups[i].id)) continue;
    sums->pages[i] = plus(sums->pages[i], share->pages);
    sums->buffers[i] = plus(sums->buffers[i], share->buffers);
  }
}

static void add_record(void *sums, const struct record_key *key, const struct record *record) {
  if (key->kind == RECORD_HOST) add_share(sums, &record->host);
}

/* `unused` is free now, and `whole` would be if gpushim had taken none. */
static void narrow(struct host_room *room, enum host_reserve reserve, uint64_t unused,
                   uint64_t whole) {
  uint64_t kept = greater(LEAST_RESERVE, reserve == RESERVE_FIFTH ? whole / 5 : 0);
  room->left = lesser(room->left, minus(unused, kept));
  room->most = lesser(room->most, minus(whole, kept));
}

struct host_room host_room_now(enum host_reserve reserve) {
  static const uint8_t no_card[16];
  struct host_memory host = host_memory_read();
  struct sums sums = {.host = &host};
  SCOPED_LOCK(&neighbours_lock);
  /* A process can be moved to other cgroups. The next count tells the others. */
  for (size_t i = 0; i < CGROUPS_MAX && host.available; i++)
    own.record.host.cgroups[i] = host.cgroups[i].id;
  add_share(&sums, &own.record.host);
  (void)scan_others(&(struct scan){.uuid = no_card, .visit = add_record, .context = &sums});

  /* Ranks that share no records still must not take each other's fifth. */
  own.most_available = greater(own.most_available, plus(host.available, sums.on_machine));
  struct host_room room = {UINT64_MAX, UINT64_MAX};
  narrow(&room, reserve, host.available, own.most_available);
  for (size_t i = 0; i < host.cgroup_count; i++) {
    uint64_t by_kernel = host.cgroups[i].room;
    narrow(&room, reserve, minus(by_kernel, sums.pages[i]), plus(by_kernel, sums.buffers[i]));
  }
  return room;
}

/* `change` is modulo 2^64. */
static void count(enum host_kind kind, uint64_t change) {
  SCOPED_LOCK(&neighbours_lock);
  struct host_share share = own.record.host;
  *(kind == HOST_PAGES ? &share.pages : &share.buffers) += change;
  if (!own.key.process) self_describe(RECORD_HOST, NULL, &own.key, &own.record);
  own.record.host = share;
  if (!own.is_finished && (own.file.is_open || !folder_prepare(shared_folder())))
    folder_write(shared_folder(), &own.key, &own.file, &own.record);
}

void host_room_take(enum host_kind kind, uint64_t bytes) { count(kind, bytes); }
void host_room_give(enum host_kind kind, uint64_t bytes) { count(kind, 0 - bytes); }

void host_room_finish(void) {
  if (own.key.process) folder_remove(shared_folder(), &own.key);
  folder_close(&own.file);
  own.is_finished = true;
}

void host_room_after_fork(void) {
  folder_close(&own.file);
  own = (struct own){0};
}
