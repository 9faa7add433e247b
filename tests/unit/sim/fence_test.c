/* What waits for what. */
#include "tests/unit/sim/card.h"

static void count_call(void *calls) { ++*(int *)calls; }

Test(fence, work_stays_pending_until_it_is_retired) {
  open_card();
  CUstream stream = new_stream();
  CUevent event = new_event();
  OK(sim_kernel(stream, 0, 0));
  OK(cuEventRecord(event, stream));
  OK(sim_kernel(stream, 0, 0));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
  cr_assert_eq(sim_retire(stream, 1), 1);
  OK(cuEventQuery(event));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(stream));
  uint64_t seed = 1;
  cr_assert(sim_retire_random(&seed));
  cr_assert_not(sim_retire_random(&seed));
  OK(sim_timed(stream, 0, 0, 5));
  while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
  cr_assert_eq(sim_pending_all(), 0);
}

Test(fence, a_legacy_event_covers_only_blocking_streams) {
  open_card();
  CUevent event = new_event();
  OK(sim_kernel(new_stream(), 0, 0));
  OK(cuEventRecord(event, NULL));
  OK(cuEventQuery(event));
  OK(sim_kernel(CU_STREAM_PER_THREAD, 0, 0));
  OK(cuEventRecord(event, NULL));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
}

Test(fence, a_context_event_covers_every_stream_and_host_functions) {
  CUcontext context = open_card();
  CUevent event = new_event();
  CUstream destroyed = new_stream();
  int calls = 0;
  OK(sim_kernel(new_stream(), 0, 0));
  OK(cuLaunchHostFunc(new_stream(), count_call, &calls));
  OK(sim_kernel(CU_STREAM_PER_THREAD, 0, 0));
  OK(sim_kernel(destroyed, 0, 0));
  OK(cuStreamDestroy(destroyed));
  OK(cuCtxRecordEvent(context, event));
  cr_assert_eq(sim_pending_all(), 4);
  OK(cuEventSynchronize(event));
  cr_assert_eq(sim_pending_all(), 0);
  cr_assert_eq(calls, 1);
}

Test(fence, a_context_wait_orders_the_device_and_not_the_host) {
  CUcontext context = open_card();
  CUevent event = new_event();
  CUdeviceptr block = plain(GIB);
  OK(sim_parked(new_stream(), 0, 0, GATE));
  OK(cuCtxRecordEvent(context, event));
  OK(cuCtxWaitEvent(context, event));
  OK(cuStreamSynchronize(new_stream()));
  OK(cuEventRecord(event, new_stream()));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
  CUstream freeing = new_stream();
  OK(cuMemFreeAsync(block, freeing));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(freeing));
  OK(sim_kernel(new_stream(), 0, 0));
  OK(cuMemcpyDtoDAsync(plain(8), plain(8), 8, new_stream()));
  cr_assert_eq(sim_retire_all(), 0);
  sim_open(GATE);
  cr_assert_eq(sim_retire_all(), 2);
}

Test(fence, a_destroyed_handle_is_reused_with_a_new_id) {
  open_card();
  CUstream stream = new_stream();
  unsigned long long ids[2] = {0};
  OK(cuStreamGetId(stream, &ids[0]));
  OK(sim_kernel(stream, 0, 0));
  OK(cuStreamDestroy(stream));
  cr_assert_eq(new_stream(), stream);
  OK(cuStreamGetId(stream, &ids[1]));
  cr_assert_neq(ids[0], ids[1]);
  OK(cuStreamQuery(stream));
  cr_assert_eq(sim_pending_all(), 1);
}

static void *free_block(void *block) {
  OK(cuMemFree(*(CUdeviceptr *)block));
  return NULL;
}

static void *launch_on(void *stream) {
  OK(sim_kernel(stream, 0, 0));
  return NULL;
}

Test(fence, a_plain_free_waits_for_every_stream_and_holds_up_launches) {
  open_card();
  CUdeviceptr block = plain(64);
  CUstream other = new_stream();
  OK(sim_parked(new_stream(), 0, 0, GATE));
  pthread_t freer = start_thread(free_block, &block);
  await_blocked_threads(1);
  pthread_t launcher = start_thread(launch_on, other);
  await_blocked_threads(2);
  cr_assert_eq(sim_pending(other), 0);
  sim_open(GATE);
  pthread_join(freer, NULL);
  pthread_join(launcher, NULL);
  cr_assert_eq(sim_pending(other), 1);
  cr_assert_eq(taken(), 0);
}

