// The functions that the program would have called without this library.
//
// They are all found at once, by the first call to any hook or else by the library's constructor. A
// hook that has no next function is then withdrawn from the symbol table, so that a plugin with a
// jemalloc or a C++ library of its own is bound to that, as it would be without us.
//
// The loader has by then bound the objects that the program started with. One of those can still
// reach a withdrawn hook, through a weak reference or because it was linked with this library.
// Their blocks can only have come from malloc, so such a hook falls back on malloc and free.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

// Everything that the library exports.
// clang-format off
#define HOOKS(X) \
  X(malloc) X(free) X(calloc) X(realloc) X(reallocarray) X(posix_memalign) X(aligned_alloc) \
  X(memalign) X(valloc) X(pvalloc) \
  X(free_sized) X(free_aligned_sized) X(rallocx) X(dallocx) X(sdallocx) \
  X(_Znwm) X(_ZnwmRKSt9nothrow_t) X(_ZnwmSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t) \
  X(_Znam) X(_ZnamRKSt9nothrow_t) X(_ZnamSt11align_val_t) X(_ZnamSt11align_val_tRKSt9nothrow_t) \
  X(_ZdlPv) X(_ZdlPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) \
  X(_ZdlPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
  X(_ZdaPv) X(_ZdaPvm) X(_ZdaPvRKSt9nothrow_t) X(_ZdaPvSt11align_val_t) \
  X(_ZdaPvmSt11align_val_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t) \
  X(__asan_default_options) X(__lsan_default_options) X(__ubsan_default_options)
// clang-format on

#define HOOK_INDEX(name) HOOK_##name,
enum hook { HOOKS(HOOK_INDEX) HOOK_COUNT };

enum hook_mode {
  HOOKS_UNRESOLVED,
  HOOKS_SAMPLE,
  // The program has an operator new or delete of its own, which would release our samples unseen.
  HOOKS_SAMPLE_C_ONLY,
  // The allocator is a sanitizer's. Each hook only jumps to it, so its reports have no added frame.
  HOOKS_FORWARD,
  // Each only jumps as well, but to the recorder's hook.
  HOOKS_RECORD,
};

#pragma GCC visibility push(hidden)

// Null where no other object defines the name.
extern _Atomic(void*) next_functions[HOOK_COUNT];

// The definitions that come before this library's, and so take their place. Mostly null.
extern _Atomic(void*) overriding_functions[HOOK_COUNT];

extern _Atomic enum hook_mode known_hook_mode;

enum hook_mode resolve_hooks(void);

// HOOK_COUNT if the library does not export the name.
enum hook find_hook(const char* name);

// Whether a library, and not the program itself, has a malloc that comes before ours.
bool is_behind_allocator(void);

#pragma GCC visibility pop

// The arrays above are filled once this has returned.
static inline enum hook_mode hook_mode(void) {
  const enum hook_mode known = atomic_load_explicit(&known_hook_mode, memory_order_acquire);
  return __builtin_expect(known == HOOKS_SAMPLE, 1) || known != HOOKS_UNRESOLVED ? known
                                                                                 : resolve_hooks();
}

static inline bool only_forwards(void) { return hook_mode() >= HOOKS_FORWARD; }

static inline void* next_function(enum hook hook) {
  return atomic_load_explicit(&next_functions[hook], memory_order_acquire);
}

#define NEXT(name) ((__typeof__(&(name)))next_function(HOOK_##name))
