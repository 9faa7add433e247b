#include "shim/rescue/outcome.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/base/sizes.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/explain/cost.h"
#include "shim/explain/explain.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/observe/sites.h"
#include "shim/observe/stats.h"
#include "shim/observe/trace.h"
#include "shim/observe/watch.h"
#include "shim/rescue/handled.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)BLOCK_TAGS == (int)LIBRARIES_MAX, "a block's tag is its library");

enum { NEIGHBOURS_SUMMED = 32 };

#define PAGE_GAP (100 * MILLISECOND)

/* Only a process with a device takes it, and the child of such a process only forwards. */
static pthread_mutex_t growth_lock = PTHREAD_MUTEX_INITIALIZER;
static struct growth growths[DEVICES_MAX];

/* PyTorch does not report emptying its cache, so our own count may be the newer one. */
static uint64_t cache_beside(struct tensor_totals reported, uint64_t live) {
  return minus(lesser(reported.reserved, live), reported.tensors);
}

static void sample_use(struct device *device, const struct counters *counters) {
  int ordinal = device->card.ordinal;
  struct tensor_totals reported = framework_tensors(device);
  if (reported.framework)
    trace_framework(ordinal, reported.tensors, cache_beside(reported, counters->live));
  SCOPED_LOCK(&growth_lock);
  growth_sample(&growths[ordinal], reported.framework ? reported.tensors : counters->live,
                clock_now());
}

void outcome_sample_card(struct device *device) {
  if (!trace_enabled() || !context_on(device)) return;
  CUstreamCaptureMode mode = capture_relax();
  uint64_t room = pool_card_room(device->pool);
  capture_restore(mode);
  struct totals totals = pool_totals(device->pool);
  trace_card(device->card.ordinal, room,
             minus(device->card.total, plus(room, totals.held + totals.forwarded)));
}

/* PyTorch's are listed by the script. Out of line, since the list takes much of the stack. */
__attribute__((noinline)) static void list_functions(const struct device *device, bool at_failure) {
  if (!stacks_are_on() || framework_tensors(device).framework) return;
  struct holder_list list = (at_failure ? sites_now : sites_new_peak)(device->card.ordinal);
  explain_holders(&list);
}

void publish_counters(struct device *device) {
  struct counters counters = device_counters(device);
  neighbours_publish(&device->card, &counters);
  trace_counters(device->card.ordinal, &counters);
  sample_use(device, &counters);
  if (trace_enabled()) list_functions(device, false);
  /* In fit mode, most of what goes to the host climbs no ladder. */
  if (device->fits) watch_host_use(device);
}

void outcome_warn_if_slow(struct device *device) {
  if (device->has_said_slow || !pool_follows_work(device->pool)) return;
  struct counters counters = device_counters(device);
  struct cost_text warning = cost_warning(device->card.ordinal, &counters);
  if (*warning.text && !atomic_exchange(&device->has_said_slow, true))
    log_line(LOG_LEVEL_WARN, "%s", warning.text);
}

void outcome_report_cost(struct device *device) {
  struct counters counters = device_counters(device);
  if (!cost_is_due(&counters)) return;
  struct cost_text answer = cost_answer(device->card.ordinal, &counters);
  struct cost_text advice = cost_advice(&counters);
  trace_cost(device->card.ordinal, &counters, answer.text, advice.text);
  /* A cover for a stranded cache has said what it took. */
  if (neighbours_have_summary() || !pool_settings(device->pool)->spill) return;
  log_line(LOG_LEVEL_WARN, "%s", answer.text);
  if (*advice.text) log_line(LOG_LEVEL_WARN, "%s", advice.text);
}

static void sample_counters(struct device *device) {
  if (!trace_enabled()) return;
  struct counters counters = device_counters(device);
  trace_counters(device->card.ordinal, &counters);
}

void outcome_note_start(const struct rescue *rescue) { sample_counters(rescue->call.device); }

/* " of 8.0 GiB", or nothing if the size is not known. */
static struct size_text of_size(uint64_t bytes) {
  struct size_text text = {""};
  if (bytes) (void)snprintf(text.text, sizeof text.text, " of %.19s", size_text(bytes).text);
  return text;
}

void outcome_announce_wait(const struct rescue *rescue, uint64_t room) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&said)) return;
  bool knows_room = context_on(rescue->call.device);
  log_line(LOG_LEVEL_WARN,
           "waiting up to %s for other processes to free memory on device %d: %s%s, with %s%s",
           time_text(options.wait).text, rescue->call.device->card.ordinal, rescue->call.function,
           of_size(rescue->call.bytes).text, knows_room ? size_text(room).text : "no context yet",
           knows_room ? " free" : "");
}

