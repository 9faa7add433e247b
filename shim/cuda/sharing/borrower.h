/* Memory that this process has borrowed from another with a ticket. A loan that fails is explained
 * in the log, and gives CUDA_ERROR_INVALID_VALUE or CUDA_ERROR_MAP_FAILED. Every call keeps
 * errno. */
#pragma once

#include "shim/cuda/context.h"
#include "shim/cuda/sharing/ticket.h"

/* Blocks, as cuIpcOpenMemHandle gives them to the current context. */

CUresult borrow_block(const struct ticket *ticket, struct context *context, CUdeviceptr *address);
/* False if no borrowed block includes the address. */
bool borrowed_block_around(uint64_t address, struct span *block, struct context **context);
/* Undoes one borrow_block of the block that starts at `address`; the last one ends the loan. The
 * caller must have waited for the work that uses the block. */
CUresult borrowed_block_close(uint64_t address);
/* Ends the loans of all blocks that were opened in a context which is now gone. */
void borrowed_blocks_close_context(const struct context *context);

/* Pages, as cuMemImportFromShareableHandle gives them. The handle is the driver's, and the loan
 * lasts until the page is both released and unmapped. The borrowed_note_ functions ignore memory
 * that is not borrowed. */

CUresult borrow_page(const struct ticket *ticket, CUmemGenericAllocationHandle *handle);
void borrowed_note_map(uint64_t address, uint64_t handle);
void borrowed_note_retain(uint64_t address);
/* The page is being exported again. Nothing tells when that use ends, so the loan never does. */
void borrowed_note_export(uint64_t handle);
/* These make the driver's cuMemUnmap and cuMemRelease, for any memory, and end the loans that are
 * then unused. */
CUresult borrowed_unmap(struct span span);
CUresult borrowed_release(uint64_t handle);
