#include "cli/probes.h"

#include "cli/findings.h"
#include "shim/base/nvml.h"
#include "shim/base/sizes.h"
#include "shim/base/symbols.h"
#include "shim/driver/host_locations.h"
#include "shim/options/options.h"

#include <cuda.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define DRIVER_NAME "libcuda.so.1"

#define FUNCTIONS(X)                                                                               \
  X(cuInit)                                                                                        \
  X(cuDriverGetVersion)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetName)                                                                               \
  X(cuDeviceTotalMem_v2)                                                                           \
  X(cuDeviceGetAttribute)

static struct {
#define X(name) __typeof__(name) *(name);
  FUNCTIONS(X)
#undef X
} driver;

static const char *error_name(CUresult result) {
  const char *name = NULL;
  return driver.cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

static bool load_driver(void) {
  void *handle = dlopen(DRIVER_NAME, RTLD_NOW);
  if (!handle) {
    finding(FINDING_PROBLEM, "driver", "no GPU can be used here: there is no NVIDIA driver (%s)",
            dlerror());
    advice("Run this on the machine with the GPU. If this is it, install the driver;");
    advice("in Docker, pass --gpus all.");
    return false;
  }
  bool is_whole = true;
#define X(name) is_whole &= dlsym_into(&driver.name, handle, #name);
  FUNCTIONS(X)
#undef X
  struct driver_addresses found;
  if (is_whole && driver_find(&found)) {
    driver_adopt(&found);
    return true;
  }
  finding(FINDING_PROBLEM, "driver", DRIVER_NAME " lacks basic functions");
  advice("Look for a stray copy of it on LD_LIBRARY_PATH.");
  return false;
}

static void check_version(void) {
  int version = 0;
  char release[96];
  if (driver.cuDriverGetVersion(&version) != CUDA_SUCCESS) return; /* cuInit will say why */
  bool has_release = nvml_driver_version(release, sizeof release);
  finding(version < OLDEST_DRIVER ? FINDING_PROBLEM : FINDING_OK, "driver", "CUDA %d.%d%s%s",
          version / 1000, version % 1000 / 10, has_release ? ", release " : "",
          has_release ? release : "");
  if (version < OLDEST_DRIVER) advice("gpushim needs a driver for CUDA 12.0 or later: upgrade it.");
  if (!has_release)
    finding(FINDING_NOTE, "driver",
            "NVML is not available, so an OOM cannot name processes that run without gpushim");
}

static void report_no_device(CUresult result) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    finding(FINDING_PROBLEM, "devices",
            "no GPU can be used: " DRIVER_NAME " is the toolkit's stub");
    advice("Take the stubs folder off LD_LIBRARY_PATH.");
  } else if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE) {
    finding(FINDING_PROBLEM, "devices", "no GPU can be used: the driver gives %s",
            error_name(result));
    advice("See what nvidia-smi says. After a driver upgrade, restart the machine.");
  } else if (visible) {
    finding(FINDING_PROBLEM, "devices", "no GPU is visible with CUDA_VISIBLE_DEVICES=\"%s\"",
            visible);
    advice("Unset it, or name a card that nvidia-smi -L lists.");
  } else {
    finding(FINDING_PROBLEM, "devices", "no GPU was found");
    advice("In Docker, pass --gpus all; under Slurm, ask for one with --gpus 1.");
  }
}

