#include "tests/flush/program.c" // NOLINT(bugprone-suspicious-include)
