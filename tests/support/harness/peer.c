#include "tests/support/harness/peer.h"

#include "tests/integration/locations.h"
#include "tests/support/harness/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void reply(CUresult code) { EQUAL(write(STDIN_FILENO, &code, sizeof code), sizeof code); }

static struct block {
  CUdeviceptr address;
  size_t bytes;
  uint8_t mark;
} blocks[16];
static size_t count;

static void mark(struct block *block) {
  static uint8_t marks;
  OK(sim_paint(NULL, block->address, block->bytes, block->mark = ++marks, 0));
}

static CUresult obey(size_t order) {
  if (order == PARK_WORK) return sim_parked(NULL, 0, 0, GATE);
  CUresult code = CUDA_SUCCESS;
  if (order > PARK_WORK) {
    for (struct block *block = blocks; block < blocks + count; block++) {
      expect_bytes(block->address, block->bytes, block->mark, NULL);
      if (order == CHANGE_BLOCKS) mark(block);
    }
  } else if (order) {
    EXPECT(count < COUNT(blocks));
    blocks[count].bytes = order;
    code = try_take(&blocks[count].address, order, NULL);
    if (code == CUDA_SUCCESS) mark(&blocks[count++]);
  } else {
    EXPECT(count > 0);
    code = try_give(blocks[--count].address, NULL);
  }
  OK(cuCtxSynchronize());
  return code;
}

/* An order is the size to allocate, 0 to free, or one of those in peer.h. */
CASE(obey_orders, HELPER) {
  start();
  reply(CUDA_SUCCESS);
  for (size_t order = 0; read(STDIN_FILENO, &order, sizeof order) > 0;) {
    reply(obey(order));
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (order == KEEP_CHECKING && !poll(&input, 1, 5)) OK(obey(order));
  }
}

struct peer peer_start(const char *setting) {
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
  struct peer peer = {fork(), ends[0]};
  EXPECT(peer.process >= 0);
  if (!peer.process) {
    EXPECT(dup2(ends[1], STDIN_FILENO) >= 0 && (!setting || putenv((char *)setting) == 0));
    exec_helper("obey_orders");
  }
  close(ends[1]);
  OK(peer_answer(peer));
  return peer;
}

void peer_ask(struct peer peer, size_t bytes) {
  EQUAL(write(peer.socket, &bytes, sizeof bytes), sizeof bytes);
}

bool peer_has_answered(struct peer peer) {
  return poll(&(struct pollfd){.fd = peer.socket, .events = POLLIN}, 1, 0) == 1;
}

CUresult peer_answer(struct peer peer) {
  CUresult code = CUDA_ERROR_UNKNOWN;
  EQUAL(read(peer.socket, &code, sizeof code), sizeof code);
  return code;
}

void peer_take(struct peer peer, size_t bytes) {
  peer_ask(peer, bytes);
  OK(peer_answer(peer));
}

void peer_give(struct peer peer) { peer_take(peer, 0); }

void peer_end(struct peer peer) {
  close(peer.socket);
  EQUAL(wait_for(peer.process), 0);
}

void peer_kill(struct peer peer) {
  EXPECT(kill(peer.process, SIGKILL) == 0);
  EQUAL(wait_for(peer.process), 128 + SIGKILL);
  close(peer.socket);
}

void peer_stop(struct peer peer) {
  int ledger = open(SHARED_LEDGER, O_RDWR | O_CLOEXEC);
  EXPECT(fcntl(ledger, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_len = 1}) == 0);
  EXPECT(kill(peer.process, SIGSTOP) == 0);
  EXPECT(waitpid(peer.process, NULL, WUNTRACED) == peer.process);
  /* Closing the file would drop this process's own record. */
  EXPECT(fcntl(ledger, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK, .l_len = 1}) == 0);
}

size_t waiters(void) { return occurrences(output_of(0, GPUSHIM_COMMAND, "status"), "so far"); }
