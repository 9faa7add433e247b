#include "shim/frameworks/catches.h"

#include <string.h>
#include <unwind.h>

/* DWARF's encodings of a value: a form in the low four bits, and flags. */
enum {
  FORM_ULEB = 0x01,
  FORM_UNSIGNED_4 = 0x03,
  FORM_SIGNED_4 = 0x0b,
  FORM_MASK = 0x0f,
  RELATIVE = 0x10,
  INDIRECT = 0x80,
  OMITTED = 0xff,
};

static int64_t read_leb(const uint8_t **at, bool is_signed) {
  uint64_t value = 0;
  unsigned shift = 0;
  uint8_t byte = 0x80;
  for (; byte & 0x80 && shift < 64; shift += 7) {
    byte = *(*at)++;
    value |= (uint64_t)(byte & 0x7f) << shift;
  }
  return (int64_t)(is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value);
}

/* Compilers use no form of 2 bytes. */
static size_t size_of(uint8_t encoding) {
  unsigned form = encoding & FORM_MASK;
  return form == FORM_UNSIGNED_4 || form == FORM_SIGNED_4 ? 4 : 8;
}

static uintptr_t read_encoded(const uint8_t **at, uint8_t encoding) {
  if ((encoding & FORM_MASK) == FORM_ULEB) return (uintptr_t)read_leb(at, false);
  const uint8_t *place = *at;
  uintptr_t value = 0; /* both of our architectures are little-endian */
  memcpy(&value, place, size_of(encoding));
  *at += size_of(encoding);
  if ((encoding & FORM_MASK) == FORM_SIGNED_4) value = (uintptr_t)(int32_t)value;
  if (value && encoding & RELATIVE) value += (uintptr_t)place;
  return value && encoding & INDIRECT ? *(const uintptr_t *)value : value;
}

/* A function's table, in the format of GCC and Clang. */
struct table {
  uint8_t type_encoding, site_encoding;
  const uint8_t *sites, *actions;
  const uint8_t *types; /* their end: they are numbered backwards, from 1 */
};

/* False if the function catches nothing. */
static bool open_table(const uint8_t *at, struct table *table) {
  uint8_t base_encoding = *at++;
  if (base_encoding != OMITTED) (void)read_encoded(&at, base_encoding);
  table->type_encoding = *at++;
  if (table->type_encoding == OMITTED) return false;
  int64_t to_types = read_leb(&at, false);
  table->types = at + to_types;
  table->site_encoding = *at++;
  int64_t to_actions = read_leb(&at, false);
  table->sites = at;
  table->actions = at + to_actions;
  return true;
}

/* The first of the clauses around the call at this offset in the function, or null. */
static const uint8_t *first_action(const struct table *table, uintptr_t offset) {
  for (const uint8_t *at = table->sites; at < table->actions;) {
    uintptr_t start = read_encoded(&at, table->site_encoding);
    uintptr_t length = read_encoded(&at, table->site_encoding);
    (void)read_encoded(&at, table->site_encoding); /* the landing pad */
    int64_t action = read_leb(&at, false);
    if (offset - start < length) return action ? table->actions + action - 1 : NULL;
  }
  return NULL;
}

static bool has_clause(const struct table *table, uintptr_t offset, const char *type) {
  for (const uint8_t *action = first_action(table, offset); action;) {
    int64_t number = read_leb(&action, true);
    if (number > 0) {
      const uint8_t *entry = table->types - (size_t)number * size_of(table->type_encoding);
      /* A std::type_info has its name second. There is none for `catch (...)`. */
      const char *const *info = (const char *const *)read_encoded(&entry, table->type_encoding);
      if (info && !strcmp(info[1], type)) return true;
    }
    const uint8_t *link = action;
    int64_t to_next = read_leb(&action, true);
    action = to_next ? link + to_next : NULL;
  }
  return false;
}

struct search {
  const char *type, *boundary;
  struct object object; /* of the latest frame */
  bool is_caught;
};

static _Unwind_Reason_Code search_frame(struct _Unwind_Context *context, void *state) {
  struct search *search = state;
  struct object *object = &search->object;
  const void *call = (const void *)(_Unwind_GetIP(context) - 1);
  if ((!object_holds(object, call) && !object_find(call, object)) ||
      object->role == ROLE_INTERPRETER || !strcmp(object->name, search->boundary))
    return _URC_END_OF_STACK;
  const uint8_t *data = _Unwind_GetLanguageSpecificData(context);
  struct table table;
  search->is_caught =
      data && object->role == ROLE_OTHER && open_table(data, &table) &&
      has_clause(&table, (uintptr_t)call - _Unwind_GetRegionStart(context), search->type);
  return search->is_caught ? _URC_END_OF_STACK : _URC_NO_REASON;
}

bool stack_catches(const char *type, const char *boundary) {
  struct search search = {.type = type, .boundary = boundary};
  (void)_Unwind_Backtrace(search_frame, &search);
  return search.is_caught;
}