static CUstream copying;

static void *copy_from_pageable(void *block) {
  OK(cuMemcpyHtoDAsync(*(CUdeviceptr *)block, "text", 4, copying));
  return NULL;
}

static void *record_behind_copy(void *event) {
  OK(cuEventRecord(event, copying));
  return NULL;
}

static void *create_behind_copy(void *context) {
  OK(cuCtxSetCurrent(context));
  return new_event();
}

Test(fence, a_pageable_copy_blocks_its_thread_records_on_its_stream_and_new_events) {
  open_card();
  CUcontext context = NULL;
  OK(cuCtxGetCurrent(&context));
  CUevent events[] = {new_event(), new_event()};
  CUdeviceptr block = plain(64);
  copying = new_stream();
  OK(sim_parked(copying, 0, 0, GATE));
  pthread_t copier = start_thread(copy_from_pageable, &block);
  await_blocked_threads(1);
  pthread_t recorder = start_thread(record_behind_copy, events[0]);
  await_blocked_threads(2);
  pthread_t creator = start_thread(create_behind_copy, context);
  await_blocked_threads(3);
  OK(cuEventRecord(events[1], new_stream()));
  sim_open(GATE);
  pthread_join(creator, NULL);
  pthread_join(copier, NULL);
  pthread_join(recorder, NULL);
  cr_assert_eq(sim_pending(copying), 0);
}

Test(fence, a_plain_free_waits_for_the_blocks_context_and_not_the_callers) {
  open_card();
  CUcontext second = new_context();
  CUdeviceptr block = plain(4 * MIB);
  OK(sim_kernel(NULL, 0, 0));
  OK(cuCtxPopCurrent(NULL));
  OK(sim_kernel(NULL, 0, 0));
  OK(cuMemFree(block));
  cr_assert_eq(sim_pending_all(), 1);
  cr_assert_eq(sim_pending(NULL), 1);
  OK(cuCtxDestroy(second));
}

Test(fence, a_plain_block_freed_in_stream_order_returns_at_a_synchronise) {
  open_card();
  CUstream stream = new_stream();
  OK(sim_parked(new_stream(), 0, 0, GATE));
  OK(cuMemFreeAsync(plain(GIB), stream));
  OK(cuStreamQuery(stream));
  cr_assert_eq(taken(), GIB);
  OK(cuStreamSynchronize(stream));
  cr_assert_eq(taken(), 0);
}

Test(fence, an_unmap_or_a_plain_free_of_an_ordered_block_does_not_wait) {
  open_card();
  CUdeviceptr base = reserve(PAGE);
  map(base, new_page(CU_MEM_LOCATION_TYPE_DEVICE));
  CUdeviceptr block = ordered(64, NULL);
  OK(sim_kernel(NULL, 0, 0));
  OK(cuMemUnmap(base, PAGE));
  OK(cuMemFree(block));
  cr_assert_eq(sim_pending_all(), 1);
}

Test(fence, a_green_context_is_part_of_the_primary_one) {
  CUcontext primary = open_card();
  CUevent event = new_event();
  CUgreenCtx green = NULL;
  CUgreenCtx found = NULL;
  CUcontext context = NULL;
  OK(cuGreenCtxCreate(&green, NULL, 0, 1));
  OK(cuCtxFromGreenCtx(&context, green));
  OK(cuStreamGetGreenCtx(NULL, &found));
  cr_assert_null(found);
  OK(sim_kernel(new_stream(), 0, 0));

  OK(cuCtxPushCurrent(context));
  OK(cuStreamGetGreenCtx(NULL, &found));
  cr_assert_eq(found, green);
  CUstream stream = new_stream();
  CUcontext named = NULL;
  OK(cuStreamGetCtx(stream, &named));
  cr_assert_eq(named, context);
  CUdeviceptr block = plain(64);
  OK(cuPointerGetAttribute(&named, CU_POINTER_ATTRIBUTE_CONTEXT, block));
  cr_assert_eq(named, primary);
  OK(cuMemFree(block));
  cr_assert_eq(sim_pending_all(), 0);
  OK(cuCtxPopCurrent(NULL));

  OK(cuEventRecord(event, stream));
  OK(sim_kernel(stream, 0, 0));
  OK(cuCtxRecordEvent(primary, event));
  OK(cuStreamDestroy(stream));
  OK(cuGreenCtxDestroy(green));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
  OK(cuCtxSynchronize());
  OK(cuEventQuery(event));
}
