#include "shim/base/clock.h"
#include "shim/options/options.h"
#include "tests/unit/base/capture.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void start(void) {
  clearenv();
  capture_start();
}

TestSuite(options, .init = start, .fini = capture_stop);

Test(options, defaults_are_valid_and_silent) {
  setenv("GPUSHIM_IDLE", " \"\"\r", 1);
  options_load();
  cr_expect(options.mode == MODE_POOL && options.free == FREE_SYNC && options.fill == FILL_OFF);
  cr_expect(options.drain_timeout == 30 * CLOCK_SECOND && options.idle == 2 * CLOCK_SECOND);
  cr_expect(options.log == LOG_LEVEL_WARN && !*options.log_file);
  cr_expect_str_empty(contents("stderr"));
}

Test(options, each_variable_sets_its_field) {
  setenv("GPUSHIM_MODE", "Rescue\r", 1);
  setenv("GPUSHIM_FREE", "'ASYNC'", 1);
  setenv("GPUSHIM_DRAIN_TIMEOUT", "1m", 1);
  setenv("GPUSHIM_IDLE", "never", 1);
  setenv("GPUSHIM_FILL", "poison", 1);
  setenv("GPUSHIM_LOG", "debug", 1);
  setenv("GPUSHIM_LOG_FILE", "\"My Log.%p\"\r", 1);
  options_load();
  cr_expect(options.mode == MODE_RESCUE && options.free == FREE_ASYNC &&
            options.fill == FILL_POISON);
  cr_expect(options.drain_timeout == 60 * CLOCK_SECOND && options.idle == DURATION_NEVER);
  cr_expect(log_enabled(LOG_LEVEL_DEBUG));
  cr_expect_str_eq(options.log_file, "My Log.%p");
  cr_expect_str_empty(contents("stderr"));
}

Test(options, none_turns_a_toggle_off) {
  setenv("GPUSHIM_FLUSH", "none", 1);
  options_load();
  cr_expect_eq(options.flush, TOGGLE_OFF);
  cr_expect_str_empty(contents("stderr"));
}

Test(options, a_path_that_was_meant_as_a_switch_gets_a_warning) {
  setenv("GPUSHIM_TRACE", "1", 1);
  setenv("GPUSHIM_STATS", "Off", 1);
  setenv("GPUSHIM_DIR", "0", 1);
  options_load();
  cr_expect_str_eq(options.trace, "1");
  cr_expect_str_eq(contents("stderr"),
                   "gpushim: GPUSHIM_STATS is a path and not a switch, so it names the file "
                   "\"Off\"; unset it instead\n"
                   "gpushim: GPUSHIM_TRACE is a path and not a switch, so it names the file "
                   "\"1\"; give it the name that you want\n"
                   "gpushim: GPUSHIM_DIR is a path and not a switch, so it names the folder "
                   "\"0\"; unset it instead\n");
}

static struct amount spill_from(const char *value) {
  setenv("GPUSHIM_SPILL", value, 1);
  options_load();
  return options.spill;
}

Test(options, spill_is_auto_unless_it_is_an_amount) {
  static const char *const automatic[] = {"", "auto", " 'AUTO'\r"};
  for (size_t i = 0; i < sizeof automatic / sizeof *automatic; i++) {
    struct amount size = spill_from("1G");
    cr_expect(!size.is_auto && size.value == 1 << 30);
    struct amount spill = spill_from(automatic[i]);
    cr_expect(spill.is_auto && !spill.value && !spill.is_share, "%s", automatic[i]);
  }
  cr_expect(!spill_from("0").is_auto && !spill_from("off").is_auto);
  cr_expect(spill_from("50%").is_share && !options.spill.is_auto);
  cr_expect_str_empty(contents("stderr"));
}

Test(options, only_spill_takes_auto) {
  setenv("GPUSHIM_LIMIT", "auto", 1);
  cr_expect(spill_from("automatic").is_auto && !options.limit.is_auto);
  cr_expect_not_null(strstr(contents("stderr"), "50%, or auto; using auto\n"));
  cr_expect_not_null(strstr(contents("stderr"), "GPUSHIM_LIMIT=\"auto\" is not valid"));
}

