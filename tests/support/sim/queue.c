/* Pending operations, the order between them, and every way in which they retire. */
#include "tests/support/sim/driver.h"
#include <pthread.h>
#include <signal.h>
#include <time.h>

enum { MILLISECOND_NS = 1000000 };

TAILQ_HEAD(Queues, Queue);
static struct Queues busy = TAILQ_HEAD_INITIALIZER(busy);
static struct Queues spare = TAILQ_HEAD_INITIALIZER(spare);
static size_t held_count;     /* timed, parked and waiting for a value */
static size_t host_calls_due; /* started and not yet returned */
static uint64_t retired_count, retired_work;
static bool gates[SIM_GATES];

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static bool passed(Mark mark) { return mark.queue->retired >= mark.count; }
static bool is_work(const Operation *operation) { return operation->command.kind <= HOST_CALL; }

void marks_add(Marks *marks, Mark mark) {
  if (passed(mark)) return;
  for (size_t i = 0; i < marks->count; i++) {
    if (marks->items[i].queue != mark.queue) continue;
    marks->items[i].count = larger(marks->items[i].count, mark.count);
    return;
  }
  if (marks->count == marks->capacity) {
    marks->capacity = 2 * marks->capacity + 1;
    marks->items = resize(marks->items, marks->capacity, sizeof(Mark));
  }
  marks->items[marks->count++] = mark;
}

void marks_merge(Marks *marks, const Marks *more) {
  for (size_t i = 0; i < more->count; i++) marks_add(marks, more->items[i]);
}

void marks_add_context(Marks *marks, const Context *context, bool only_blocking) {
  Queue *queue = NULL;
  TAILQ_FOREACH(queue, &busy, link) {
    bool own = queue->context == context;
    if (only_blocking ? own && queue->blocking : own || queue->context->root == context)
      marks_add(marks, (Mark){queue, queue->issued});
  }
}

bool marks_passed(Marks *marks) {
  while (marks->count && passed(marks->items[marks->count - 1])) marks->count--;
  return marks->count == 0;
}

Queue *queue_new(Context *context, bool blocking) {
  Queue *queue = TAILQ_FIRST(&spare);
  if (queue)
    TAILQ_REMOVE(&spare, queue, link);
  else
    queue = NEW(Queue);
  *queue = (Queue){
      .context = context, .blocking = blocking, .issued = queue->issued, .retired = queue->retired};
  return queue;
}

void queue_orphan(Queue *queue) {
  queue->orphaned = true;
  if (!queue->first) TAILQ_INSERT_HEAD(&spare, queue, link);
}

static void retire_first(Queue *queue) {
  Operation *operation = queue->first;
  execute(operation);
  if (operation == queue->first_held) {
    queue->first_held = operation->next_held;
    held_count--;
  }
  queue->first = operation->next;
  queue->retired++;
  queue->work -= is_work(operation);
  retired_work += is_work(operation);
  retired_count++;
  uses_release(&operation->target);
  uses_release(&operation->source);
  free(operation->after.items);
  free(operation);
  if (!queue->first) {
    TAILQ_REMOVE(&busy, queue, link);
    if (queue->orphaned) queue_orphan(queue);
  }
  wake_waiters();
}

/* Whether its own time, gate or value lets it run. */
static bool released(const Operation *operation) {
  const Command *command = &operation->command;
  if (operation->mark.queue->context->root->fault) return true;
  if (command->kind == WAIT_VALUE) return value_arrived(operation);
  if (command->work.gate && !gates[command->work.gate]) return false;
  return !operation->deadline_ns || now_ns() >= operation->deadline_ns;
}

/* Runs what it can towards the mark. The recursion meets each queue at most once. */
static bool drive(Mark mark) { // NOLINT(misc-no-recursion)
  while (!passed(mark)) {
    Operation *operation = mark.queue->first;
    for (size_t i = 0; i < operation->after.count; i++) drive(operation->after.items[i]);
    if (operation->started || !marks_passed(&operation->after) || !released(operation))
      return false;
    if (operation->command.kind == HOST_CALL) {
      operation->started = true;
      host_calls_due++;
      wake_waiters();
      return false;
    }
    retire_first(mark.queue);
  }
  return true;
}

