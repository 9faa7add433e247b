/* JAX. Its allocator asks for a share of the card, and for a tenth less after each refusal. Nothing
 * outside it can empty its cache. */
#include "shim/frameworks/framework.h"

const struct framework_traits jax_traits = {
    .name = "JAX",
    .files = (const struct known_file[]){{"xla_cuda_plugin.so", ROLE_ALLOCATOR, NULL}, {0}},
    .shrinks = true,
    .for_fit = (const struct setting[]){{"XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"},
                                        {"XLA_PYTHON_CLIENT_PREALLOCATE", "false"},
                                        {0}},
};
