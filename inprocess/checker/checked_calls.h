// The allocator's functions, as the checker serves them.
#pragma once

#include <link.h>

#include "abi/heap_errors.h"
#include "inprocess/recorder/heap_hooks.h"

#pragma GCC visibility push(hidden)

// Before the allocator's symbols are redirected, and after its functions have hooks.
void start_checked_calls(const struct link_map* allocator, const struct link_map* libc);

// `bytes` is what an allocating call asks for. `is_allocators` is for a call that the allocator
// makes itself. The outcome's jump_to is set if the allocator's own function is to serve it.
struct call_outcome check_heap_call(const struct call_frame* frame, unsigned index,
                                    const struct heap_hook* hook, size_t bytes, bool is_allocators);

// For C++'s operators, which go on to malloc and free. The outermost has the last word.
void note_new(uintptr_t block, enum heap_family family);
void note_delete(uintptr_t block, enum heap_family family, size_t bytes);

#define UNSIZED SIZE_MAX

#pragma GCC visibility pop
