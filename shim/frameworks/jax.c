/* JAX's traits. Its allocator asks for a share of the card, and for a tenth less after each
 * refusal. gpushim has no way to empty its cache. */
#include "shim/frameworks/framework.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GRAPHS_FLAG "--xla_gpu_enable_command_buffer"

/* A step that is one graph needs all of its memory at once. XLA takes a value that does not start
 * with a dash for the name of a file of flags. */
static void turn_graphs_off(void) {
  const char *flags = getenv("XLA_FLAGS");
  if (!flags) flags = "";
  char first = flags[strspn(flags, " \t\r\n")];
  char *more = NULL;
  if ((first && first != '-') || strstr(flags, GRAPHS_FLAG) ||
      asprintf(&more, "%s%s" GRAPHS_FLAG "=", flags, first ? " " : "") < 0)
    return;
  (void)setenv("XLA_FLAGS", more, true);
  free(more);
}

static void prepare_fit(void) {
  (void)setenv("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", false);
  (void)setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false", false);
  turn_graphs_off();
}

const struct framework_traits jax_traits = {
    .name = "JAX",
    .files = (const struct known_file[]){{"xla_cuda_plugin.so", ROLE_ALLOCATOR, NULL}, {0}},
    .shrinks = true,
    .prepare_fit = prepare_fit,
};
