#include "shim/cuda/sharing/lender.h"

#include "shim/base/kernel.h"
#include "shim/base/log.h"
#include "shim/base/thread.h"
#include "shim/base/wait.h"
#include "shim/cuda/context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

/* For a loan that is being made when the process exits. */
#define EXIT_TIMEOUT (2 * CLOCK_SECOND)
/* While no descriptor is left for a connection. */
#define ACCEPT_RETRY (10 * MILLISECOND)

struct borrower {
  int connection;
  struct device *device;
  struct loan *loan; /* null until it has presented its ticket */
};

static struct {
  pthread_mutex_t lock; /* for the start */
  struct ticket blank;
  atomic_bool has_started, is_exiting;
  atomic_uint is_serving;
  int listener, events;
} own = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct exported {
  const struct device *device;
  uint64_t bytes;
  int descriptor;
};

static int export_frame(uint64_t handle, uint64_t bytes, void *argument) {
  struct exported *frame = argument;
  struct context *context = context_on(frame->device);
  struct context_scope scope;
  bool has_context = context && context_enter(context, SCOPE_CURRENT, &scope) == CUDA_SUCCESS;
  frame->bytes = bytes;
  CUresult result = driver_table.cuMemExportToShareableHandle(
      &frame->descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  if (has_context) context_leave(&scope);
  return (int)result;
}

static bool send_page(const struct borrower *borrower, size_t index) {
  struct exported frame = {borrower->device, .descriptor = -1};
  int status =
      pool_use_lent_frame(borrower->device->pool, borrower->loan, index, export_frame, &frame);
  if (status != STATUS_OK) {
    log_line(LOG_LEVEL_WARN, "could not export a page for another process (CUDA error %d)", status);
    return false;
  }
  bool is_sent =
      ticket_send(borrower->connection, &frame.bytes, sizeof frame.bytes, frame.descriptor);
  close(frame.descriptor);
  return is_sent;
}

/* False if there is no loan after all. */
static bool lend(struct borrower *borrower) {
  struct ticket ticket;
  struct terms terms = {.status = STATUS_INVALID};
  if (!ticket_receive(borrower->connection, &ticket, sizeof ticket, NULL)) return false;
  if (lender_has_issued(&ticket) && ticket.ordinal < DEVICES_MAX)
    borrower->device = device_find((CUdevice)ticket.ordinal);
  if (borrower->device)
    terms.status = pool_lend(borrower->device->pool, ticket.name, &borrower->loan, &terms.extent);
  bool is_lent =
      ticket_send(borrower->connection, &terms, sizeof terms, -1) && terms.status == STATUS_OK;
  for (size_t i = 0; is_lent && i < terms.extent.pages; i++) is_lent = send_page(borrower, i);
  return is_lent;
}

/* After its ticket, a borrower has nothing to say but that it has gone. */
static void attend(struct borrower *borrower) {
  if (!borrower->loan && lend(borrower)) return;
  if (borrower->loan) pool_end_loan(borrower->device->pool, borrower->loan);
  (void)epoll_ctl(own.events, EPOLL_CTL_DEL, borrower->connection, NULL);
  ticket_hang_up(borrower->connection);
  free(borrower);
}

static bool watch(int descriptor, struct borrower *borrower) {
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = borrower};
  return epoll_ctl(own.events, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void admit(void) {
  int connection = ticket_accept(own.listener);
  if (connection < 0) {
    if (errno != EACCES && errno != EAGAIN) clock_sleep(ACCEPT_RETRY);
    return;
  }
  struct borrower *borrower = calloc(1, sizeof *borrower);
  if (borrower) borrower->connection = connection;
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the kernel keeps the pointer
  if (borrower && watch(connection, borrower)) return;
  ticket_hang_up(connection);
  free(borrower);
}

/* Events come in the order in which they happened, so the pages that a borrower has given back are
 * free to leave before it gets the next ones. */
static void *serve(void *unused) {
  while (!own.is_exiting) {
    struct epoll_event event;
    int count = epoll_wait(own.events, &event, 1, -1);
    if (count < 0 && errno != EINTR) break;
    own.is_serving = true;
    if (count > 0 && !own.is_exiting) {
      if (event.data.ptr)
        attend(event.data.ptr);
      else
        admit();
    }
    own.is_serving = false;
    wake_all(&own.is_serving);
  }
  return unused;
}

/* Keeps the thread out of a driver that is shutting down. */
static void at_exit(void) {
  own.is_exiting = true;
  if (own.has_started && own.is_serving)
    (void)wait_while(&own.is_serving, true, clock_now() + EXIT_TIMEOUT);
}

static void close_sockets(void) {
  if (own.listener >= 0) close(own.listener);
  if (own.events >= 0) close(own.events);
}

/* A child that outlived this process would keep its borrowers waiting for an answer. */
static void in_child(void) {
  if (atomic_exchange(&own.has_started, false)) close_sockets();
}

static bool start(void) {
  uint64_t random[2];
  if (!kernel_random(random, sizeof random)) return false;
  own.blank = (struct ticket){.lender = random[0], .secret = random[1]};
  own.listener = ticket_listen(own.blank.lender);
  own.events = own.listener < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
  if (own.events >= 0 && watch(own.listener, NULL) && atexit(at_exit) == 0 &&
      pthread_atfork(NULL, NULL, in_child) == 0 && thread_start("gpushim-lender", serve, NULL))
    return true;
  KEEP_ERRNO;
  close_sockets();
  return false;
}

bool lender_issue(const struct device *device, struct memory_name name, struct ticket *ticket) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  SCOPED_LOCK(&own.lock);
  if (!own.has_started) own.has_started = start();
  if (!own.has_started) {
    if (!atomic_flag_test_and_set(&said))
      log_line(LOG_LEVEL_ERROR,
               "movable memory cannot be lent to other processes, because there is no local socket "
               "or thread to serve them (%s)",
               strerror(errno));
    return false;
  }
  *ticket = own.blank;
  ticket->name = name;
  ticket->ordinal = (uint64_t)device->card.ordinal;
  ticket_seal(ticket);
  return true;
}

bool lender_has_issued(const struct ticket *ticket) {
  return own.has_started && ticket_is_intact(ticket) && ticket->lender == own.blank.lender &&
         ticket->secret == own.blank.secret;
}