static void report_rescue(const struct call *call, const char *how, uint64_t ns, bool is_cover) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  if (!how) return;
  int ordinal = call->device->card.ordinal;
  atomic_fetch_add(&call->device->rescues, 1);
  trace_rescue(ordinal, call->function, call->bytes, call->library);
  /* A cover has a line of its own, and in fit mode a full card is no news. */
  log_line(is_cover || call->device->fits || atomic_flag_test_and_set(&said) ? LOG_LEVEL_INFO
                                                                             : LOG_LEVEL_WARN,
           "rescued %s%s on device %d%s%s, %s", call->function, of_size(call->bytes).text, ordinal,
           ns ? " in " : "", ns ? time_text(ns).text : "", how);
}

void outcome_report_reuse(const struct call *call) {
  report_rescue(call, rescued_by_reuse, 0, false);
}

static void describe_neighbours(struct failure *failure) {
  struct neighbour *list = malloc(NEIGHBOURS_SUMMED * sizeof *list); /* the stack may be short */
  size_t count = list ? neighbours_list(&failure->card, list, NEIGHBOURS_SUMMED, NULL) : 0;
  struct idle_holder *idle = &failure->idle_holder;
  for (size_t i = 0; i < count; i++) {
    const struct neighbour *other = &list[i];
    failure->neighbours = plus(failure->neighbours, other->counters.held);
    if (!neighbour_idle_ns(other) || other->counters.held <= idle->held) continue;
    *idle = (struct idle_holder){.pid = other->pid,
                                 .held = other->counters.held,
                                 .idle_ns = neighbour_idle_ns(other),
                                 .fits = other->presence.fits};
    memcpy(idle->command, other->command, sizeof idle->command);
  }
  free(list);
}

/* The live bytes of the frameworks with a caching allocator, except the one that made the call.
 * Some of those bytes may be cache. */
static uint64_t flushable(const struct failure *failure) {
  uint64_t bytes = 0;
  for (int id = 1; id < LIBRARIES_MAX; id++) {
    const struct framework_traits *traits = framework_traits(framework_of_library((uint8_t)id));
    if (traits->retries && traits->name != failure->framework)
      bytes += failure->live_by_library[id];
  }
  return bytes;
}

/* A launch or a module cannot spill. But with spilling on, the blocks that fill the card would have
 * left room for it. */
static bool spill_would_leave_room(const struct call *call, const struct failure *failure) {
  struct device *device = call->device;
  struct totals totals = pool_totals(device->pool);
  return !call->bytes && !pool_settings(device->pool)->spill && failure->free < 64 * MIB &&
         totals.live - totals.live_forwarded > device->card.total / 2;
}

enum { SIZE_SLOTS = 1021 };

static void count_tensor(struct span tensor, void *table) {
  struct tensor_size *sizes = table;
  for (size_t probe = 0; probe < SIZE_SLOTS; probe++) {
    struct tensor_size *size = &sizes[(tensor.bytes + probe) % SIZE_SLOTS];
    if (size->count && size->bytes != tensor.bytes) continue;
    *size = (struct tensor_size){tensor.bytes, size->count + 1};
    return;
  }
}

static int by_total(const void *first, const void *second) {
  const struct tensor_size *a = first, *b = second;
  return (a->bytes * a->count < b->bytes * b->count) - (a->bytes * a->count > b->bytes * b->count);
}

static void describe_tensors(const struct call *call, struct failure *failure) {
  struct tensor_totals reported = framework_tensors(call->device);
  if (!reported.framework) return;
  uint64_t live = 0;
  for (int id = 1; id < LIBRARIES_MAX; id++)
    if (framework_of_library((uint8_t)id) == reported.framework)
      live = failure->live_by_library[id];
  failure->tensors = reported.tensors;
  failure->cache = cache_beside(reported, minus(live, minus(failure->whole, call->bytes)));
  struct tensor_size *sizes = calloc(SIZE_SLOTS, sizeof *sizes);
  if (!sizes) return;
  pool_visit_tensors(call->device->pool, count_tensor, sizes);
  qsort(sizes, SIZE_SLOTS, sizeof *sizes, by_total);
  memcpy(failure->sizes, sizes, sizeof failure->sizes);
  free(sizes);
}

/* For a call that cannot use host pages, fit mode moves the program's other blocks away. In rescue
 * mode, what the card can do has not been looked into. */
static bool fit_would_make_room(const struct call *call, enum framework framework,
                                const struct failure *failure) {
  if (failure->host_refused || (options.mode != MODE_RESCUE && !call->device->can_spill))
    return false;
  if (failure->can_spill || framework == FRAMEWORK_JAX) return true;
  if (options.mode == MODE_RESCUE && (call->cached_by_frameworks || call->from_mempool))
    return true;
  return !call->device->fits && call->bytes < failure->card.total &&
         failure->counters.live > greater(failure->shortfall, failure->card.total / 2);
}

static struct rise rise_on(const struct device *device) {
  SCOPED_LOCK(&growth_lock);
  return growth_rise(&growths[device->card.ordinal]);
}