static bool supports(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

static bool driver_is_before(int wanted) {
  int version = 0;
  return driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < wanted;
}

/* A card that --fit cannot help is a problem only if the user has asked for that mode. */
static void check_fit(CUdevice device, int ordinal, bool has_host_pages) {
  const char *cause = NULL;
  if (supports(device, CU_DEVICE_ATTRIBUTE_INTEGRATED))
    cause = "its memory is the host's already";
  else if (!supports(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
           !supports(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) || !has_host_pages)
    cause = "the driver cannot map host memory in place of the card's";
  if (!cause && driver_is_before(12040))
    finding(
        FINDING_NOTE, "devices",
        "%d: --fit pauses the card for each move, which is slower; CUDA 12.4 does not need that",
        ordinal);
  if (!cause) return;
  bool is_wanted = options.mode == MODE_FIT;
  finding(is_wanted ? FINDING_PROBLEM : FINDING_NOTE, "devices", "%d: --fit cannot help, as %s",
          ordinal, cause);
  if (is_wanted) advice("Unset GPUSHIM_MODE and make the job smaller, or use another card.");
}

/* Tries to create a host page, since the driver offers them even where it cannot make one. */
static bool check_host_pages(CUdevice device, int ordinal) {
  if (!host_pages_are_offered(device)) {
    finding(FINDING_NOTE, "devices", "%d has no host pages: no spilling", ordinal);
    return false;
  }
  if (!host_pages_are_refused(device)) return true;
  finding(options.spill.value ? FINDING_PROBLEM : FINDING_NOTE, "devices",
          "%d: " HOST_PAGES_REFUSED ": no spilling", ordinal);
  advice("To allow them, " HOST_PAGES_CURE ".");
  return false;
}

static void check_device(int ordinal) {
  CUdevice device = 0;
  char name[96] = "";
  size_t total = 0;
  CUresult result = driver.cuDeviceGet(&device, ordinal);
  if (result == CUDA_SUCCESS) result = driver.cuDeviceGetName(name, sizeof name - 1, device);
  if (result == CUDA_SUCCESS) result = driver.cuDeviceTotalMem_v2(&total, device);
  if (result != CUDA_SUCCESS) {
    finding(FINDING_PROBLEM, "devices", "%d: the driver gives %s", ordinal, error_name(result));
    advice("See what nvidia-smi says, or hide the card with CUDA_VISIBLE_DEVICES.");
    return;
  }
  finding(FINDING_OK, "devices", "%d: %s, %s", ordinal, name, size_text(total).text);
  bool has_host_pages = false;
  if (!supports(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
    finding(FINDING_NOTE, "devices",
            "%d has no virtual memory management: no spilling, and the driver serves "
            "cudaMallocAsync",
            ordinal);
  else
    has_host_pages = check_host_pages(device, ordinal);
  if (supports(device, CU_DEVICE_ATTRIBUTE_INTEGRATED)) {
    finding(FINDING_NOTE, "devices", "%d is integrated, and shares the host's memory: no spilling",
            ordinal);
    advice("The host's own allocations take from it too, and GPUSHIM_LIMIT does not count them.");
  }
  check_fit(device, ordinal, has_host_pages);
}

/* A container has the kernel's name, but not the variable; a custom kernel may have any name. */
static void check_wsl(void) {
  struct utsname system;
  bool by_kernel = uname(&system) == 0 && strcasestr(system.release, "microsoft");
  if (!by_kernel && !getenv("WSL_DISTRO_NAME")) return;
  finding(FINDING_NOTE, "driver",
          "under WSL2, Windows may page a full card to the host instead of refusing, and then "
          "gpushim neither rescues, waits nor spills");
  advice("Set GPUSHIM_LIMIT below the card's size to have them apply.");
  finding(FINDING_NOTE, "driver",
          "under WSL2, an OOM cannot name Windows programs or others that run without gpushim");
}

void probe_driver(void) {
  if (!load_driver()) return;
  check_version();
  check_wsl();
  int count = 0;
  CUresult result = driver.cuInit(0);
  if (result == CUDA_SUCCESS) result = driver.cuDeviceGetCount(&count);
  if (result != CUDA_SUCCESS || !count) report_no_device(result);
  for (int ordinal = 0; ordinal < count; ordinal++) check_device(ordinal);
}

static bool leads_to(const char *library, const char *way, void *address) {
  Dl_info object;
  char path[PATH_MAX];
  bool is_known = address && dladdr(address, &object) && realpath(object.dli_fname, path);
  if (is_known && strcmp(path, library) == 0) return true;
  finding(FINDING_PROBLEM, "hooks", "%s leads to %s, not to gpushim", way,
          is_known ? path : "nothing");
  advice("If another preload hooks the driver, run without it. If not, install gpushim again.");
  return false;
}

/* As the CUDA runtime does it. */
static void *resolve_allocator(void *handle) {
  __typeof__(cuGetProcAddress_v2) *resolver = NULL;
  void *address = NULL;
  if (dlsym_into(&resolver, handle, "cuGetProcAddress_v2"))
    resolver("cuMemAlloc", &address, OLDEST_DRIVER, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
  return address;
}

void probe_hooks(const char *library) {
  if (!leads_to(library, "the preload", dlsym(RTLD_DEFAULT, "gpushim_v1_active"))) return;
  /* Until the driver is loaded, the library hides its hooks from dlsym. */
  void *handle = dlopen(DRIVER_NAME, RTLD_NOW);
  if (!handle)
    finding(FINDING_NOTE, "hooks",
            "the library loads; the rest cannot be checked without a driver");
  else if (leads_to(library, "a linked call", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2")) &&
           leads_to(library, "dlsym", dlsym(handle, "cuMemAlloc_v2")) &&
           leads_to(library, "cuGetProcAddress", resolve_allocator(handle)))
    finding(FINDING_OK, "hooks", "linked calls, dlsym and cuGetProcAddress all lead to gpushim");
}
