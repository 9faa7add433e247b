/* Programs that are not linked to the driver: they open it themselves, through a plug-in or the
 * runtime, or never. */
#include "tests/integration/locations.h"
#include "tests/support/guests/guests.h"
#include "tests/support/harness/case.h"
#include "tests/support/sim/sim.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

static void *open_library(const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(HERE, "%s", dlerror());
  return library;
}

static void *symbol(void *library, const char *name) {
  void *address = dlsym(library, name);
  if (!address) fail(HERE, "%s was not found", name);
  return address;
}

#define FROM(library, function) AS(function, symbol(library, QUOTE_VALUE(function)))

CASE(nothing_happens_without_cuda, ALWAYS, .env = {"GPUSHIM_IDLE=banana", "GPUSHIM_MDOE=off"}) {
  EXPECT(dlsym(RTLD_DEFAULT, "cuserid") && dlsym(RTLD_NEXT, "getenv") && !dlerror());
  EXPECT(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
  EQUAL(thread_count(), 1);
}

CASE(a_probe_for_cuda_finds_none, ALWAYS) {
  EXPECT(!dlsym(RTLD_DEFAULT, "cuInit") && dlerror());
  EXPECT(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && dlerror());
  EXPECT(!dlsym(dlopen(NULL, RTLD_NOW), "cuGetProcAddress_v2") && dlerror());
}

#define FOREIGN_PROGRAM .env = {"GPUSHIM_LOG=debug", "LSAN_OPTIONS=detect_leaks=0"}

CASE(a_shell_is_silent, BARE | POOL, FOREIGN_PROGRAM) {
  const char *script = "test \"$(echo one | tr a-z A-Z)\" = ONE && test -z \"$(ls -A)\"";
  EQUAL(run_program((const char *[]){"sh", "-c", script, NULL}), 0);
}

CASE(python_is_silent, BARE | POOL, FOREIGN_PROGRAM) {
  const char *script = "import ctypes, os; assert ctypes.CDLL(None).getpid() == os.getpid()";
  int status = run_program((const char *[]){"python3", "-c", script, NULL});
  if (status == 127) skip("Python is not installed");
  EQUAL(status, 0);
}

static void use_driver(void *driver) {
  CUcontext context = NULL;
  CUdeviceptr block = 0;
  EQUAL(FROM(driver, cuInit)(0), CUDA_SUCCESS);
  EQUAL(FROM(driver, cuDevicePrimaryCtxRetain)(&context, 0), CUDA_SUCCESS);
  EQUAL(FROM(driver, cuCtxSetCurrent)(context), CUDA_SUCCESS);
  EQUAL(FROM(driver, cuMemAlloc)(&block, MIB), CUDA_SUCCESS);
  EQUAL(FROM(driver, cuMemFree)(block), CUDA_SUCCESS);
  EQUAL(FROM(driver, sim_count_objects)().blocks, running(POOLING));
}

CASE(the_driver_is_opened_locally, ALWAYS) { use_driver(open_library("libcuda.so.1")); }

CASE(the_driver_is_closed_before_it_starts, ALWAYS) {
  void *driver = open_library("libcuda.so.1");
  symbol(driver, "cuMemAlloc_v2");
  EQUAL(dlclose(driver), 0);
  open_library("libchain-a.so"); /* may take the driver's addresses */
  use_driver(open_library("libcuda.so.1"));
}

CASE(the_driver_is_closed_with_memory_idle, ALWAYS, .env = {"GPUSHIM_IDLE=200ms"}) {
  void *driver = open_library("libcuda.so.1");
  use_driver(driver);
  EQUAL(dlclose(driver), 0);
  sleep_ms(400);
  use_driver(open_library("libcuda.so.1"));
}

CASE(a_local_plugin_is_hooked, ALWAYS) {
  void *plugin = open_library("libplugin.so");
  EQUAL(FROM(plugin, plugin_allocate_and_free)(), CUDA_SUCCESS);
  EQUAL(FROM(plugin, sim_count_objects)().blocks, running(POOLING));
}

CASE(a_local_plugin_searches_its_own_scope, ALWAYS) {
  void *plugin = open_library("libplugin.so");
  void *(*look_up)(void *, const char *) = FROM(plugin, plugin_look_up);
  EXPECT(!dlsym(RTLD_DEFAULT, "plugin_look_up"));
  EXPECT(is_in("libplugin", look_up(RTLD_DEFAULT, "plugin_look_up")));
  EXPECT(!look_up(RTLD_NEXT, "plugin_look_up"));
  EXPECT(is_in("libcuda", look_up(RTLD_DEFAULT, "cuDeviceGetName")));
  EXPECT(is_in("libcuda", look_up(RTLD_NEXT, "cuDeviceGetName")));
  EXPECT(is_in(running(BARE) ? "libcuda" : "libgpushim", look_up(RTLD_DEFAULT, "cuMemAlloc_v2")));
}

/* Going through a runtime makes the library walk the stack. */
CASE(an_allocation_leaves_the_loader_alone, ALWAYS) {
  if (is_sanitized()) skip("the sanitizers load libgcc_s");
  void *runtime = open_library(FRAMEWORK_RUNTIME);
  int (*allocate)(const void *, uint64_t) = FROM(runtime, hook_allocate);
  EXPECT(allocate(NULL, 0) == 0); /* starts the library, and allocates nothing */
  EXPECT(!dlopen("libmissing.so", RTLD_NOW));
  EXPECT(allocate(NULL, MIB));
  EXPECT(dlerror());
  EXPECT(!dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_NOLOAD));
}

struct search {
  const char *library;
  const void *address;
};

static int holds_address(struct dl_phdr_info *object, size_t size, void *argument) {
  const struct search *search = argument;
  (void)size;
  if (!strstr(object->dlpi_name, search->library)) return 0;
  for (size_t i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && segment->p_flags & PF_W &&
        memmem((const void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz,
               &search->address, sizeof search->address))
      return 1;
  }
  return 0;
}

/* The runtime does not start on the simulated driver, but it looks everything up before it gives
 * up, and keeps the answers in its data. */
CASE(the_real_runtime_gets_the_hooks, BARE | POOL, .env = {"LSAN_OPTIONS=detect_leaks=0"},
     .each = {"RUNTIME=shared", "RUNTIME=static"}) {
  static const char *const names[] = {
      "cuMemAlloc_v2",  "cuMemFree_v2",         "cuMemAllocAsync",    "cuMemAllocFromPoolAsync",
      "cuMemFreeAsync", "cuMemAllocAsync_ptsz", "cuMemFreeAsync_ptsz"};
  const char *path = setting_is("RUNTIME", "shared") ? SHARED_RUNTIME : STATIC_RUNTIME;
  if (!*path) skip("no CUDA toolkit was found");
  void *runtime = open_library(path);
  (void)AS(runtime_free,
           symbol(runtime, setting_is("RUNTIME", "shared") ? "cudaFree" : "runtime_free"))(NULL);
  void *driver = open_library("libcuda.so.1");
  AT_LEAST(FROM(driver, sim_calls)("cuGetProcAddress"), 100);
  for (size_t i = 0; i < COUNT(names); i++) {
    struct search search = {basename(path), symbol(driver, names[i])};
    EXPECT(is_in(running(BARE) ? "libcuda" : "libgpushim", search.address));
    if (!dl_iterate_phdr(holds_address, &search))
      fail(HERE, "the runtime has another %s", names[i]);
  }
}
