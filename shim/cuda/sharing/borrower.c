#include "shim/cuda/sharing/borrower.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPEN "cuIpcOpenMemHandle"
#define IMPORT "cuMemImportFromShareableHandle"

struct block {
  struct block *next;
  struct ticket ticket;
  struct context *context;
  struct span span, pages;
  uint64_t mapped; /* bytes of the pages */
  unsigned openings;
  int connection;
};

struct page {
  struct page *next;
  uint64_t handle;
  unsigned references, mappings;
  bool is_exported;
  int connection;
};

struct mapping {
  struct mapping *next;
  uint64_t address;
  struct page *page;
};

/* The lock is held through the driver's calls that end a handle or an address, since another thread
 * may get the same one at once. A null list is read without it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *_Atomic blocks;
static struct page *_Atomic pages;
static struct mapping *mappings;

// NOLINTBEGIN(bugprone-macro-parentheses): a type
#define UNLINK(type, list, member)                                                                 \
  do {                                                                                             \
    type *before = (list);                                                                         \
    while (before != (member) && before->next != (member)) before = before->next;                  \
    if (before == (member))                                                                        \
      (list) = (member)->next;                                                                     \
    else                                                                                           \
      before->next = (member)->next;                                                               \
  } while (false)
// NOLINTEND(bugprone-macro-parentheses)

static CUresult refuse(const char *function, CUresult result, const char *cause) {
  static const char *_Atomic last_cause;
  log_line(atomic_exchange(&last_cause, cause) == cause ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR,
           "%s failed, because %s", function, cause);
  return result;
}

static CUresult explain(const char *function, int64_t status) {
  if (status == STATUS_INVALID)
    return refuse(function, CUDA_ERROR_INVALID_VALUE, "the exporter has freed that memory");
  if (status == STATUS_FULL)
    return refuse(function, CUDA_ERROR_MAP_FAILED,
                  "shared memory must be on the card, and the exporter has no room left there");
  return refuse(
      function, CUDA_ERROR_MAP_FAILED,
      "the exporter could not bring that memory from the host, as its card did not pause");
}

static CUresult begin_loan(const char *function, const struct ticket *ticket, int *connection,
                           struct loan_extent *extent) {
  struct terms terms;
  if (!ticket_is_intact(ticket))
    return refuse(function, CUDA_ERROR_INVALID_VALUE, "the handle is damaged");
  if ((*connection = ticket_connect(ticket->lender)) < 0) {
    const char *cause = errno == EACCES ? "the handle belongs to another user"
                        : errno == ECONNREFUSED
                            ? "the exporter has ended, or is in another network namespace"
                            : "no local socket to the exporter could be opened";
    return refuse(function, CUDA_ERROR_INVALID_VALUE, cause);
  }
  bool has_answered = ticket_send(*connection, ticket, sizeof *ticket, -1) &&
                      ticket_receive(*connection, &terms, sizeof terms, NULL);
  if (has_answered && terms.status == STATUS_OK) {
    *extent = terms.extent;
    return CUDA_SUCCESS;
  }
  ticket_hang_up(*connection);
  return has_answered ? explain(function, terms.status)
                      : refuse(function, CUDA_ERROR_INVALID_VALUE, "the exporter did not answer");
}

static CUresult import_next(const char *function, int connection,
                            CUmemGenericAllocationHandle *handle, uint64_t *bytes) {
  int descriptor = -1;
  if (!ticket_receive(connection, bytes, sizeof *bytes, &descriptor))
    return refuse(function, CUDA_ERROR_MAP_FAILED, "a page did not arrive from the exporter");
  CUresult result = driver_table.cuMemImportFromShareableHandle(
      handle, (void *)(uintptr_t)descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  close(descriptor);
  return result;
}

/* Blocks */

static CUresult map_pages(struct block *block, const struct loan_extent *extent) {
  CUdeviceptr base = 0;
  CUresult result = driver_table.cuMemAddressReserve(&base, extent->page_bytes, SLOT_BYTES, 0, 0);
  if (result != CUDA_SUCCESS) return result;
  block->pages = (struct span){base, extent->page_bytes};
  block->span = (struct span){base + extent->offset, extent->bytes};
  for (uint64_t i = 0; i < extent->pages; i++) {
    CUmemGenericAllocationHandle handle = 0;
    uint64_t bytes = 0;
    if ((result = import_next(OPEN, block->connection, &handle, &bytes))) return result;
    result = driver_table.cuMemMap(base + block->mapped, bytes, 0, handle, 0);
    (void)driver_table.cuMemRelease(handle);
    if (result != CUDA_SUCCESS) return result;
    block->mapped += bytes;
  }
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, block->context->device->card.ordinal},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return driver_table.cuMemSetAccess(base, block->mapped, &access, 1);
}

/* Pages that the driver keeps mapped stay on loan. */
static CUresult end_block(struct block *block) {
  CUresult result =
      block->mapped ? driver_table.cuMemUnmap(block->pages.address, block->mapped) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS && block->pages.bytes)
    (void)driver_table.cuMemAddressFree(block->pages.address, block->pages.bytes);
  if (result == CUDA_SUCCESS) ticket_hang_up(block->connection);
  free(block);
  return result;
}

static bool open_again(const struct ticket *ticket, const struct context *context,
                       CUdeviceptr *address) {
  struct block *block = blocks;
  while (block &&
         (block->context != context || memcmp(&block->ticket, ticket, sizeof *ticket) != 0))
    block = block->next;
  if (!block) return false;
  block->openings++;
  *address = block->span.address;
  return true;
}