/* False if none could retire anything. */
static bool run_an_urgent_queue(void) {
  uint64_t before = retired_count;
  Queue *queue = NULL;
  TAILQ_FOREACH(queue, &busy, link) {
    if (queue->urgent) drive((Mark){queue, queue->issued});
    if (retired_count != before) break;
  }
  return retired_count != before;
}

bool marks_poll(Marks *marks) {
  static bool has_asked;
  bool is_urgent = false;
  for (size_t i = 0; i < marks->count; i++)
    is_urgent |= marks->items[i].queue->urgent && !passed(marks->items[i]);
  if (is_urgent) has_asked = !has_asked;
  while (is_urgent && !has_asked && run_an_urgent_queue()) queues_settle();
  return marks_passed(marks);
}

static void settle(Queue *queue, bool everything) {
  if (everything) drive((Mark){queue, queue->issued});
  while (queue->first_held && released(queue->first_held) && drive(queue->first_held->mark))
    continue;
  while (queue->first && queue->first->command.kind >= MARKER && marks_passed(&queue->first->after))
    retire_first(queue);
}

static void settle_all(bool everything) {
  for (Queue *queue = TAILQ_FIRST(&busy); queue;) {
    uint64_t before = retired_count;
    settle(queue, everything);
    /* Whatever retired may have freed an earlier queue, or taken any of them off the list. */
    queue = retired_count == before ? TAILQ_NEXT(queue, link) : TAILQ_FIRST(&busy);
  }
}

void queues_settle(void) { settle_all(config.eager); }

void queues_tick(void) {
  if (held_count) queues_settle();
}

static Queue *queue_with_host_call(void) {
  Queue *queue = NULL;
  TAILQ_FOREACH(queue, &busy, link) {
    if (queue->first->started) break;
  }
  return queue;
}

static void *serve_host_calls(void *unused) {
  (void)unused;
  this_thread.in_host_function = true;
  const int held = lock_driver();
  for (;;) {
    Queue *queue = host_calls_due ? queue_with_host_call() : NULL;
    if (!queue) {
      wait_for_change(held_count != 0);
      continue;
    }
    Command command = queue->first->command;
    CUresult fault = queue->context->root->fault;
    unlock_driver(&held);
    if (command.callback)
      command.callback(command.stream, fault, command.argument);
    else if (!fault)
      command.function(command.argument);
    lock_driver();
    host_calls_due--;
    retire_first(queue);
    queues_settle();
  }
  return NULL;
}

/* The thread takes no signals, like the real driver's. */
static void start_host_thread(void) {
  static bool started;
  if (started) return;
  started = true;
  sigset_t all;
  sigset_t previous;
  pthread_t thread = 0;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  if (pthread_create(&thread, NULL, serve_host_calls, NULL))
    die("cannot start the thread for host functions");
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_detach(thread);
}

Operation *queue_append(Queue *queue, const Command *command, Marks after) {
  Operation *operation = NEW(Operation);
  operation->command = *command;
  operation->mark = (Mark){queue, ++queue->issued};
  operation->after = after;
  if (queue->first) {
    queue->last->next = operation;
  } else {
    queue->first = operation;
    TAILQ_INSERT_TAIL(&busy, queue, link);
  }
  queue->last = operation;
  queue->work += is_work(operation);
  return operation;
}

static uint64_t transfer_ns(const Uses *uses) {
  uint64_t ns = 0;
  for (size_t i = 0; config.bus_rate && i < uses->count; i++) {
    const Use *use = &uses->items[i];
    ns += use->bytes * MILLISECOND_NS / config.bus_rate /
          (use->region->on_host ? 1 : SIM_CARD_SPEEDUP);
  }
  return ns;
}

static void hold_back(Operation *operation) {
  Queue *queue = operation->mark.queue;
  const Command *command = &operation->command;
  uint64_t ns = larger(command->work.ms * (uint64_t)MILLISECOND_NS,
                       larger(transfer_ns(&operation->target), transfer_ns(&operation->source)));
  if (ns) {
    operation->deadline_ns = larger(now_ns(), queue->last_deadline_ns) + ns;
    queue->last_deadline_ns = operation->deadline_ns;
  }
  if (!ns && !command->work.gate && command->kind != WAIT_VALUE) return;
  if (queue->first_held)
    queue->last_held->next_held = operation;
  else
    queue->first_held = operation;
  queue->last_held = operation;
  held_count++;
  wake_waiters();
}

