#include "shim/frameworks/exports.h"

#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct tables {
  const ElfW(Sym) * symbols;
  const char *names;
  const uint32_t *gnu_hash, *hash;
  const ElfW(Rela) * calls;
  size_t call_count;
};

static const ElfW(Dyn) * dynamic_section(const struct dl_phdr_info *info) {
  for (size_t i = 0; i < info->dlpi_phnum; i++)
    if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
      return (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
  return NULL;
}

static struct tables tables_of(const ElfW(Dyn) * entry, uintptr_t base) {
  struct tables tables = {0};
  for (; entry->d_tag != DT_NULL; entry++) {
    /* The loader relocates these only where the section is writable. */
    const void *table = (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
    if (entry->d_tag == DT_SYMTAB) tables.symbols = table;
    if (entry->d_tag == DT_STRTAB) tables.names = table;
    if (entry->d_tag == DT_GNU_HASH) tables.gnu_hash = table;
    if (entry->d_tag == DT_HASH) tables.hash = table;
    if (entry->d_tag == DT_JMPREL) tables.calls = table;
    if (entry->d_tag == DT_PLTRELSZ) tables.call_count = entry->d_un.d_val / sizeof *tables.calls;
  }
  return tables;
}

static bool defines(const struct tables *tables, uint32_t index, const char *name) {
  const ElfW(Sym) *symbol = &tables->symbols[index];
  unsigned type = ELF64_ST_TYPE(symbol->st_info);
  return symbol->st_shndx != SHN_UNDEF && (type == STT_FUNC || type == STT_OBJECT) &&
         strcmp(tables->names + symbol->st_name, name) == 0;
}

/* The symbol's index, or 0. */
static uint32_t look_up(const struct tables *tables, const char *name) {
  if (!tables->symbols || !tables->names) return 0;
  if (!tables->gnu_hash) {
    for (uint32_t index = 1; tables->hash && index < tables->hash[1]; index++)
      if (defines(tables, index, name)) return index;
    return 0;
  }
  uint32_t hash = 5381;
  for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
  uint32_t bucket_count = tables->gnu_hash[0], first = tables->gnu_hash[1];
  const uint32_t *buckets = tables->gnu_hash + 4 + (size_t)2 * tables->gnu_hash[2];
  const uint32_t *chains = buckets + bucket_count;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
    if (defines(tables, index, name)) return index;
    if (chains[index - first] & 1) break;
  }
  return 0;
}

struct search {
  const char *name;
  bool is_past_ours;
  void *found;
};

static int search_object(struct dl_phdr_info *info, size_t size, void *state) {
  (void)size;
  struct search *search = state;
  const ElfW(Dyn) *dynamic = dynamic_section(info);
  if (!dynamic || !search->is_past_ours) {
    search->is_past_ours |= dynamic == _DYNAMIC;
    return 0;
  }
  struct tables tables = tables_of(dynamic, info->dlpi_addr);
  uint32_t index = look_up(&tables, search->name);
  if (index && tables.symbols)
    search->found = (void *)(info->dlpi_addr + tables.symbols[index].st_value);
  return index != 0;
}

void *export_after_ours(const char *name) {
  struct search search = {.name = name};
  dl_iterate_phdr(search_object, &search);
  return search.found;
}

/* The object that has `address` in a segment of this type. */
struct owner {
  uintptr_t address;
  uint32_t type;
  uintptr_t base;
  const ElfW(Dyn) * dynamic;
};

static int find_owner(struct dl_phdr_info *info, size_t size, void *state) {
  (void)size;
  struct owner *owner = state;
  for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
       part++) {
    uintptr_t start = info->dlpi_addr + part->p_vaddr;
    if (part->p_type != owner->type || owner->address - start >= part->p_memsz) continue;
    owner->base = info->dlpi_addr;
    owner->dynamic = dynamic_section(info);
    return 1;
  }
  return 0;
}

void **import_slot(const void *address, const char *prefix) {
  struct owner owner = {(uintptr_t)address, .type = PT_LOAD};
  if (!dl_iterate_phdr(find_owner, &owner) || !owner.dynamic) return NULL;
  struct tables tables = tables_of(owner.dynamic, owner.base);
  for (size_t i = 0; tables.calls && tables.symbols && tables.names && i < tables.call_count; i++) {
    const char *name = tables.names + tables.symbols[ELF64_R_SYM(tables.calls[i].r_info)].st_name;
    if (!strncmp(name, prefix, strlen(prefix)))
      return (void **)(owner.base + tables.calls[i].r_offset);
  }
  return NULL;
}

bool import_replace(void **slot, void *function) {
  /* The loader protects the whole pages of that segment. They stay writable from here on, since
   * another thread may be doing the same. */
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  struct owner owner = {(uintptr_t)slot, .type = PT_GNU_RELRO};
  if (dl_iterate_phdr(find_owner, &owner) &&
      mprotect((void *)((uintptr_t)slot / page * page), page, PROT_READ | PROT_WRITE) != 0)
    return false;
  __atomic_store_n(slot, function, __ATOMIC_SEQ_CST);
  return true;
}
