/* For a library that is linked with --wrap=NAME. The body can call __real_NAME. */
#pragma once

#define WRAP(type, name, parameters)                                                               \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters
