#include "shim/frameworks/torch/c10.h"

#include "shim/frameworks/exports.h"
#include "shim/frameworks/holders.h"

#include <setjmp.h>
#include <string.h>
#include <unwind.h>

#define ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
#define EMPTY_CACHE                                                                                \
  "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator10emptyCacheESt4pairIyyE"

/* Every release has more virtual functions than this. */
enum { SLOTS_SEARCHED = 16 };

struct mempool_id {
  unsigned long long first, second;
};

typedef void emptier(void *allocator, struct mempool_id only);

/* emptyCache is not exported, and its slot in the vtable differs between releases. So it is found
 * by its mangled name, which also proves its signature. */
static emptier *find_emptier(const void *allocator) {
  const void *const *slots = *(const void *const *const *)allocator;
  emptier *function = NULL;
  for (size_t i = 0; i < SLOTS_SEARCHED && !function; i++)
    if (function_has_name(slots[i], EMPTY_CACHE))
      memcpy((void *)&function, (const void *)&slots[i], sizeof function);
  return function;
}

static _Thread_local jmp_buf *handler __attribute__((tls_model("initial-exec")));

/* A personality routine, which is C's way to write `catch (...)`. The second phase gets here once
 * PyTorch's destructors have released its lock. */
__attribute__((used, visibility("hidden"))) _Unwind_Reason_Code
c10_catch(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
          struct _Unwind_Exception *exception, struct _Unwind_Context *context);

_Unwind_Reason_Code c10_catch(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                              struct _Unwind_Exception *exception,
                              struct _Unwind_Context *context) {
  (void)version;
  (void)kind;
  (void)context;
  if (actions & _UA_FORCE_UNWIND) return _URC_CONTINUE_UNWIND;
  if (actions & _UA_SEARCH_PHASE) return _URC_HANDLER_FOUND;
  _Unwind_DeleteException(exception);
  longjmp(*handler, 1);
}

/* PyTorch throws if a kernel has faulted. Uncaught, that would end the program. */
__attribute__((noinline)) static bool try_to_empty(emptier *empty, void *allocator) {
  __asm__(".cfi_personality 0x1b, c10_catch"); /* 0x1b: a 32-bit offset from here */
  static const struct mempool_id every_pool;
  jmp_buf here;
  if (setjmp(here)) return false;
  handler = &here;
  empty(allocator, every_pool);
  handler = NULL;
  return true;
}

void *c10_address(void) { return export_after_ours(ALLOCATOR); }

bool c10_empty_cache(void) {
  void *_Atomic *variable = c10_address();
  void *allocator = variable ? *variable : NULL;
  emptier *empty = allocator ? find_emptier(allocator) : NULL;
  return empty && try_to_empty(empty, allocator);
}