void queue_start(Operation *operation) {
  Queue *queue = operation->mark.queue;
  hold_back(operation);
  if (operation->command.kind == HOST_CALL) start_host_thread();
  uint64_t before = retired_count;
  if (queue->work > SIM_QUEUE_DEPTH) drive((Mark){queue, queue->retired + 1});
  settle(queue, config.eager);
  if (retired_count != before) queues_settle();
}

void marks_finish(Marks *marks) {
  while (!marks_passed(marks)) {
    uint64_t before = retired_count;
    for (size_t i = 0; i < marks->count; i++) drive(marks->items[i]);
    queues_settle();
    if (retired_count == before) block();
  }
  free(marks->items);
}

/* Whether anything up to `from` follows `goal`. One search reads each operation once. */
static bool reaches(Mark from, Mark goal, uint64_t search) { // NOLINT(misc-no-recursion)
  Queue *queue = from.queue;
  if (queue == goal.queue) return from.count >= goal.count;
  uint64_t done = queue->search == search ? queue->searched_to : 0;
  if (from.count <= done) return false;
  queue->search = search;
  queue->searched_to = from.count;
  for (const Operation *step = queue->first; step && step->mark.count <= from.count;
       step = step->next)
    for (size_t i = 0; step->mark.count > done && i < step->after.count; i++)
      if (reaches(step->after.items[i], goal, search)) return true;
  return false;
}

static uint64_t searches;

bool ordered_behind(const Operation *later, const Operation *earlier) {
  return reaches(later->mark, earlier->mark, ++searches);
}

bool queue_follows(Queue *queue, Mark mark) {
  return reaches((Mark){queue, queue->issued}, mark, ++searches);
}

/* Lets the host functions that have started return. False if there were none. */
static bool await_host_calls(void) {
  bool any = host_calls_due != 0;
  while (host_calls_due) wait_for_change(true);
  return any;
}

static Queue *queue_of(CUstream handle) {
  Stream *stream = NULL;
  if (stream_find(handle, &stream))
    die("stream %p does not exist, or no context is current", (void *)handle);
  return stream->queue;
}

size_t sim_retire(CUstream stream, size_t count) {
  LOCK();
  Queue *queue = queue_of(stream);
  size_t done = 0;
  for (; done < count && queue->work; done++) {
    const Operation *operation = queue->first;
    while (!is_work(operation)) operation = operation->next;
    Mark mark = operation->mark;
    while (!drive(mark) && await_host_calls()) continue;
    if (!passed(mark)) break;
  }
  queues_settle();
  return done;
}

size_t sim_retire_all(void) {
  LOCK();
  uint64_t before = retired_work;
  do settle_all(true);
  while (await_host_calls());
  return retired_work - before;
}

bool sim_retire_random(uint64_t *seed) {
  LOCK();
  Queue *chosen = NULL;
  Queue *queue = NULL;
  uint64_t candidates = 0;
  TAILQ_FOREACH(queue, &busy, link) {
    if (!marks_passed(&queue->first->after) || !released(queue->first)) continue;
    *seed += 0x9e3779b97f4a7c15U;
    if (scramble(*seed) % ++candidates == 0) chosen = queue;
  }
  if (!chosen) return false;
  if (!drive(chosen->first->mark)) await_host_calls();
  queues_settle();
  return true;
}

size_t sim_pending(CUstream stream) {
  LOCK();
  return queue_of(stream)->work;
}

size_t sim_pending_all(void) {
  LOCK();
  size_t total = 0;
  const Queue *queue = NULL;
  TAILQ_FOREACH(queue, &busy, link) { total += queue->work; }
  return total;
}

static void set_gate(uint32_t gate, bool open) {
  LOCK();
  if (!gate || gate >= SIM_GATES) die("there is no gate %u", gate);
  gates[gate] = open;
  queues_settle();
  wake_waiters();
}

void sim_open(uint32_t gate) { set_gate(gate, true); }
void sim_close(uint32_t gate) { set_gate(gate, false); }

void sim_set_eager(bool eager) {
  LOCK();
  config.eager = eager;
  queues_settle();
}
