#include "shim/base/tasks.h"

#include "shim/base/clock.h"
#include "shim/base/thread.h"

#include <string.h>

#define POLL (CLOCK_SECOND / 4000)
#define WAIT_MAX (60 * CLOCK_SECOND)
/* An errand that needs a lock of the requester's ends as soon as the requester gives up, and the
 * next one would be stuck for as long again. So a miss makes the duty wary for a while. */
#define WARY_PATIENCE (CLOCK_SECOND / 10)
#define WARY_FOR (30 * CLOCK_SECOND)

/* A requester's view of one duty. */
struct receipt {
  enum { RECEIPT_QUEUED, RECEIPT_STARTED, RECEIPT_DONE } state;
  unsigned result;
  void *answer;
};

struct helper {
  bool running, progressed;
  struct errand errand;    /* constant while running */
  struct receipt *receipt; /* null once its requester has left */
  uint64_t deadline, wary_until;
  unsigned result; /* only for its own thread */
};

/* Guards the helpers and their receipts. Never held while an errand runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct helper helpers[DUTY_COUNT];
static _Thread_local struct helper *this_helper __attribute__((tls_model("initial-exec")));

bool errand_is_this_thread(void) { return this_helper != NULL; }

void errand_progress(void) {
  if (!this_helper) return;
  pthread_mutex_lock(&lock);
  this_helper->progressed = true;
  if (this_helper->receipt) this_helper->deadline = clock_now() + this_helper->errand.patience;
  pthread_mutex_unlock(&lock);
}

bool errand_abandoned(void) {
  if (!this_helper) return false;
  pthread_mutex_lock(&lock);
  bool abandoned = !this_helper->receipt;
  pthread_mutex_unlock(&lock);
  return abandoned;
}

void errand_answer(const void *answer, size_t size) {
  if (!this_helper) return;
  pthread_mutex_lock(&lock);
  const struct receipt *receipt = this_helper->receipt;
  if (receipt && receipt->answer) memcpy(receipt->answer, answer, size);
  pthread_mutex_unlock(&lock);
}

void errands_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  for (size_t duty = 0; duty < DUTY_COUNT; duty++) {
    if (&helpers[duty] == this_helper)
      helpers[duty].receipt = NULL;
    else
      helpers[duty] = (struct helper){0};
  }
}

static void finish(void *state) {
  struct helper *helper = state;
  this_helper = NULL;
  pthread_mutex_lock(&lock);
  if (helper->receipt) {
    *helper->receipt = (struct receipt){.state = RECEIPT_DONE, .result = helper->result};
    helper->wary_until = 0;
  }
  helper->receipt = NULL;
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
  this_helper->result = errand->run((enum duty)(this_helper - helpers), errand);
  pthread_cleanup_pop(1);
  return NULL;
}

static void start(struct helper *helper, const struct errand *errand, struct receipt *receipt) {
  uint64_t now = clock_now();
  *helper = (struct helper){
      .errand = *errand,
      .deadline = now + (now < helper->wary_until ? WARY_PATIENCE : errand->patience),
      .wary_until = helper->wary_until,
  };
  helper->running = thread_start("gpushim-helper", helper_main, helper);
  if (helper->running) helper->receipt = receipt;
  receipt->state = helper->running ? RECEIPT_STARTED : RECEIPT_DONE;
}

/* Under the lock. Returns whether the requester is through with the duty. */
static bool advance(enum duty duty, const struct errand *errand, struct receipt *receipt,
                    uint64_t limit, struct outcome *outcome) {
  struct helper *helper = &helpers[duty];
  if (receipt->state == RECEIPT_QUEUED && !helper->running) start(helper, errand, receipt);
  if (receipt->state == RECEIPT_DONE) {
    outcome->results |= receipt->result;
    return true;
  }
  uint64_t now = clock_now();
  if (helper->receipt && now < helper->deadline && now < limit) return false;

  outcome->late |= DUTY_BIT(duty);
  if (receipt->state == RECEIPT_STARTED) {
    outcome->progressed |= helper->progressed;
    helper->receipt = NULL;
    if (duty != DUTY_NVML) helper->wary_until = now + WARY_FOR; /* it is slow at its best */
  }
  return true;
}

struct outcome errands_run(unsigned duties, const struct errand *errand, void *answer) {
  /* The helpers point to the receipts on this stack. */
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  struct receipt receipts[DUTY_COUNT] = {0};
  for (size_t duty = 0; duty < DUTY_COUNT; duty++) receipts[duty].answer = answer;
  struct outcome outcome = {0};
  uint64_t limit = clock_now() + WAIT_MAX;
  while (duties) {
    pthread_mutex_lock(&lock);
    for (enum duty duty = 0; duty < DUTY_COUNT; duty++)
      if (duties & DUTY_BIT(duty) && advance(duty, errand, &receipts[duty], limit, &outcome))
        duties &= ~DUTY_BIT(duty);
    pthread_mutex_unlock(&lock);
    if (duties) clock_sleep(POLL);
  }
  pthread_setcancelstate(cancel_state, NULL);
  return outcome;
}
