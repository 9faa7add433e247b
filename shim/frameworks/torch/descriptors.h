/* To import a shared tensor, PyTorch's allocator copies the exporter's descriptors with
 * pidfd_getfd, which containers and Yama deny. A descriptor that holds a ticket can be opened
 * through /proc instead. */
#pragma once

/* Redirects libc10_cuda's calls of `syscall` to add that fallback. Call it before the allocator may
 * import a segment. */
void torch_prepare_import(void);
