/* Memory that this process has borrowed with a ticket. A failure gets the driver's code for a bad
 * handle, or for a full card, and a line in the log. Every call keeps errno. */
#pragma once

#include "shim/cuda/context.h"
#include "shim/cuda/sharing/ticket.h"

/* Blocks, as cuIpcOpenMemHandle gives them to the current context. */

CUresult borrow_block(const struct ticket *ticket, struct context *context, CUdeviceptr *address);
/* False if no borrowed block includes the address. */
bool borrowed_block_around(uint64_t address, struct span *block, struct context **context);
/* Takes back one opening of the block that starts here, whose work is done. */
CUresult borrowed_block_close(uint64_t address);
/* The context is gone, and its blocks go with it. */
void borrowed_blocks_close_context(const struct context *context);

/* Pages, as cuMemImportFromShareableHandle gives them. The handle is the driver's, and the loan
 * lasts until it is both released and unmapped. The notes pass over any other memory. */

CUresult borrow_page(const struct ticket *ticket, CUmemGenericAllocationHandle *handle);
void borrowed_note_map(uint64_t address, uint64_t handle);
void borrowed_note_retain(uint64_t address);
/* The page is passed on to someone who never says when it is done with it. */
void borrowed_note_export(uint64_t handle);
/* These two make the driver's call, for any memory. */
CUresult borrowed_unmap(struct span span);
CUresult borrowed_release(uint64_t handle);
