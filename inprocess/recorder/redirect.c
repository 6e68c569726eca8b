#include "inprocess/recorder/redirect.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/session.h"

struct patcher {
  const struct redirection* list;
  size_t count;
  const struct link_map* spared;
  uintptr_t lowest, highest;  // of the functions
  const struct dl_phdr_info* object;
  // The segment that has been made writable for now.
  uintptr_t start, end;
  int protection;
};

static void protect_again(struct patcher* patcher) {
  if (patcher->start == patcher->end) return;
  raw_syscall(SYS_mprotect, (long)patcher->start, (long)(patcher->end - patcher->start),
              patcher->protection, 0, 0, 0);
  patcher->start = patcher->end = 0;
}

// The loader protects the whole pages of PT_GNU_RELRO, which lies within a writable segment.
static bool make_writable(struct patcher* patcher, uintptr_t address) {
  if (address >= patcher->start && address < patcher->end) return true;
  const struct dl_phdr_info* object = patcher->object;
  uintptr_t start = 0, end = 0;
  int protection = PROT_READ;
  for (const ElfW(Phdr)* segment = object->dlpi_phdr;
       segment != object->dlpi_phdr + object->dlpi_phnum; ++segment) {
    const bool is_relro = segment->p_type == PT_GNU_RELRO;
    if (!is_relro && (segment->p_type != PT_LOAD || segment->p_flags & PF_W)) continue;
    const uintptr_t first = object->dlpi_addr + segment->p_vaddr;
    const uintptr_t last = first + segment->p_memsz + (is_relro ? 0 : PAGE_BYTES - 1);
    if (address < first || address >= (last & -(uintptr_t)PAGE_BYTES)) continue;
    start = first & -(uintptr_t)PAGE_BYTES;
    end = last & -(uintptr_t)PAGE_BYTES;
    if (!is_relro && segment->p_flags & PF_X) protection |= PROT_EXEC;
  }
  if (start == end) return true;
  protect_again(patcher);
  if (raw_syscall(SYS_mprotect, (long)start, (long)(end - start), protection | PROT_WRITE, 0, 0, 0))
    return false;
  patcher->start = start;
  patcher->end = end;
  patcher->protection = protection;
  return true;
}

static void patch_word(struct patcher* patcher, uintptr_t* word, uintptr_t value) {
  if (make_writable(patcher, (uintptr_t)word)) *word = value;
}

static void patch_slots(struct patcher* patcher, struct relocations relocations) {
  for (size_t at = 0; at < relocations.count; ++at) {
    const ElfW(Rela)* relocation = &relocations.first[at];
    if (!holds_address(ELF64_R_TYPE(relocation->r_info))) continue;
    uintptr_t* slot = (uintptr_t*)(patcher->object->dlpi_addr + relocation->r_offset);
    if (*slot < patcher->lowest || *slot > patcher->highest) continue;
    for (size_t i = 0; i < patcher->count; ++i) {
      if (*slot != (uintptr_t)patcher->list[i].function) continue;
      patch_word(patcher, slot, (uintptr_t)patcher->list[i].hook);
      break;
    }
  }
}

// A lazy slot would be bound to the changed symbol, unless another object's comes first.
static void bind_own_slots(struct patcher* patcher, const struct dynamic_symbols* symbols,
                           struct relocations relocations) {
  for (size_t at = 0; at < relocations.count; ++at) {
    const ElfW(Rela)* relocation = &relocations.first[at];
    if (!holds_address(ELF64_R_TYPE(relocation->r_info)) || relocation->r_addend) continue;
    const ElfW(Sym)* symbol = &symbols->symbols[ELF64_R_SYM(relocation->r_info)];
    uintptr_t* slot = (uintptr_t*)(symbols->load_bias + relocation->r_offset);
    for (size_t i = 0; i < patcher->count; ++i) {
      const struct redirection* each = &patcher->list[i];
      if (each->symbol == symbol && *slot != (uintptr_t)each->function &&
          (each->stays_inward ||
           find_first_definition(symbols->names + symbol->st_name) == each->function)) {
        patch_word(patcher, slot, (uintptr_t)each->function);
      }
    }
  }
}

static int patch_object(struct dl_phdr_info* object, size_t bytes, void* context) {
  (void)bytes;
  struct patcher* patcher = context;
  struct link_map map = {.l_addr = object->dlpi_addr};
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
      map.l_ld = (void*)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
  }
  if (!map.l_ld || map.l_ld == _DYNAMIC) return 0;
  patcher->object = object;
  const struct dynamic_symbols symbols = read_dynamic_symbols(&map);
  const bool is_spared = patcher->spared && patcher->spared->l_ld == map.l_ld;
  if (is_spared) {
    bind_own_slots(patcher, &symbols, symbols.data_relocations);
    bind_own_slots(patcher, &symbols, symbols.plt_relocations);
  }
  for (size_t i = 0; i < patcher->count; ++i) {
    const struct redirection* each = &patcher->list[i];
    if (each->definer->l_ld == map.l_ld && ELF64_ST_TYPE(each->symbol->st_info) == STT_FUNC)
      patch_word(patcher, &each->symbol->st_value, (uintptr_t)each->hook - map.l_addr);
  }
  if (!is_spared) {
    patch_slots(patcher, symbols.data_relocations);
    patch_slots(patcher, symbols.plt_relocations);
  }
  protect_again(patcher);
  return 0;
}

void redirect(const struct redirection* list, size_t count, const struct link_map* spared) {
  struct patcher patcher = {.list = list, .count = count, .spared = spared, .lowest = UINTPTR_MAX};
  for (size_t i = 0; i < count; ++i) {
    const uintptr_t function = (uintptr_t)list[i].function;
    if (function < patcher.lowest) patcher.lowest = function;
    if (function > patcher.highest) patcher.highest = function;
  }
  dl_iterate_phdr(patch_object, &patcher);
}
