/* PyTorch's allocator takes the descriptors of a shared tensor out of the exporter with
 * pidfd_getfd, which containers and Yama deny. Those that are tickets can be opened without it. */
#pragma once

/* Before the allocator may import a segment. */
void torch_prepare_import(void);