CUresult borrow_block(const struct ticket *ticket, struct context *context, CUdeviceptr *address) {
  static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
  SCOPED_LOCK(&opening);
  pthread_mutex_lock(&lock);
  bool is_open = open_again(ticket, context, address);
  pthread_mutex_unlock(&lock);
  if (is_open) return CUDA_SUCCESS;

  struct block *block = malloc(sizeof *block);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  *block = (struct block){.ticket = *ticket, .context = context, .openings = 1};
  struct loan_extent extent = {0};
  CUresult result = begin_loan(OPEN, ticket, &block->connection, &extent);
  if (result != CUDA_SUCCESS) {
    free(block);
    return result;
  }
  if ((result = map_pages(block, &extent)) != CUDA_SUCCESS) {
    (void)end_block(block);
    return result;
  }
  *address = block->span.address;
  pthread_mutex_lock(&lock);
  block->next = blocks;
  blocks = block;
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

static struct block *block_around(uint64_t address) {
  struct block *block = blocks;
  while (block && address - block->span.address >= block->span.bytes) block = block->next;
  return block;
}

bool borrowed_block_around(uint64_t address, struct span *span, struct context **context) {
  if (!blocks) return false;
  SCOPED_LOCK(&lock);
  const struct block *block = block_around(address);
  if (!block) return false;
  *span = block->span;
  *context = block->context;
  return true;
}

static CUresult remove_block(struct block *block) {
  UNLINK(struct block, blocks, block);
  return end_block(block);
}

CUresult borrowed_block_close(uint64_t address) {
  SCOPED_LOCK(&lock);
  struct block *block = block_around(address);
  if (!block || block->span.address != address) return CUDA_ERROR_INVALID_VALUE;
  return --block->openings ? CUDA_SUCCESS : remove_block(block);
}

void borrowed_blocks_close_context(const struct context *context) {
  if (!blocks) return;
  SCOPED_LOCK(&lock);
  for (struct block *block = blocks, *next = NULL; block; block = next) {
    next = block->next;
    if (block->context == context) (void)remove_block(block);
  }
}

/* Pages */

static struct page *page_of(uint64_t handle) {
  struct page *page = pages;
  while (page && !(page->references && page->handle == handle)) page = page->next;
  return page;
}

static void end_if_unused(struct page *page) {
  if (page->references || page->mappings || page->is_exported) return;
  UNLINK(struct page, pages, page);
  ticket_hang_up(page->connection);
  free(page);
}

CUresult borrow_page(const struct ticket *ticket, CUmemGenericAllocationHandle *handle) {
  KEEP_ERRNO;
  NO_CANCEL;
  struct loan_extent extent = {0};
  int connection = -1;
  CUresult result = begin_loan(IMPORT, ticket, &connection, &extent);
  if (result != CUDA_SUCCESS) return result;
  struct page *page = malloc(sizeof *page);
  result = page ? import_next(IMPORT, connection, handle, &extent.bytes) : CUDA_ERROR_OUT_OF_MEMORY;
  pthread_mutex_lock(&lock);
  /* The driver may give the same handle for the same memory. */
  struct page *same = result == CUDA_SUCCESS ? page_of(*handle) : NULL;
  if (same) same->references++;
  if (result == CUDA_SUCCESS && !same) {
    *page = (struct page){pages, *handle, .references = 1, .connection = connection};
    pages = page;
  } else {
    ticket_hang_up(connection);
    free(page);
  }
  pthread_mutex_unlock(&lock);
  return result;
}

/* If the host has no memory for the record, the loan never ends. */
void borrowed_note_map(uint64_t address, uint64_t handle) {
  if (!pages) return;
  SCOPED_LOCK(&lock);
  struct page *page = page_of(handle);
  struct mapping *mapping = page ? malloc(sizeof *mapping) : NULL;
  if (page) page->mappings++;
  if (!mapping) return;
  *mapping = (struct mapping){mappings, address, page};
  mappings = mapping;
}

void borrowed_note_retain(uint64_t address) {
  CUdeviceptr start = 0;
  if (!pages) return;
  SCOPED_LOCK(&lock);
  if (driver_table.cuMemGetAddressRange_v2(&start, NULL, address) != CUDA_SUCCESS) start = address;
  for (const struct mapping *mapping = mappings; mapping; mapping = mapping->next)
    mapping->page->references += mapping->address == start;
}

void borrowed_note_export(uint64_t handle) {
  if (!pages) return;
  SCOPED_LOCK(&lock);
  struct page *page = page_of(handle);
  if (page) page->is_exported = true;
}

CUresult borrowed_unmap(struct span span) {
  if (!pages) return driver_table.cuMemUnmap(span.address, span.bytes);
  SCOPED_LOCK(&lock);
  CUresult result = driver_table.cuMemUnmap(span.address, span.bytes);
  for (struct mapping **link = &mappings, *mapping = NULL; !result && (mapping = *link);) {
    if (mapping->address - span.address >= span.bytes) {
      link = &mapping->next;
      continue;
    }
    *link = mapping->next;
    mapping->page->mappings--;
    end_if_unused(mapping->page);
    free(mapping);
  }
  return result;
}

CUresult borrowed_release(uint64_t handle) {
  if (!pages) return driver_table.cuMemRelease(handle);
  SCOPED_LOCK(&lock);
  CUresult result = driver_table.cuMemRelease(handle);
  struct page *page = result == CUDA_SUCCESS ? page_of(handle) : NULL;
  if (!page) return result;
  page->references--;
  end_if_unused(page);
  return result;
}
