// Standing in front of every entry point of the program's allocator, by changing its dynamic
// symbols (recorder/redirect.h). The recorder and the sampler both do.
#pragma once

#include "abi/entry_points.h"
#include "inprocess/recorder/redirect.h"

#pragma GCC visibility push(hidden)

// The first definition from `object` on. Its symbol is null if there is none.
struct redirection find_function(const struct link_map* object, const char* name);

// Appends one redirection for each entry point of `allocator`, and returns how many. `list` has
// room for MAX_ENTRY_POINTS. With a `libc`, this library's own exports are led to the hooks as
// well.
size_t hook_allocator(const struct link_map* allocator, const struct link_map* libc,
                      struct redirection* list);

// Makes the sampler see the calls that pass its exports by. The process must have one thread.
void hook_allocator_for_sampler(void);

#pragma GCC visibility pop
