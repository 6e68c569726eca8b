// The recorder's hook, which serves every function of the allocator.
#pragma once

#include "inprocess/recorder/session.h"

struct call_outcome {
  uintptr_t result;
  uintptr_t jump_to;  // if it is set, the call has yet to be made
};

#pragma GCC visibility push(hidden)

// From thunks.c.
extern const char heap_thunks[], heap_thunk_return[];

// Returns the thunk that stands for `function`, which `site` describes.
void* add_heap_hook(void* function, size_t code_bytes, struct probe_site site, void* substitute);

// The index of a function's hook; negative if it has none.
int find_heap_hook(const void* function);

// The same as add_heap_hook() for the function with that number in CPython's tables, which is
// reached through `entry`.
uintptr_t add_pymalloc_hook(unsigned number, void* entry, uintptr_t function);

struct call_outcome on_heap_call(const struct call_frame* frame, unsigned index);

// Takes its place when the library is a sampler.
struct call_outcome on_sampled_call(const struct call_frame* frame, const struct heap_hook* hook);

#pragma GCC visibility pop
