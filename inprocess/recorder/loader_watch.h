// Noticing that code is loaded and unloaded. The loader allocates and frees as it does either, also
// for libc's own plugins, which pass no dlopen or dlclose that could be hooked.
#pragma once

#include "abi/events.h"
#include "inprocess/recorder/session.h"

#pragma GCC visibility push(hidden)

extern struct extent loader_code;

void find_loader(void);

// Call it for each call that the loader makes to the allocator.
void watch_loader(void);

#pragma GCC visibility pop

static inline bool is_in_loader(uintptr_t address) {
  return address - loader_code.start < loader_code.end - loader_code.start;
}
