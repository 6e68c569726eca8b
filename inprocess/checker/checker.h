// Finds misuse of the heap under `run --errors`. It stands between the recorder's hooks and the
// allocator, so the recorder sees the blocks that the program sees:
//
//   malloc(24) -> recorder -> checker -> the allocator's malloc(72)
//
// Once it has begun it serves every call, also when nothing is recorded, since only it can take its
// blocks back.
#pragma once

#include "inprocess/recorder/heap_hooks.h"
#include "inprocess/recorder/redirect.h"

// The roles of its further hooks, after those of enum probe_role.
enum { ROLE_OUTPUT = 128, ROLE_BLOCK_SIZE, ROLE_END };

enum { MAX_CHECKER_HOOKS = 32 };

#pragma GCC visibility push(hidden)

// After hook_allocator(). Sets session.checks_errors, appends its further hooks to `list`, and
// returns how many.
size_t start_checker(const struct link_map* allocator, const struct link_map* libc,
                     struct redirection* list);

// These check every block. The first is for a destructor.
void check_heap_at_exit(void);
void check_heap_before_exec(long pid);
void check_heap_at_crash(void);

// For a hook with one of the roles above.
struct call_outcome check_other_call(const struct call_frame* frame, unsigned index,
                                     const struct heap_hook* hook);

#pragma GCC visibility pop
