#include "shim/rescue/callbacks.h"

#include "shim/base/scope.h"
#include "shim/base/wait.h"

#include <string.h>

struct callback {
  uint64_t handle;
  gpushim_reclaim_callback function;
  void *user;
};

/* Over all that follows. Never held while a callback runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct condition returned;
static struct callback callbacks[CALLBACKS_MAX]; /* in rising order of handle */
static size_t count;
static uint64_t last_handle;
static uint64_t running; /* a handle, or 0 */
static pthread_t runner; /* valid while one is running */

/* `count` if there is none. */
static size_t first_from(uint64_t handle) {
  size_t i = 0;
  while (i < count && callbacks[i].handle < handle) i++;
  return i;
}

uint64_t callbacks_add(gpushim_reclaim_callback function, void *user) {
  SCOPED_LOCK(&lock);
  uint64_t handle = count < CALLBACKS_MAX ? ++last_handle : 0;
  if (handle) callbacks[count++] = (struct callback){handle, function, user};
  return handle;
}

bool callbacks_remove(uint64_t handle) {
  if (!handle) return false;
  SCOPED_LOCK(&lock);
  size_t i = first_from(handle);
  bool found = i < count && callbacks[i].handle == handle;
  if (found) memmove(&callbacks[i], &callbacks[i + 1], (--count - i) * sizeof *callbacks);
  /* Also when not found: it may have removed itself and still be running. */
  while (running == handle && !pthread_equal(runner, pthread_self()))
    condition_wait(&returned, &lock, WAIT_FOREVER);
  return found;
}

bool callbacks_exist(void) {
  SCOPED_LOCK(&lock);
  return count > 0;
}

bool callbacks_run(int device, uint64_t bytes) {
  bool called = false;
  pthread_mutex_lock(&lock);
  runner = pthread_self();
  uint64_t newest = last_handle;
  for (size_t i = 0; i < count && callbacks[i].handle <= newest;) {
    struct callback callback = callbacks[i];
    running = callback.handle;
    pthread_mutex_unlock(&lock);
    callback.function(device, bytes, callback.user);
    called = true;
    pthread_mutex_lock(&lock);
    running = 0;
    condition_broadcast(&returned);
    i = first_from(callback.handle + 1);
  }
  pthread_mutex_unlock(&lock);
  return called;
}

void callbacks_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  running = 0;
}
