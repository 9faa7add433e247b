#include "tests/support/guests/spy.h"

#include "tests/support/harness/case.h"

#include <dlfcn.h>
#include <string.h>

static _Thread_local const char *spied_symbol = "";
static _Thread_local const struct arguments *spied_arguments;
static _Thread_local spy_answer *spied_answer;

void spy_on(const char *symbol, const struct arguments *arguments, spy_answer *answer) {
  spied_symbol = symbol;
  spied_arguments = arguments;
  spied_answer = answer;
}

#define AS_COPY(type, name) memcpy(seen.bytes[place_of(#name)], &(name), sizeof(type))
#define AS_SPY(symbol, parameters)                                                                 \
  CUresult spy_##symbol parameters __asm__(#symbol);                                               \
  CUresult spy_##symbol(NAMED(parameters)) {                                                       \
    struct arguments seen = {0};                                                                   \
    EACH_PARAMETER(AS_COPY, parameters);                                                           \
    if (!strcmp(spied_symbol, #symbol) && !memcmp(&seen, spied_arguments, sizeof seen))            \
      return spied_answer();                                                                       \
    return AS(spy_##symbol, dlsym(RTLD_NEXT, #symbol))(NAMES(parameters));                         \
  }

SPIED_HOOKS(AS_SPY)