Test(options, a_bad_value_gets_one_line_and_the_default) {
  setenv("GPUSHIM_DRAIN_TIMEOUT", "1,5s\r", 1);
  options_load();
  cr_expect_eq(options.drain_timeout, 30 * CLOCK_SECOND);
  cr_expect_str_eq(contents("stderr"),
                   "gpushim: GPUSHIM_DRAIN_TIMEOUT=\"1,5s\\r\" is not valid: a comma is ambiguous "
                   "(write decimals with a point, and no separators); expected a time such as "
                   "500ms, 2s or 1m; using 30s\n");
}

Test(options, a_huge_value_is_quoted_in_part) {
  static char value[100000];
  memset(value, 'x', sizeof value - 1);
  setenv("GPUSHIM_LOG_FILE", value, 1);
  options_load();
  cr_expect_str_empty(options.log_file);
  cr_expect_not_null(strstr(contents("stderr"), "x...\" is not valid: it is longer than 1024"));
}

Test(options, complaints_go_where_the_log_does) {
  setenv("GPUSHIM_MODE", "fast", 1);
  setenv("GPUSHIM_LOG_FILE", "log", 1);
  options_load();
  cr_expect_not_null(strstr(contents("log"), "expected pool, fit, rescue or off; using pool\n"));
  cr_expect_str_empty(contents("stderr"));
}

Test(options, an_unknown_name_is_reported) {
  setenv("gpushim_mode", "off", 1);
  setenv("GPUSHIMMER", "1", 1);
  options_load();
  cr_expect_eq(options.mode, MODE_POOL);
  cr_expect_str_eq(contents("stderr"), "gpushim: gpushim_mode is not an option and is ignored; did "
                                       "you mean GPUSHIM_MODE?\n");
}

Test(options, the_nearest_name_is_the_one_meant) {
  static const char *const cases[][2] = {
      {"GPUSHIM_MOED", "GPUSHIM_MODE"},
      {"GPUSHIM_LOGFILE", "GPUSHIM_LOG_FILE"},
      {"GPUSHIM_TIMEOUT", "GPUSHIM_DRAIN_TIMEOUT"},
      {"GPUSHIM_DRAIN", "GPUSHIM_DRAIN_TIMEOUT"},
      {"GPUSHIM_FREE_MODE", "GPUSHIM_FREE"},
      {"GPUSHIM_LOGS", "GPUSHIM_LOG"},
      {"GPUSHIM_LOG_LEVEL", "GPUSHIM_LOG"},
      {"GPUSHIM_IDLE_TIMEOUT", "GPUSHIM_IDLE"},
      {"GPUSHIM_LOG_FILES", "GPUSHIM_LOG_FILE"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    struct substring name = {cases[i][0], strlen(cases[i][0])};
    cr_expect_str_eq(option_nearest(name)->name, cases[i][1], "%s", cases[i][0]);
  }
}

Test(options, parsing_alone_returns_the_complaint) {
  struct option_row row =
      *option_nearest((struct substring){"GPUSHIM_FLUSH", strlen("GPUSHIM_FLUSH")});
  struct options parsed = {0};
  struct option_text complaint;
  cr_expect(option_parse(&row, "Yes", &parsed, &complaint));
  cr_expect_not(option_parse(&row, "maybe", &parsed, &complaint));
  cr_expect_eq(parsed.flush, TOGGLE_ON);
  cr_expect_str_eq(complaint.text,
                   "\"maybe\" is not valid: there is no such choice; expected off or on");
  cr_expect_str_empty(contents("stderr"));
}

Test(docs, list_exactly_the_option_table) {
  const char *root = getenv("SOURCE_ROOT");
  char text[1024];
  snprintf(text, sizeof text, "%s/docs/options.md", root ? root : ".");
  const char *rest = strstr(contents(text), "\n| `GPUSHIM_");
  cr_assert_not_null(rest, "%s has no table of options", text);
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    const char *tick = *row->default_value ? "`" : "";
    snprintf(text, sizeof text, "\n| `%s` | %s%s%s | %s | %s |", row->name, tick,
             *tick ? row->default_value : "none", tick, option_forms(row).text, row->help);
    cr_assert_eq(strncmp(rest, text, strlen(text)), 0, "docs/options.md needs this row next:%s",
                 text);
    rest += strlen(text);
  }
  cr_expect_eq(strncmp(rest, "\n\n", 2), 0, "docs/options.md lists an option that does not exist");
}
