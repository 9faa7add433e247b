/* The recording shows the words that each call reports. It also has those of the calls that the
 * simulated driver lacks, and refuses. */
#include "pool/paging.h"
#include "tests/support/harness/away.h"
#include "tests/support/harness/hooked.h"
#include "tests/support/harness/segment.h"
#include "tests/support/harness/text.h"

#include <stdlib.h>
#include <string.h>

#define RECORDING                                                                                  \
  "GPUSHIM_MODE=fit", "SIM_PARAMETERS=1", "SIM_EAGER=1", "GPUSHIM_LOG=debug", "GPUSHIM_LOG_FILE=log"
#define WORK "gpushim: work "

static struct {
  uint64_t number, host_ns, kind, code, threads, stream;
  struct word words[2 * SIM_WIDE_WORDS];
  size_t count;
} last;

static uint64_t next_number(const char **text) {
  char *end = NULL;
  uint64_t number = strtoull(*text + 1, &end, 10);
  *text = end;
  return number;
}

/* Reads the last work of the log, which must be new. */
static void read_last(const char *where) {
  static size_t seen;
  const char *log = contents_at(where, "log"), *text = after_at(where, log + seen, WORK);
  for (const char *later; (later = strstr(text, WORK));) text = later + strlen(WORK);
  seen = (size_t)(--text - log);
  uint64_t *fields[] = {&last.number, &last.host_ns, &last.kind,
                        &last.code,   &last.threads, &last.stream};
  for (size_t i = 0; i < COUNT(fields); i++) *fields[i] = next_number(&text);
  for (last.count = 0; *text == ' '; last.count++) {
    struct word *word = &last.words[last.count];
    word->address = next_number(&text);
    word->bytes = next_number(&text);
    word->offset = (uint32_t)next_number(&text);
    word->passes = (uint16_t)next_number(&text);
    if (strstr(text, "\ngpushim: more") == text) text += strlen("\ngpushim: more");
  }
}

static void check_spans(const char *where, enum work_kind kind, const struct span *spans,
                        size_t count) {
  read_last(where);
  check_range(where, "the kind", last.kind, kind, kind);
  check_range(where, "the number of words", last.count, count, count);
  for (size_t i = 0; i < count; i++) {
    check_range(where, "an address", last.words[i].address, spans[i].address, spans[i].address);
    check_range(where, "a length", last.words[i].bytes, spans[i].bytes, spans[i].bytes);
  }
}

#define REPORTS(call, kind, ...)                                                                   \
  ((void)(call),                                                                                   \
   check_spans(HERE, kind, (struct span[]){__VA_ARGS__}, COUNT(((struct span[]){__VA_ARGS__}))))

static void *as_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

CASE(a_launch_reports_its_words_its_shape_and_its_time, POOL, .env = {RECORDING}) {
  start();
  CUdeviceptr block = allocate(BLOCK);
  REPORTS(sim_timed(NULL, block + 8, 8, 20), WORK_KERNEL, {block + 8, 0});
  EXPECT(last.code == (uintptr_t)sim_function() && last.threads == 256 * KIB && last.stream);
  EXPECT(last.words[0].offset == offsetof(sim_work, address) && last.words[0].passes == 1);
  OK(cuCtxSynchronize());
  const char *time = after(contents_of("log"), formatted("gpushim: took %lu ", last.number));
  AT_LEAST(strtoull(time, NULL, 10), 19 * MILLISECOND);
  HOLDS(time, "gpushim: wait\n");
  sleep_ms(30);
  REPORTS(reread(block, BLOCK), WORK_KERNEL, {block, 0});
  EQUAL(last.words[0].passes, TILED_PASSES);
  AT_LEAST(last.host_ns, 30 * MILLISECOND);
}

CASE(tensors_are_recorded_as_they_begin_and_end, POOL, .env = {RECORDING}) {
  static struct segment segment;
  start();
  CUdeviceptr tensor = tensor_begin(&segment, MIB, 4 * KIB);
  tensor_end(&segment, MIB, 4 * KIB);
  HOLDS(after(contents_of("log"), formatted("gpushim: tensor %llu 4096\n", tensor)),
        formatted("gpushim: end-tensor %llu 4096\n", tensor));
}

