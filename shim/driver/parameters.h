/* Names for the parameters of a row of entry_points.h. They count down, so the last is always a1:
 *
 *   NAMED((int, void *))   is   int a2, void *a1
 *   NAMES((int, void *))   is   a2, a1 */
#pragma once

#include <cuda.h>
#include <stddef.h>

#define NAMED(parameters) EACH_PARAMETER(AS_DECLARATION, parameters)
#define NAMES(parameters) EACH_PARAMETER(AS_NAME, parameters)
#define AS_DECLARATION(type, name) type name
#define AS_NAME(type, name) name

/* The default stream that a null stream means to the symbol: the per-thread one if the name ends in
 * _ptsz or _ptds. No other name has an underscore as its fifth character from the end. */
#define NULL_STREAM_OF(symbol)                                                                     \
  (#symbol[sizeof #symbol - sizeof "_ptsz"] == '_' ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY)

/* F(type, name) for each parameter, with commas between them. */
#define EACH_PARAMETER(F, parameters) EACH_OF(F, UNWRAPPED parameters)
#define UNWRAPPED(...) __VA_ARGS__
// clang-format off
#define EACH_OF(F, ...) \
  SEVENTEENTH(__VA_ARGS__, EACH16, EACH15, EACH14, EACH13, EACH12, EACH11, EACH10, EACH9, EACH8, \
              EACH7, EACH6, EACH5, EACH4, EACH3, EACH2, EACH1, )(F, __VA_ARGS__)
#define SEVENTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, chosen, ...) chosen
// clang-format on
#define EACH1(F, type) F(type, a1)
#define EACH2(F, type, ...) F(type, a2), EACH1(F, __VA_ARGS__)
#define EACH3(F, type, ...) F(type, a3), EACH2(F, __VA_ARGS__)
#define EACH4(F, type, ...) F(type, a4), EACH3(F, __VA_ARGS__)
#define EACH5(F, type, ...) F(type, a5), EACH4(F, __VA_ARGS__)
#define EACH6(F, type, ...) F(type, a6), EACH5(F, __VA_ARGS__)
#define EACH7(F, type, ...) F(type, a7), EACH6(F, __VA_ARGS__)
#define EACH8(F, type, ...) F(type, a8), EACH7(F, __VA_ARGS__)
#define EACH9(F, type, ...) F(type, a9), EACH8(F, __VA_ARGS__)
#define EACH10(F, type, ...) F(type, a10), EACH9(F, __VA_ARGS__)
#define EACH11(F, type, ...) F(type, a11), EACH10(F, __VA_ARGS__)
#define EACH12(F, type, ...) F(type, a12), EACH11(F, __VA_ARGS__)
#define EACH13(F, type, ...) F(type, a13), EACH12(F, __VA_ARGS__)
#define EACH14(F, type, ...) F(type, a14), EACH13(F, __VA_ARGS__)
#define EACH15(F, type, ...) F(type, a15), EACH14(F, __VA_ARGS__)
#define EACH16(F, type, ...) F(type, a16), EACH15(F, __VA_ARGS__)
