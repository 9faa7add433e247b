#include "shim/flush/errands.h"

#include "shim/clock.h"
#include "shim/thread.h"

#include <stddef.h>

#define POLL (CLOCK_SECOND / 4000)
#define WAIT_MAX (60 * CLOCK_SECOND)
/* An errand that needs a lock of the asker's ends as soon as the asker gives up, and the next one
 * would be stuck for as long again. So a miss makes the lane wary for a while. */
#define WARY_PATIENCE (CLOCK_SECOND / 10)
#define WARY_FOR (30 * CLOCK_SECOND)

/* An asker's view of one lane. */
struct ticket {
  enum { TICKET_QUEUED, TICKET_STARTED, TICKET_DONE } state;
  unsigned result;
};

struct helper {
  bool running, progressed;
  struct errand errand;  /* constant while running */
  struct ticket *ticket; /* null once its asker has left */
  uint64_t deadline, wary_until;
  unsigned result; /* only for its own thread */
};

/* Guards the helpers and their tickets. Never held while an errand runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct helper helpers[LANE_COUNT];
static _Thread_local struct helper *this_helper __attribute__((tls_model("initial-exec")));

bool errand_is_this_thread(void) { return this_helper != NULL; }

void errand_progress(void) {
  if (!this_helper) return;
  pthread_mutex_lock(&lock);
  this_helper->progressed = true;
  if (this_helper->ticket) this_helper->deadline = clock_now() + this_helper->errand.patience;
  pthread_mutex_unlock(&lock);
}

bool errand_abandoned(void) {
  if (!this_helper) return false;
  pthread_mutex_lock(&lock);
  bool abandoned = !this_helper->ticket;
  pthread_mutex_unlock(&lock);
  return abandoned;
}

void errands_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  for (size_t lane = 0; lane < LANE_COUNT; lane++) {
    if (&helpers[lane] == this_helper)
      helpers[lane].ticket = NULL;
    else
      helpers[lane] = (struct helper){0};
  }
}

static void finish(void *state) {
  struct helper *helper = state;
  this_helper = NULL;
  pthread_mutex_lock(&lock);
  if (helper->ticket) {
    *helper->ticket = (struct ticket){TICKET_DONE, helper->result};
    helper->wary_until = 0;
  }
  helper->ticket = NULL;
  helper->running = false;
  pthread_mutex_unlock(&lock);
}

static void *helper_main(void *state) {
  this_helper = state;
  /* During finalisation, Python ends a thread that wants the GIL. Later releases, such as 3.14,
   * hang it instead, and it counts as stuck. */
  pthread_cleanup_push(finish, state);
  const struct errand *errand = &this_helper->errand;
  if (errand->enter) errand->enter(errand->argument);
  this_helper->result = errand->run((enum lane)(this_helper - helpers), errand);
  pthread_cleanup_pop(1);
  return NULL;
}

static void start(struct helper *helper, const struct errand *errand, struct ticket *ticket) {
  uint64_t now = clock_now();
  *helper = (struct helper){
      .errand = *errand,
      .deadline = now + (now < helper->wary_until ? WARY_PATIENCE : errand->patience),
      .wary_until = helper->wary_until,
  };
  helper->running = thread_start("gpushim-flush", helper_main, helper);
  if (helper->running) helper->ticket = ticket;
  ticket->state = helper->running ? TICKET_STARTED : TICKET_DONE;
}

/* Under the lock. Returns whether the asker is through with the lane. */
static bool advance(enum lane lane, const struct errand *errand, struct ticket *ticket,
                    uint64_t limit, struct outcome *outcome) {
  struct helper *helper = &helpers[lane];
  if (ticket->state == TICKET_QUEUED && !helper->running) start(helper, errand, ticket);
  if (ticket->state == TICKET_DONE) {
    outcome->results |= ticket->result;
    return true;
  }
  uint64_t now = clock_now();
  if (helper->ticket && now < helper->deadline && now < limit) return false;

  outcome->late |= LANE_BIT(lane);
  if (ticket->state == TICKET_STARTED) {
    outcome->progressed |= helper->progressed;
    helper->ticket = NULL;
    helper->wary_until = now + WARY_FOR;
  }
  return true;
}

struct outcome errands_run(unsigned lanes, const struct errand *errand) {
  /* The helpers point to the tickets on this stack. */
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  struct ticket tickets[LANE_COUNT] = {0};
  struct outcome outcome = {0};
  uint64_t limit = clock_now() + WAIT_MAX;
  while (lanes) {
    pthread_mutex_lock(&lock);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
      if (lanes & LANE_BIT(lane) && advance(lane, errand, &tickets[lane], limit, &outcome))
        lanes &= ~LANE_BIT(lane);
    pthread_mutex_unlock(&lock);
    if (lanes) clock_sleep(POLL);
  }
  pthread_setcancelstate(cancel_state, NULL);
  return outcome;
}
