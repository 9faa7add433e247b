/* The mover's streams, and the fences on them. Each call needs both of the pages' locks, and drops
 * `lock` for the driver, except where pager.h says otherwise. */
#include "pool/paging/pager.h"

int pager_open_channel(struct pager *pager, enum channel channel) {
  struct channel_state *state = &pager->channels[channel];
  const struct budget *budget = pager->budget;
  if (state->queue.context) return STATUS_OK;
  struct queue queue = {0};
  pager_unlock(pager);
  int status = budget->backend->channel_open(budget->device, channel, &queue);
  if (status == STATUS_OK) status = fences_attach(&state->fences, queue, NULL, 0);
  pager_lock(pager);
  if (status == STATUS_OK) state->queue = queue;
  return status;
}

/* With no fence to be had, only a wait shows that the work is over. */
int pager_seal_channel(struct pager *pager, enum channel channel, uint64_t *seqno) {
  struct channel_state *state = &pager->channels[channel];
  if (fences_record(&state->fences, 0, seqno) == STATUS_OK) return STATUS_OK;
  *seqno = 0;
  return pager->budget->backend->channel_wait(state->queue);
}

int pager_await_channel(struct pager *pager, enum channel channel) {
  struct channel_state *state = &pager->channels[channel];
  pager_unlock(pager);
  int status = pager->budget->backend->channel_wait(state->queue);
  pager_lock(pager);
  return status;
}

int pager_poll_channel(struct pager *pager, enum channel channel, uint64_t seqno) {
  struct fences *fences = &pager->channels[channel].fences;
  if (fences_have_retired(fences, seqno)) return STATUS_OK;
  pager_unlock(pager);
  int status = fences_poll(fences);
  pager_lock(pager);
  if (fences_have_retired(fences, seqno)) return STATUS_OK;
  return status > STATUS_OK ? pager_await_channel(pager, channel) : STATUS_BUSY;
}
