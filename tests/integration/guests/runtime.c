#include "tests/integration/guests/guests.h"

int cudaFree(void *pointer);

int runtime_free(void *pointer) { return cudaFree(pointer); }