CASE(no_word_of_a_long_list_is_lost, POOL, .env = {RECORDING}) {
  static uint64_t words[SIM_WIDE_WORDS];
  static void *parameters[SIM_WIDE_WORDS + 1];
  start();
  CUdeviceptr block = allocate(BLOCK);
  for (size_t i = 0; i < SIM_WIDE_WORDS; i++) {
    words[i] = block + i;
    parameters[i] = &words[i];
  }
  parameters[SIM_WIDE_WORDS] = &(sim_work){0};
  OK(cuLaunchKernel(sim_wide_kernel(), 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
  read_last(HERE);
  EQUAL(last.count, SIM_WIDE_WORDS);
  for (size_t i = 0; i < SIM_WIDE_WORDS; i++)
    EXPECT(last.words[i].address == block + i && last.words[i].offset == 8 * i);
}

CASE(linear_calls_report_exactly_their_bytes, POOL, .env = {RECORDING}) {
  char bytes[100] = "";
  CUarray array = (CUarray)bytes;
  CUcontext context = start();
  CUdeviceptr a = allocate(BLOCK), b = allocate(BLOCK);
  REPORTS(cuMemcpy(a, b, 100), WORK_COPY, {a, 100}, {b, 100});
  REPORTS(cuMemcpyHtoDAsync(a, bytes, 100, NULL), WORK_COPY, {a, 100});
  EQUAL(occurrences(contents_of("log"), "gpushim: wait\n"), 0);
  REPORTS(cuMemcpyDtoH(bytes, b, 100), WORK_COPY, {b, 100});
  EQUAL(occurrences(contents_of("log"), "gpushim: wait\n"), 1);
  REPORTS(HOOK(cuMemcpyPeerAsync)(a, context, b, context, 5, NULL), WORK_COPY, {a, 5}, {b, 5});
  REPORTS(HOOK(cuMemcpyDtoA_v2)(array, 7, b, 9), WORK_COPY, {b, 9});
  REPORTS(HOOK(cuMemcpyAtoD_v2)(a, array, 7, 9), WORK_COPY, {a, 9});
  REPORTS(HOOK(cuMemcpyWithAttributesAsync)(a, b, 9, bytes, NULL), WORK_COPY, {a, 9}, {b, 9});
  REPORTS(cuMemsetD8(a, 1, 10), WORK_COPY, {a, 10});
  REPORTS(HOOK(cuMemsetD16Async)(a, 1, 10, NULL), WORK_COPY, {a, 20});
  REPORTS(cuMemsetD32(a, 1, 10), WORK_COPY, {a, 40});
  REPORTS(HOOK(cuMemsetD2D16_v2)(a, 512, 1, 10, 3), WORK_COPY, {a, 1044});
  REPORTS(HOOK(cuStreamWriteValue32_v2)(NULL, a, 1, 0), WORK_COPY, {a, 1});
  REPORTS(HOOK(cuStreamWriteValue64_v2)(NULL, a, b, 0), WORK_COPY, {a, 8}, {b, 0});
  REPORTS(HOOK(cuMemPrefetchAsync)(a, BLOCK, 0, NULL), WORK_COPY, {a, 1});
}

CASE(structures_report_from_their_first_byte_to_their_last, POOL, .env = {RECORDING}) {
  start();
  CUdeviceptr a = allocate(BLOCK), b = allocate(BLOCK);
  CUDA_MEMCPY2D flat = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                        .srcDevice = b,
                        .srcPitch = 100,
                        .srcXInBytes = 3,
                        .srcY = 2,
                        .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                        .dstDevice = a,
                        .WidthInBytes = 10,
                        .Height = 4};
  REPORTS(HOOK(cuMemcpy2DAsync_v2)(&flat, NULL), WORK_COPY, {b + 203, 310});
  CUDA_MEMCPY3D_PEER deep = {.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                             .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .dstDevice = a,
                             .dstPitch = 100,
                             .dstHeight = 10,
                             .dstZ = 1,
                             .WidthInBytes = 10,
                             .Height = 4,
                             .Depth = 3};
  REPORTS(HOOK(cuMemcpy3DPeer)(&deep), WORK_COPY, {a + 1000, 2310});
  CUdeviceptr to[] = {a, a + 50}, from[] = {b, b + 60};
  size_t sizes[] = {5, 6};
  REPORTS(HOOK(cuMemcpyBatchAsync_v2)(to, from, sizes, 2, NULL, NULL, 0, NULL), WORK_COPY, {a, 5},
          {b, 5}, {a + 50, 6}, {b + 60, 6});
  REPORTS(HOOK(cuMemDiscardBatchAsync)(to, sizes, 2, 0, NULL), WORK_COPY, {a, 1}, {a + 50, 1});
  struct box_copy box = {
      {OPERAND_POINTER, b, .row_length = 100}, {OPERAND_POINTER, .address = a}, 10, 4, .depth = 2};
  REPORTS(HOOK(cuMemcpy3DBatchAsync_v2)(1, &box, 0, NULL), WORK_COPY, {a, 80}, {b, 710});
  REPORTS(HOOK(cuMemcpy3DWithAttributesAsync)(&box, 0, NULL), WORK_COPY, {a, 80}, {b, 710});
  struct fabric_copy fabric = {{OPERAND_POINTER, .address = b}, {2, .address = a}, .bytes = 9};
  REPORTS(HOOK(cuFabricCpyBatchAsync)(1, &fabric, 0, NULL), WORK_COPY, {b, 9});
  struct decompression packed = {5, 50, b + 100, b, .to = a};
  REPORTS(HOOK(cuMemBatchDecompressAsync)(&packed, 1, 0, NULL, NULL), WORK_COPY, {b, 5},
          {b + 100, 4}, {a, 50}, {a, 0});
  CUstreamBatchMemOpParams write = {
      .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64, .address = a, .value64 = b}};
  REPORTS(call_cuStreamBatchMemOp_v2(NULL, 1, &write, 1), WORK_COPY, {a, 8}, {b, 0});
}

