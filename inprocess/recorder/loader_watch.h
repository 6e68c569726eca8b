// Noticing that code is loaded and unloaded. The loader allocates and frees as it does either, also
// for libc's own plugins, which pass no dlopen or dlclose that could be hooked.
#pragma once

#include <link.h>

#include "inprocess/recorder/rule_cache.h"
#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/waiting.h"

#pragma GCC visibility push(hidden)

void find_loader(void);

#pragma GCC visibility pop

static inline bool is_in_loader(uintptr_t address) {
  return address - session.loader_start < session.loader_bytes;
}

// Call it for each call that the loader makes to the allocator. The loader frees an object's
// description after it has unmapped the object, and before another can load.
static inline void watch_loader(void) {
  const volatile struct r_debug* loader = (const struct r_debug*)session.loader_state;
  if (loader->r_state == RT_ADD) STORE(session.region->loading, 1);
  if (!INJECTED && loader->r_state == RT_ADD && session.region->awaits_new_code)
    ask_afresh(QUESTION_NEW_CODE, 0, 0, NULL, NULL);
  if (loader->r_state != RT_DELETE) return;
  forget_rules();
  forget_cached_stacks();
}
