// The functions that the program would have called without this library.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

// clang-format off
#define LIBC_FUNCTIONS(X) \
  X(malloc) X(free) X(calloc) X(realloc) X(posix_memalign) X(aligned_alloc) X(memalign) X(valloc) \
  X(pvalloc)
#define OPTIONAL_FUNCTIONS(X) \
  X(free_sized) X(free_aligned_sized) X(rallocx) X(dallocx) X(sdallocx) \
  X(_Znwm) X(_ZnwmRKSt9nothrow_t) X(_ZnwmSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t) \
  X(_Znam) X(_ZnamRKSt9nothrow_t) X(_ZnamSt11align_val_t) X(_ZnamSt11align_val_tRKSt9nothrow_t) \
  X(_ZdlPv) X(_ZdlPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) \
  X(_ZdlPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
  X(_ZdaPv) X(_ZdaPvm) X(_ZdaPvRKSt9nothrow_t) X(_ZdaPvSt11align_val_t) \
  X(_ZdaPvmSt11align_val_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
// clang-format on

#define NEXT_INDEX(name) NEXT_##name,
enum next_index { LIBC_FUNCTIONS(NEXT_INDEX) OPTIONAL_FUNCTIONS(NEXT_INDEX) NEXT_COUNT };

#pragma GCC visibility push(hidden)

extern _Atomic(void*) next_functions[NEXT_COUNT];

// The program has an operator new or delete of its own, which comes before ours.
extern _Atomic bool operators_are_replaced;

// Null if there is none, and for a call that the search itself makes.
void* find_next(enum next_index index);

// The C++ library's, when only a plugin has loaded that: find_next() cannot see it. `caller` is an
// address in the code that needs it. Null if there is none.
void* find_private_operator(enum next_index index, const void* caller);

// One of jemalloc's own functions, when only a plugin has loaded that. Null if the code at `caller`
// would have had none without this library.
void* find_private_jemalloc(enum next_index index, const void* caller);

// Memory for calls that the search makes. It is zeroed, never reused, and flagged in the filter.
void* early_block(size_t bytes);
bool is_early_block(const void* block);
size_t early_block_bytes(const void* block);

#pragma GCC visibility pop

#define KNOWN_NEXT(name) \
  ((__typeof__(&(name)))atomic_load_explicit(&next_functions[NEXT_##name], memory_order_acquire))

static inline void* next_function(enum next_index index) {
  void* known = atomic_load_explicit(&next_functions[index], memory_order_acquire);
  return __builtin_expect(known != NULL, 1) ? known : find_next(index);
}

#define NEXT(name) ((__typeof__(&(name)))next_function(NEXT_##name))
