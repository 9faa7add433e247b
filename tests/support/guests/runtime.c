#include "tests/support/guests/guests.h"

int cudaFree(void *pointer);

int runtime_free(void *pointer) { return cudaFree(pointer); }