CASE(queries_report_one_byte_and_textures_their_block, POOL, .env = {RECORDING}) {
  char map[128];
  start();
  CUdeviceptr block = allocate(BLOCK);
  CUlaunchAttribute window = {.id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
                              .value.accessPolicyWindow = {as_pointer(block), .num_bytes = MIB}};
  CUlaunchConfig shape = {1, 1, 1, 1, 1, 1, .attrs = &window, .numAttrs = 1};
  CUDA_RESOURCE_DESC linear = {.resType = CU_RESOURCE_TYPE_LINEAR, .res.linear.devPtr = block};
  REPORTS(pointer_attribute(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), WORK_QUERY, {block, 1});
  REPORTS(HOOK(cuTensorMapReplaceAddress)(map, as_pointer(block)), WORK_QUERY, {block, 1});
  REPORTS(HOOK(cuMemGetLocationInfo)(block, MIB, 0, 0, map), WORK_QUERY, {block, 1}, {block, MIB});
  REPORTS(HOOK(cuStreamSetAttribute)(NULL, window.id, &window.value), WORK_QUERY, {block, 1});
  REPORTS(cuLaunchKernelEx(&shape, sim_function(), NULL, NULL), WORK_KERNEL, {block, 1});
  REPORTS(HOOK(cuTexObjectCreate)(map, &linear, NULL, NULL), WORK_QUERY, {block, 0});
  REPORTS(HOOK(cuTexRefSetAddress_v2)(NULL, NULL, block, MIB), WORK_QUERY, {block, 0});
}

CASE(long_memory_is_searched_only_if_its_head_has_a_pointer, POOL, .env = {RECORDING},
     .each = {"MEMORY=pinned", "MEMORY=pageable"}) {
  start();
  static uint64_t pageable[2 * MIB / 8];
  const size_t count = COUNT(pageable), head = 16 * KIB / 8;
  uint64_t *words = setting_is("MEMORY", "pinned") ? pinned_words(2 * MIB) : pageable;
  CUdeviceptr to = allocate(BLOCK), near = allocate(BLOCK), far = allocate(BLOCK);
  words[MIB / 8 - 1] = near;
  words[count - 1] = far;
  REPORTS(cuMemcpyHtoD(to, words, MIB), WORK_COPY, {to, MIB}, {near, 0});
  REPORTS(cuMemcpyHtoD(to, words, MIB - 1), WORK_COPY, {to, MIB - 1});
  words[head] = to;
  REPORTS(cuMemcpyHtoD(to, words, 2 * MIB), WORK_COPY, {to, 2 * MIB});
  words[head - 1] = to + 1;
  REPORTS(cuMemcpyHtoD(to, words, 2 * MIB), WORK_COPY, {to, 2 * MIB}, {to + 1, 0}, {to, 0},
          {near, 0}, {far, 0});
  /* It is the destination that aligns a pointer. */
  memcpy((char *)words + 4, &far, sizeof far);
  REPORTS(cuMemcpyHtoD(to + 7, (char *)words + 3, 9), WORK_COPY, {to + 7, 9}, {far, 0});
}

CASE(a_graph_reports_each_word_once_with_the_sum_of_its_passes, POOL, .env = {RECORDING}) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate(BLOCK);
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < 3; i++) REPORTS(sim_kernel(stream, block, 8), WORK_CAPTURE, {block, 0});
  REPORTS(cuMemsetD8Async(block + 8, 0, 5, stream), WORK_QUERY, {block + 8, 5});
  OK(cuStreamEndCapture(stream, &graph));
  REPORTS(cuGraphInstantiateWithFlags(&executable, graph, 0), WORK_QUERY, {block + 8, 5});
  REPORTS(cuGraphUpload(executable, stream), WORK_GRAPH, {block, 0}, {block + 8, 5});
  REPORTS(cuGraphLaunch(executable, stream), WORK_GRAPH, {block, 0}, {block + 8, 5});
  EXPECT(last.words[0].passes == 3 && last.code == (uintptr_t)executable);
  OK(cuGraphExecDestroy(executable));
  REFUSED(cuGraphLaunch(executable, stream), INVALID_VALUE);
  read_last(HERE);
  EQUAL(last.count, 0);
}
