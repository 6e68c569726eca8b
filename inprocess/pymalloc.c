#include "inprocess/pymalloc.h"

#include "inprocess/dynamic_symbols.h"
#include "inprocess/next.h"
#include "inprocess/recorder/heap_hooks.h"
#include "inprocess/sampling.h"

enum { PYMEM_DOMAIN_MEM = 1 };  // the next is that of objects
enum { MALLOC_SLOT = 0, FREE_SLOT = PYMALLOC_FUNCTIONS - 1 };

static struct pymalloc_table originals[PYMALLOC_TABLES];

// The sampler's general hook would cost as much as pymalloc itself, so the two usual calls have
// their own.
static void* sample_malloc(void* context, size_t bytes) {
  void* (*next)(void*, size_t) = (void*)originals[0].functions[MALLOC_SLOT];
  if (bytes - 1 >= PYMALLOC_MAX_BYTES || passes_unsampled(bytes)) return next(context, bytes);
  void* block = next(context, bytes);
  sample_block(block, bytes);
  return block;
}

static void sample_free(void* context, void* block) {
  end_if_sampled(block);
  ((void (*)(void*, void*))originals[0].functions[FREE_SLOT])(context, block);
}

bool has_pymalloc(void) { return find_first_definition("PyMem_SetAllocator") != NULL; }

void hook_pymalloc(void) {
  typedef void table_access(int domain, struct pymalloc_table*);
  table_access* get = find_first_definition("PyMem_GetAllocator");
  table_access* set = find_first_definition("PyMem_SetAllocator");
  for (int table = 0; get && set && table < PYMALLOC_TABLES; ++table) {
    get(PYMEM_DOMAIN_MEM + table, &originals[table]);
    struct pymalloc_table hooked = originals[table];
    const bool is_like_first = hooked.functions[MALLOC_SLOT] == originals[0].functions[MALLOC_SLOT];
    for (int i = 0; i < PYMALLOC_FUNCTIONS; ++i) {
      hooked.functions[i] =
          add_pymalloc_hook(table * PYMALLOC_FUNCTIONS + i,
                            find_first_definition(PYMALLOC_NAMES[table][i]), hooked.functions[i]);
    }
    if (known_hook_mode != HOOKS_RECORD && is_like_first) {
      hooked.functions[MALLOC_SLOT] = (uintptr_t)sample_malloc;
      hooked.functions[FREE_SLOT] = (uintptr_t)sample_free;
    }
    set(PYMEM_DOMAIN_MEM + table, &hooked);
  }
}
