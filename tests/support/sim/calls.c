/* The way into the driver: its lock, start-up, call counts, injected faults and symbol look-up. */
#include "tests/support/sim/driver.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { POLL_NS = 500000, SECOND_NS = 1000000000 };

_Thread_local Thread this_thread;
sim_objects objects;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t thread_exit;
static bool initialized, forked;
static size_t waiting, blocked;
static uint32_t thread_count;
static uint64_t calls[FUNCTION_COUNT];
static struct {
  FunctionId function; /* FUNCTION_COUNT for any */
  uint64_t countdown, failures;
  bool from_then_on, paused;
  CUresult code;
} plan;

/* Aliases give every symbol one type, whether or not these headers declare it. */
#define DECLARE(name, suffix, version)                                                             \
  extern void alias_##name##suffix(void) __asm__(#name #suffix);
SIM_FUNCTIONS(DECLARE, DECLARE)

#define SYMBOL(name, suffix, version) {ID_##name, version, #suffix, alias_##name##suffix},
static const struct {
  FunctionId function;
  int version;
  const char *suffix;
  void (*address)(void);
} symbols[] = {SIM_FUNCTIONS(SYMBOL, SYMBOL)};

#define FUNCTION(name, suffix, version) {#name, version},
static const struct {
  const char *name;
  int version;
} functions[] = {SIM_FUNCTIONS(FUNCTION, NO_ROW)};

void die(const char *format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "sim: %s\n", text);
  abort();
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) die("out of host memory");
  return memory;
}

void *resize(void *array, size_t count, size_t size) {
  void *memory = reallocarray(array, count, size);
  if (!memory) die("out of host memory");
  return memory;
}

void register_handle(Node **registry, Node *node) {
  node->start = (uintptr_t)node;
  tree_insert(registry, node);
}

static void before_fork(void) { pthread_mutex_lock(&mutex); }
static void after_fork(void) { pthread_mutex_unlock(&mutex); }
static void after_fork_in_child(void) {
  forked = initialized;
  waiting = blocked = 0;
  pthread_mutex_unlock(&mutex);
}

static void start(void) {
  configure();
  pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/* The real driver has no single lock. To ThreadSanitizer ours would order any two threads that make
 * a call, and so hide the callers' races: it is told to look away while a thread is in here. */
#ifdef __SANITIZE_THREAD__
#define TELL_SANITIZER(annotation)                                                                 \
  do {                                                                                             \
    extern void annotation(const char *, int);                                                     \
    annotation(__FILE__, __LINE__);                                                                \
  } while (0)
#else
#define TELL_SANITIZER(annotation) ((void)0)
#endif

int lock_driver(void) {
  pthread_once(&once, start);
  TELL_SANITIZER(AnnotateIgnoreSyncBegin);
  TELL_SANITIZER(AnnotateIgnoreWritesBegin);
  pthread_mutex_lock(&mutex);
  if (!forked) queues_tick();
  return 0;
}

void unlock_driver(const int *held) {
  (void)held;
  pthread_mutex_unlock(&mutex);
  TELL_SANITIZER(AnnotateIgnoreWritesEnd);
  TELL_SANITIZER(AnnotateIgnoreSyncEnd);
}

void wait_for_change(bool poll) {
  waiting++;
  if (poll) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += POLL_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    pthread_cond_timedwait(&changed, &mutex, &until);
  } else {
    /* Callers loop. */
    // NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions,cert-con36-c,cert-con54-cpp)
    pthread_cond_wait(&changed, &mutex);
  }
  waiting--;
  queues_tick();
}

void block(void) {
  blocked++;
  wait_for_change(true);
  blocked--;
}

void wake_waiters(void) {
  if (waiting) pthread_cond_broadcast(&changed);
}

static void leave_thread(void *unused) {
  (void)unused;
  LOCK();
  if (!forked) streams_leave_thread(this_thread.id);
}

