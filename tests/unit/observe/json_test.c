#include "shim/base/json.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const char *quoted(const char *text) {
  static char buffer[128];
  struct json json = {.buffer = buffer, .size = sizeof buffer - 1};
  json_string(&json, NULL, text);
  cr_assert_eq(json_finish(&json), 0);
  buffer[json.length] = '\0';
  return buffer;
}

static void write_nested(struct json *json) {
  json_object(json, NULL);
  json_array(json, "a");
  json_number(json, NULL, UINT64_MAX);
  json_thousandths(json, NULL, 1005);
  json_array_end(json);
  json_array(json, "b");
  json_array_end(json);
  json_null(json, "c");
  json_object_end(json);
}

Test(json, escapes_quotes_and_control_characters) {
  cr_expect_str_eq(quoted("a\"b\\c\n\x1b\x7f\xc2\x9b"),
                   "\"a\\\"b\\\\c\\u000a\\u001b\\u007f\\u009b\"");
  cr_expect_str_eq(quoted(NULL), "null");
}

Test(json, keeps_utf8) { cr_expect_str_eq(quoted("é€\U0001f600"), "\"é€\U0001f600\""); }

Test(json, replaces_what_is_not_utf8) {
  cr_expect_str_eq(quoted("\xff"), "\"\\ufffd\"");
  cr_expect_str_eq(quoted("\xe2\x82"), "\"\\ufffd\\ufffd\"", "cut off");
  cr_expect_str_eq(quoted("\xc3\""), "\"\\ufffd\\\"\"", "a lead byte before a quote");
  cr_expect_str_eq(quoted("\xc0\xa2"), "\"\\ufffd\\ufffd\"", "too long a form");
  cr_expect_str_eq(quoted("\xed\xa0\x80"), "\"\\ufffd\\ufffd\\ufffd\"", "a surrogate");
  cr_expect_str_eq(quoted("\xf4\x90\x80\x80"), "\"\\ufffd\\ufffd\\ufffd\\ufffd\"", "too high");
}

Test(json, streams_indented_through_a_tiny_buffer) {
  char text[256] = "";
  char buffer[3];
  FILE *stream = fmemopen(text, sizeof text, "w");
  struct json json = {buffer, sizeof buffer, json_to_stream, stream, .indent = true};
  write_nested(&json);
  cr_expect_eq(json_finish(&json), 0);
  fclose(stream);
  cr_expect_str_eq(text, "{\n  \"a\": [\n    18446744073709551615,\n    1.005\n  ],\n"
                         "  \"b\": [],\n  \"c\": null\n}\n");
}

Test(json, says_when_the_text_does_not_fit) {
  char buffer[16] = "";
  struct json json = {.buffer = buffer, .size = 8};
  write_nested(&json);
  cr_expect_eq(json_finish(&json), ENOBUFS);
  cr_expect_str_eq(buffer, "{\"a\":[18");
}
