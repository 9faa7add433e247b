#include "shim/frameworks/holders.h"

#include "shim/base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct place {
  uintptr_t address, offset;
  char path[PATH_MAX];
};

static int find_file(struct dl_phdr_info *info, size_t size, void *state) {
  (void)size;
  struct place *place = state;
  for (size_t i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *part = &info->dlpi_phdr[i];
    if (part->p_type != PT_LOAD ||
        place->address - info->dlpi_addr - part->p_vaddr >= part->p_memsz)
      continue;
    place->offset = place->address - info->dlpi_addr;
    (void)snprintf(place->path, sizeof place->path, "%s", info->dlpi_name);
    return 1;
  }
  return 0;
}

static bool read_at(int file, void *into, size_t size, uint64_t offset) {
  return pread(file, into, size, (off_t)offset) == (ssize_t)size;
}

/* The offset of its name among the table's strings, or 0. */
static uint32_t find_symbol(int file, const ElfW(Shdr) * table, uintptr_t offset) {
  ElfW(Sym) symbols[128];
  for (uint64_t at = 0; at < table->sh_size; at += sizeof symbols) {
    size_t size = table->sh_size - at < sizeof symbols ? table->sh_size - at : sizeof symbols;
    if (!read_at(file, symbols, size, table->sh_offset + at)) break;
    for (size_t i = 0; i < size / sizeof *symbols; i++)
      if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
          offset - symbols[i].st_value < symbols[i].st_size)
        return symbols[i].st_name;
  }
  return 0;
}

static bool read_name(int file, uintptr_t offset, char *name, size_t size) {
  ElfW(Ehdr) header;
  ElfW(Shdr) table, strings;
  if (!read_at(file, &header, sizeof header, 0)) return false;
  for (size_t i = 0; i < header.e_shnum; i++) {
    if (!read_at(file, &table, sizeof table, header.e_shoff + i * sizeof table)) break;
    if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
    uint32_t at = find_symbol(file, &table, offset);
    if (at && read_at(file, &strings, sizeof table, header.e_shoff + table.sh_link * sizeof table))
      return pread(file, name, size, (off_t)(strings.sh_offset + at)) > 0;
  }
  return false;
}

static bool name_at(const struct place *place, char *name, size_t size) {
  NO_CANCEL;
  int file = open(*place->path ? place->path : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  bool found = read_name(file, place->offset, name, size);
  close(file);
  return found;
}

void name_function(const void *return_address, char where[WHERE_SIZE]) {
  KEEP_ERRNO;
  struct place place = {.address = (uintptr_t)return_address - 1};
  if (!return_address || !dl_iterate_phdr(find_file, &place)) {
    (void)snprintf(where, WHERE_SIZE, "unknown");
    return;
  }
  const char *base = *place.path ? basename(place.path) : program_invocation_short_name;
  char name[100] = "";
  if (name_at(&place, name, sizeof name - 1))
    (void)snprintf(where, WHERE_SIZE, "%s (%.50s)", name, base);
  else
    (void)snprintf(where, WHERE_SIZE, "%.100s+%#" PRIxPTR, base, place.offset);
}

bool function_has_name(const void *function, const char *name) {
  struct place place = {.address = (uintptr_t)function};
  char found[129] = "";
  return dl_iterate_phdr(find_file, &place) && name_at(&place, found, sizeof found - 1) &&
         !strcmp(found, name);
}