CUresult admit(FunctionId function) {
  calls[function]++;
  if (plan.countdown && !plan.paused &&
      (plan.function == FUNCTION_COUNT || plan.function == function)) {
    bool due = plan.countdown == 1;
    if (!due || !plan.from_then_on) plan.countdown--;
    plan.failures += due;
    if (due) return plan.code;
  }
  if (functions[function].version > config.version) return CUDA_ERROR_NOT_SUPPORTED;
  if (function == ID_cuInit || function == ID_cuDriverGetVersion) return CUDA_SUCCESS;
  if (!initialized || forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (this_thread.in_host_function) return CUDA_ERROR_NOT_PERMITTED;
  if (!this_thread.id) {
    this_thread.id = ++thread_count;
    pthread_setspecific(thread_exit, &this_thread);
  }
  return CUDA_SUCCESS;
}

static CUresult initialize(unsigned flags) {
  ENTER(cuInit);
  REQUIRE(flags == 0);
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (!config.device_count) return CUDA_ERROR_NO_DEVICE;
  if (!initialized && pthread_key_create(&thread_exit, leave_thread)) die("no thread key is left");
  initialized = true;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuInit(unsigned flags) {
  TRY(initialize(flags));
  /* From here on threads refer to this code, so dlclose must leave it in place. */
  Dl_info self;
  if (dladdr(&mutex, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDriverGetVersion(int *version) {
  ENTER(cuDriverGetVersion);
  REQUIRE(version);
  *version = config.version;
  return CUDA_SUCCESS;
}

static FunctionId function_named(const char *name) {
  FunctionId id = 0;
  while (id < FUNCTION_COUNT && strcmp(functions[id].name, name) != 0) id++;
  return id;
}

SIM_API CUresult cuGetProcAddress_v2(const char *name, void **address, int version,
                                     cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
  LOCK();
  calls[ID_cuGetProcAddress]++;
  REQUIRE(name && address && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  FunctionId function = function_named(name);
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  *address = NULL;
  for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
    if (symbols[i].function != function || symbols[i].version > config.version) continue;
    if (strstr(symbols[i].suffix, "_pt") && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
      continue;
    if (symbols[i].version <= version) memcpy(address, &symbols[i].address, sizeof *address);
    found = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status) *status = found;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
  TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#define ERROR(name, text)                                                                          \
  { CUDA_##name, "CUDA_" #name, text }
static const struct {
  CUresult code;
  const char *name, *text;
} errors[] = {
    ERROR(SUCCESS, "no error"),
    ERROR(ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(ERROR_NOT_INITIALIZED, "not initialized"),
    ERROR(ERROR_DEINITIALIZED, "shutting down"),
    ERROR(ERROR_NO_DEVICE, "no device"),
    ERROR(ERROR_INVALID_DEVICE, "invalid device"),
    ERROR(ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR(ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR(ERROR_ILLEGAL_STATE, "illegal state"),
    ERROR(ERROR_NOT_FOUND, "not found"),
    ERROR(ERROR_NOT_READY, "not ready"),
    ERROR(ERROR_ILLEGAL_ADDRESS, "illegal address"),
    ERROR(ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is unsupported"),
    ERROR(ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
    ERROR(ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(ERROR_ASSERT, "device-side assertion"),
    ERROR(ERROR_LAUNCH_FAILED, "launch failed"),
    ERROR(ERROR_NOT_PERMITTED, "not permitted"),
    ERROR(ERROR_NOT_SUPPORTED, "not supported"),
    ERROR(ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
    ERROR(ERROR_STREAM_CAPTURE_INVALIDATED, "capture was invalidated"),
    ERROR(ERROR_STREAM_CAPTURE_MERGE, "would merge two captures"),
    ERROR(ERROR_STREAM_CAPTURE_UNMATCHED, "capture began on another stream"),
    ERROR(ERROR_STREAM_CAPTURE_UNJOINED, "capture has an unjoined fork"),
    ERROR(ERROR_STREAM_CAPTURE_ISOLATION, "would depend on work outside the capture"),
    ERROR(ERROR_STREAM_CAPTURE_IMPLICIT, "legacy stream would depend on a capture"),
    ERROR(ERROR_STREAM_CAPTURE_WRONG_THREAD, "capture began on another thread"),
    ERROR(ERROR_CAPTURED_EVENT, "event was recorded in a capture"),
    ERROR(ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(FunctionId function, CUresult code, const char **text) {
  LOCK();
  calls[function]++;
  REQUIRE(text);
  *text = NULL;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == code)
      *text = function == ID_cuGetErrorName ? errors[i].name : errors[i].text;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

SIM_API CUresult cuGetErrorName(CUresult code, const char **name) {
  return describe(ID_cuGetErrorName, code, name);
}
SIM_API CUresult cuGetErrorString(CUresult code, const char **text) {
  return describe(ID_cuGetErrorString, code, text);
}

static FunctionId function_or_any(const char *name) {
  if (!name) return FUNCTION_COUNT;
  FunctionId id = function_named(name);
  if (id == FUNCTION_COUNT) die("no function is called \"%s\"; leave out _v2 and _ptsz", name);
  return id;
}

uint64_t sim_calls(const char *function) {
  LOCK();
  if (function) return calls[function_or_any(function)];
  uint64_t total = 0;
  for (size_t i = 0; i < FUNCTION_COUNT; i++) total += calls[i];
  return total;
}

void sim_reset_calls(void) {
  LOCK();
  memset(calls, 0, sizeof calls);
}

void plan_failure(const char *function, uint64_t nth, bool from_then_on, CUresult code) {
  plan.function = function_or_any(function);
  plan.countdown = nth;
  plan.from_then_on = from_then_on;
  plan.code = code;
  plan.failures = 0;
}

void sim_fail(const char *function, uint64_t nth, bool from_then_on, CUresult code) {
  LOCK();
  plan_failure(function, nth, from_then_on, code);
}
void sim_fail_pause(bool paused) {
  LOCK();
  plan.paused = paused;
}
uint64_t sim_failures(void) {
  LOCK();
  return plan.failures;
}
void sim_set_lenient(bool lenient) {
  LOCK();
  config.lenient = lenient;
}
size_t sim_blocked_threads(void) {
  LOCK();
  return blocked;
}
sim_objects sim_count_objects(void) {
  LOCK();
  return objects;
}