static void explain(const struct failed_call *failed) {
  const struct call *call = &failed->call;
  enum framework framework = failed->framework;
  struct device *device = call->device;
  struct totals totals = pool_totals(device->pool);
  struct failure failure = {.function = call->function,
                            .asked = call->bytes,
                            .library = call->library,
                            .framework = framework_name(framework),
                            .card = device->card,
                            .counters = device_counters(device),
                            .forwarded = totals.forwarded,
                            .empty = totals.empty,
                            .free = failed->free,
                            .host_available = cuda_backend.host_room(device)};
  failure.counters.live = failed->live;
  describe_neighbours(&failure);
  failure.free_is_guessed = failure.lacks_context = !context_on(device);
  if (failure.free_is_guessed) failure.free = lesser(failure.free, call->bytes);
  failure.host_refused = device_refuses_host_pages(device);
  failure.can_spill = device->can_spill && !failure.host_refused &&
                      (call->spillable || spill_would_leave_room(call, &failure));
  uint64_t under_limit =
      minus(pool_settings(device->pool)->limit, failure.counters.held + failure.forwarded);
  failure.over_limit = device->card.limit && round_up(call->bytes, SLOT_BYTES) > under_limit;
  /* The driver keeps back the last of what it calls free, and then a page is missing at least. */
  uint64_t missing = minus(call->bytes, lesser(failure.free, under_limit));
  failure.shortfall = missing ? missing : lesser(call->bytes, SLOT_BYTES);
  pool_count_tags(device->pool, failure.live_by_library);
  failure.flushable = flushable(&failure);
  failure.can_fit = fit_would_make_room(call, framework, &failure);
  failure.stranded = failed->stranded;
  failure.rise = rise_on(device);
  if (framework_traits(framework)->segment_bound && call_takes_pages(call))
    failure.whole = failed->whole;
  if (framework_tensors(device).framework) {
    failure.in_traceback = MIB * framework_ask(&(struct requester){0}, "held_by_traceback",
                                               (uint64_t)device->card.ordinal);
  }
  describe_tensors(call, &failure);
  memcpy(failure.steps, failed->report.steps, sizeof failure.steps);
  if (is_handled(failed)) {
    handled_note(failed, &failure);
    return;
  }
  handled_forget();
  if (explain_failure(&failure)) list_functions(device, true);
}

/* A framework makes one tensor from many pages, with a call for each. Those that a thread spills in
 * quick succession are one rescue. `ns` is the time that this one took. */
static bool continues_a_spill(const struct call *call, const struct ladder_report *report,
                              uint64_t ns) {
  static _Thread_local struct {
    const struct device *device;
    uint64_t ended;
  } last;
  bool is_page = step_ran(&report->steps[STEP_SPILL]) && call_takes_pages(call);
  uint64_t now = clock_now();
  bool continues = is_page && last.device == call->device && now - last.ended < ns + PAGE_GAP;
  last.device = is_page ? call->device : NULL;
  last.ended = now;
  return continues;
}

void outcome_report(struct rescue *rescue, const struct ladder_report *report, CUresult result) {
  struct call *call = &rescue->call;
  int ordinal = call->device->card.ordinal;
  if (!call->library)
    call->library = library_of_caller(__builtin_return_address(0), __builtin_frame_address(0));
  uint64_t ns = 0;
  for (enum step step = 0; step < STEPS; step++) {
    const struct step_report *part = &report->steps[step];
    if (!step_ran(part)) continue;
    ns += part->duration;
    trace_step(ordinal, step_name(step), part->started, part->started + part->duration,
               part->recovered);
    log_line(LOG_LEVEL_DEBUG, "%s: %s recovered %s in %s", call->function, step_name(step),
             size_text(part->recovered).text, time_text(part->duration).text);
  }
  atomic_fetch_add(&call->device->waited_ns, ns);
  if (result == CUDA_SUCCESS) {
    if (!continues_a_spill(call, report, ns))
      report_rescue(call, report->how, ns, rescue->stranded != 0);
    watch_host_use(call->device);
  }
  sample_counters(call->device);
}

void outcome_report_failure(const struct failed_call *failed) {
  const struct call *call = &failed->call;
  atomic_fetch_add(&call->device->failures, 1);
  /* The program may end before the next tick, and without its exit handlers. */
  publish_counters(call->device);
  trace_failure(call->device->card.ordinal, call->function, call->bytes, call->library);
  outcome_sample_card(call->device);
  if (log_enabled(LOG_LEVEL_ERROR) || trace_enabled()) explain(failed);
  stats_write(STATS_OUT_OF_MEMORY);
}

static void report_refusal(unsigned framework, uint64_t asked) {
  if (!devices()) return;
  series_explain_overdue(true);
  for (const struct device *device = devices(); device; device = device->next)
    if (device->failures) return;
  explain_refusal(devices()->card.ordinal, (enum framework)framework, asked);
}

void outcome_watch_python(void) {
  python_holders_listener = explain_holders;
  if (options.flush == TOGGLE_ON) python_watch_exit(report_refusal);
}
