#include "cli/conflicts.h"

#include "cli/findings.h"
#include "shim/options/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

/* PyTorch ignores blanks between a setting's words. */
static bool has_expandable_segments(const char *settings) {
  static const char key[] = "expandable_segments";
  const char *value = strstr(settings, key);
  if (!value) return false;
  value += strlen(key);
  return strncmp(value + strspn(value, " :"), "True", strlen("True")) == 0;
}

static void check_torch(const char *flag) {
  /* The older name wins, even when it is empty. */
  const char *name =
      getenv("PYTORCH_CUDA_ALLOC_CONF") ? "PYTORCH_CUDA_ALLOC_CONF" : "PYTORCH_ALLOC_CONF";
  const char *settings = getenv(name);
  if (!settings) return;
  if (strstr(settings, "per_process_memory_fraction")) {
    finding(FINDING_NOTE, "PyTorch", "per_process_memory_fraction in %s defeats %s", name, flag);
    advice("PyTorch refuses before gpushim is asked. Take it out, and use --limit instead.");
  }
  if (options.mode == MODE_FIT && !has_expandable_segments(settings)) {
    finding(FINDING_NOTE, "PyTorch", "%s keeps --fit from turning on expandable segments", name);
    advice("Add expandable_segments:True to it, or unset it.");
  }
}

static void check_jax(const char *flag) {
  const char *allocator = getenv("XLA_PYTHON_CLIENT_ALLOCATOR");
  if (!allocator && options.mode == MODE_FIT) return; /* fit chooses one */
  if (allocator && *allocator && strcasecmp(allocator, "default") != 0 &&
      strcasecmp(allocator, "bfc") != 0)
    return;
  finding(FINDING_NOTE, "JAX", "its default allocator stops at a share of the card, and defeats %s",
          flag);
  advice("For a JAX job, set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async");
  advice("and XLA_PYTHON_CLIENT_PREALLOCATE=false.");
}

static void check_cupy(const char *flag) {
  const char *limit = getenv("CUPY_GPU_MEMORY_LIMIT");
  if (!limit || !*limit || strcmp(limit, "0") == 0) return;
  finding(FINDING_NOTE, "CuPy", "CUPY_GPU_MEMORY_LIMIT defeats %s", flag);
  advice("CuPy refuses before gpushim is asked. Unset it, and use --limit instead.");
}

/* Settings that rule out host memory. With one of them --fit does nothing, so that is a problem. */
static void check_host_memory(const char *flag) {
  enum finding kind = options.mode == MODE_FIT ? FINDING_PROBLEM : FINDING_NOTE;
  if (options.mode == MODE_RESCUE) {
    finding(kind, "options", "GPUSHIM_MODE=rescue defeats %s", flag);
    advice("Unset it: nothing spills in that mode.");
  }
  if (!options.spill.value && !options.spill.is_auto) {
    finding(kind, "options", "GPUSHIM_SPILL allows no host memory, which defeats %s", flag);
    advice("Unset it, or give it a size.");
  }
  struct rlimit addresses;
  if (getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY) {
    finding(kind, "options", "ulimit -v defeats %s", flag);
    advice("Run ulimit -v unlimited, or ask whoever set the limit to lift it.");
  }
}

void check_conflicts(void) {
  if (options.mode == MODE_OFF || (options.mode != MODE_FIT && !options.spill.value)) return;
  const char *flag = options.mode == MODE_FIT ? "--fit" : "--spill";
  check_host_memory(flag);
  check_torch(flag);
  check_jax(flag);
  check_cupy(flag);
}
