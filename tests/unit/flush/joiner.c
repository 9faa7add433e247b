/* A library whose constructor waits for a thread, and so holds the loader's lock meanwhile. The
 * program that loads it provides the thread's function. */
#include <pthread.h>
#include <stdlib.h>

void *joined_by_a_constructor(void *unused);

__attribute__((constructor)) static void join(void) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, joined_by_a_constructor, NULL) != 0) abort();
  pthread_join(thread, NULL);
}
