/* When MAX runs out of memory for a buffer, the hook has it collect its queued frees and tries
 * again. Only the last attempt climbs the ladder, so nothing waits for neighbours, spills or counts
 * as a failure while MAX itself could free the memory. */
#include "shim/hooks/max.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/frameworks/max.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/outcome.h"

#include <string.h>

/* The program may link one copy of MAX and look up another. */
static struct binding {
  void *_Atomic function; /* claims the binding */
  atomic_bool ready;
  bool known;
  struct max_runtime runtime;
} linked, looked_up;

struct buffer_call {
  const struct max_runtime *runtime;
  void **buffer, **address, *context;
  size_t count, each;
  struct device *refused_on; /* null if MAX refused without asking the driver */
};

static _Thread_local struct buffer_call *early_call __attribute__((tls_model("initial-exec")));

bool max_takes_refusal(struct device *device) {
  if (early_call) early_call->refused_on = device;
  return early_call != NULL;
}

static const char *attempt(const struct buffer_call *call) {
  return call->runtime->create_buffer(call->buffer, call->address, call->context, call->count,
                                      call->each);
}

static const char *attempt_again(const struct buffer_call *call, const char *error) {
  call->runtime->free_error(error);
  return attempt(call);
}

static void report_rescue(const struct buffer_call *call, uint64_t started, const void *caller) {
  struct rescue rescue = {.call = {.function = "MAX's buffer",
                                   .device = call->refused_on ? call->refused_on : devices(),
                                   .bytes = call->count * call->each,
                                   .library = library_of_caller(caller, NULL)}};
  struct ladder_report report = {.how = "by waiting for frees that MAX had queued"};
  report.steps[STEP_DRAIN] = (struct step_report){
      .state = STEP_RAN, .started = started, .duration = clock_now() - started};
  if (rescue.call.device) outcome_report(&rescue, &report, CUDA_SUCCESS);
}

static const char *attempt_early(struct buffer_call *call, const void *caller) {
  const char *error = attempt(call);
  if (!max_is_out_of_memory(error)) return error;
  NO_CANCEL;
  /* The bare driver would have had our idle memory, with no wait. */
  if (call->refused_on && device_trim(call->refused_on->card.ordinal)) {
    error = attempt_again(call, error);
    if (!max_is_out_of_memory(error)) return error;
  }
  uint64_t started = clock_now();
  if (!max_collect(call->runtime, call->context, call->refused_on,
                   plus(started, options.drain_timeout)))
    return error;
  error = attempt_again(call, error);
  if (!error) report_rescue(call, started, caller);
  return error;
}

static const char *create_buffer(const struct binding *binding, struct buffer_call call,
                                 const void *caller) {
  call.runtime = &binding->runtime;
  if (!binding->known || early_call || !shim_is_active()) return attempt(&call);
  early_call = &call;
  const char *error = attempt_early(&call, caller);
  early_call = NULL;
  return max_is_out_of_memory(error) ? attempt_again(&call, error) : error;
}

/* Takes no lock, since the loader's may be held. A thread that loses the race keeps its own. */
static const struct binding *bind(struct binding *shared, struct binding *own, void *function) {
  own->known = max_bind(&own->runtime, function);
  void *none = NULL;
  if (!atomic_compare_exchange_strong(&shared->function, &none, function)) return own;
  shared->known = own->known;
  shared->runtime = own->runtime;
  shared->ready = true;
  return shared;
}

__attribute__((visibility("default"))) const char *
hook_linked(void **buffer, void **address, void *context, size_t count,
            size_t each) __asm__(MAX_CREATE_BUFFER);

const char *hook_linked(void **buffer, void **address, void *context, size_t count, size_t each) {
  const void *caller = __builtin_return_address(0);
  const struct binding *binding = &linked;
  struct binding own = {0};
  if (!linked.ready) {
    void *function = max_find_create_buffer(caller);
    if (!function) return strdup("gpushim: MAX is not loaded");
    binding = bind(&linked, &own, function);
  }
  return create_buffer(
      binding, (struct buffer_call){NULL, buffer, address, context, count, each, NULL}, caller);
}

static const char *hook_looked_up(void **buffer, void **address, void *context, size_t count,
                                  size_t each) {
  return create_buffer(&looked_up,
                       (struct buffer_call){NULL, buffer, address, context, count, each, NULL},
                       __builtin_return_address(0));
}

void *max_swap(void *address, const void *caller) {
  if (address == __extension__(void *) hook_linked)
    return max_find_create_buffer(caller) ? address : NULL;
  struct binding own = {0};
  if (!looked_up.function) (void)bind(&looked_up, &own, address);
  bool ours = looked_up.ready && looked_up.known && looked_up.function == address;
  return ours ? __extension__(void *) hook_looked_up : address;
}
