#include "shim/cuda/sharing/ticket.h"

#include "shim/base/hash.h"
#include "shim/base/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MAGIC "gpushim1"

/* The lender serves one borrower at a time, and may have to wait for a pause. */
enum { LENDER_PATIENCE_S = 5, BORROWER_PATIENCE_S = 60 };

static uint64_t checksum_of(const struct ticket *ticket) {
  return hash_of(ticket, offsetof(struct ticket, checksum));
}

void ticket_seal(struct ticket *ticket) {
  memcpy(ticket->magic, MAGIC, sizeof ticket->magic);
  ticket->checksum = checksum_of(ticket);
}

bool ticket_is_ours(const struct ticket *ticket) {
  return !memcmp(ticket->magic, MAGIC, sizeof ticket->magic);
}

bool ticket_is_intact(const struct ticket *ticket) {
  return ticket_is_ours(ticket) && ticket->checksum == checksum_of(ticket);
}

/* A large model has thousands of pages, whose descriptors must not crowd out the program's own. */
static int make_room_beyond(int descriptor) {
  struct rlimit files;
  if (descriptor >= 0 && getrlimit(RLIMIT_NOFILE, &files) == 0 &&
      (rlim_t)descriptor > files.rlim_cur / 2 && files.rlim_cur < files.rlim_max) {
    files.rlim_cur = lesser(4 * files.rlim_cur, files.rlim_max);
    (void)setrlimit(RLIMIT_NOFILE, &files);
  }
  return descriptor;
}

static int keep_if(bool is_good, int descriptor) {
  if (is_good) return make_room_beyond(descriptor);
  int cause = errno;
  if (descriptor >= 0) close(descriptor);
  errno = cause;
  return -1;
}

/* Files */

int ticket_store(const struct ticket *ticket) {
  int file = kernel_memory_file("gpushim-ticket");
  return keep_if(file >= 0 && write(file, ticket, sizeof *ticket) == sizeof *ticket, file);
}

static bool is_ticket_sized(const struct stat *status) {
  return S_ISREG(status->st_mode) && status->st_size == sizeof(struct ticket);
}

bool ticket_load(int descriptor, struct ticket *ticket) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && is_ticket_sized(&status) &&
         pread(descriptor, ticket, sizeof *ticket, 0) == sizeof *ticket && ticket_is_ours(ticket);
}

int ticket_open_in(pid_t process, int descriptor) {
  char path[64];
  struct stat status;
  struct ticket ticket;
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)process, descriptor);
  if (stat(path, &status) != 0 || !is_ticket_sized(&status)) return -1;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return keep_if(file >= 0 && ticket_load(file, &ticket), file);
}

/* Connections */

/* The name is abstract, so nothing is left behind. */
static socklen_t address_of(uint64_t lender, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  int length =
      snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gpushim-%016" PRIx64, lender);
  return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static bool limit_waits(int connection, int seconds) {
  struct timeval limit = {.tv_sec = seconds};
  return setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
         setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0;
}

static bool is_own_user(int connection) {
  struct ucred peer;
  socklen_t length = sizeof peer;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return false;
  errno = EACCES;
  return peer.uid == geteuid();
}

int ticket_listen(uint64_t lender) {
  struct sockaddr_un address;
  socklen_t length = address_of(lender, &address);
  int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return keep_if(listener >= 0 && bind(listener, (struct sockaddr *)&address, length) == 0 &&
                     listen(listener, SOMAXCONN) == 0,
                 listener);
}

int ticket_accept(int listener) {
  int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  return keep_if(connection >= 0 && is_own_user(connection) &&
                     limit_waits(connection, LENDER_PATIENCE_S),
                 connection);
}

int ticket_connect(uint64_t lender) {
  struct sockaddr_un address;
  socklen_t length = address_of(lender, &address);
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  int result = -1;
  if (connection >= 0 && limit_waits(connection, BORROWER_PATIENCE_S))
    result = (int)TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, length));
  return keep_if(result == 0 && is_own_user(connection), connection);
}

void ticket_hang_up(int connection) {
  (void)shutdown(connection, SHUT_RDWR);
  close(connection);
}

union control {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
};

bool ticket_send(int connection, const void *message, size_t bytes, int descriptor) {
  union control control = {.bytes = {0}};
  struct iovec part = {(void *)(uintptr_t)message, bytes};
  struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
  if (descriptor >= 0) {
    header.msg_control = &control;
    header.msg_controllen = sizeof control;
    control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
  }
  return TEMP_FAILURE_RETRY(sendmsg(connection, &header, MSG_NOSIGNAL)) == (ssize_t)bytes;
}

bool ticket_receive(int connection, void *message, size_t bytes, int *descriptor) {
  union control control = {.bytes = {0}};
  struct iovec part = {message, bytes};
  struct msghdr header = {.msg_iov = &part,
                          .msg_iovlen = 1,
                          .msg_control = descriptor ? &control : NULL,
                          .msg_controllen = descriptor ? sizeof control : 0};
  bool is_whole =
      TEMP_FAILURE_RETRY(recvmsg(connection, &header, MSG_CMSG_CLOEXEC)) == (ssize_t)bytes &&
      !(header.msg_flags & MSG_TRUNC);
  if (!descriptor) return is_whole;
  *descriptor = -1;
  if (control.header.cmsg_type == SCM_RIGHTS &&
      control.header.cmsg_len == CMSG_LEN(sizeof *descriptor))
    memcpy(descriptor, CMSG_DATA(&control.header), sizeof *descriptor);
  return (*descriptor = keep_if(is_whole, *descriptor)) >= 0;
}
