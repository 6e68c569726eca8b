#include "inprocess/allocator_hooks.h"

#include <sys/syscall.h>

#include "inprocess/dynamic_symbols.h"
#include "inprocess/next.h"
#include "inprocess/recorder/heap_hooks.h"

struct redirection find_function(const struct link_map* object, const char* name) {
  for (; object; object = object->l_next) {
    const struct dynamic_symbols symbols = read_dynamic_symbols(object);
    ElfW(Sym)* symbol = is_glibc_loader(&symbols) ? NULL : find_symbol(&symbols, name);
    if (symbol) return (struct redirection){object, symbol, find_definition(&symbols, name), NULL};
  }
  return (struct redirection){NULL, NULL, NULL, NULL};
}

static bool is_wanted(const struct entry_point* entry, const struct dynamic_symbols* allocator) {
  if (entry->family == FAMILY_OPERATOR) return known_hook_mode != HOOKS_SAMPLE_C_ONLY;
  return entry->family != FAMILY_MIMALLOC_OVERRIDE || find_symbol(allocator, "mi_malloc");
}

// Of the functions that the allocator lacks, only libc's that this library exports are hooked. The
// C++ library's operators go through malloc, and a wrapper may call libc's inner names.
size_t hook_allocator(const struct link_map* allocator, const struct link_map* libc,
                      struct redirection* list) {
  const struct dynamic_symbols symbols = read_dynamic_symbols(allocator);
  size_t count = 0;
  for (const struct entry_point* entry = ENTRY_POINTS;
       entry != ENTRY_POINTS + ENTRY_POINT_COUNT && count < MAX_ENTRY_POINTS / 4 * 3; ++entry) {
    const bool is_own = find_symbol(&symbols, entry->name) != NULL;
    const enum hook exported =
        libc && entry->family <= FAMILY_JEMALLOC ? find_hook(entry->name) : HOOK_COUNT;
    if ((!is_own && exported == HOOK_COUNT) || !is_wanted(entry, &symbols)) continue;
    struct redirection found = find_function(is_own ? allocator : libc, entry->name);
    if (!is_own && found.definer != libc) continue;
    void* visitor = entry->site.role == ROLE_FREE_HEAP
                        ? find_definition(&symbols, "mi_heap_visit_blocks")
                        : NULL;
    found.hook = add_heap_hook(found.function, found.symbol->st_size, entry->site, visitor);
    // Some mallocs are one call of memalign.
    found.stays_inward = entry->site.role == ROLE_ALLOCATE && entry->site.size_argument > 1 &&
                         !entry->site.count_argument && entry->family == FAMILY_ANY;
    if (is_own) list[count++] = found;
    if (exported != HOOK_COUNT && next_functions[exported] == found.function)
      next_functions[exported] = found.hook;
  }
  return count;
}

// The exported malloc counts its bytes and jumps to the allocator, so that must not come back to a
// hook through its own PLT.
void hook_allocator_for_sampler(void) {
  const struct link_map* allocator = find_function(this_library()->l_next, "malloc").definer;
  const size_t bytes = MAX_ENTRY_POINTS * sizeof(struct redirection);
  struct redirection* list = allocator ? map_private(bytes) : NULL;
  if (!list) return;
  redirect(list, hook_allocator(allocator, NULL, list), allocator);
  raw_syscall(SYS_munmap, (long)list, (long)bytes, 0, 0, 0, 0);
}
