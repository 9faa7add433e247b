#include "tests/unit/flush/program.c" // NOLINT(bugprone-suspicious-include)
