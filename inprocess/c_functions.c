// The hooks for malloc and the other C functions.
#include <malloc.h>
#include <stdlib.h>

#include "inprocess/hooked_calls.h"
#include "inprocess/next.h"
#include "inprocess/sampling.h"

__attribute__((noinline)) static void* malloc_slowly(size_t bytes) {
  if (only_forwards()) return NEXT(malloc)(bytes);
  void* block = NEXT(malloc)(bytes);
  sample_block(block, bytes);
  return block;
}

// A thread's countdown is 0 until the next malloc is known.
EXPORTED void* malloc(size_t bytes) {
  return passes_unsampled(bytes) ? NEXT(malloc)(bytes) : malloc_slowly(bytes);
}

__attribute__((noinline)) static void free_slowly(void* block) {
  if (!only_forwards()) end_sample(block);
  NEXT(free)(block);
}

EXPORTED void free(void* block) {
  const __auto_type next = NEXT(free);
  if (may_be_sampled(block) || !next) return free_slowly(block);
  next(block);
}

EXPORTED void* calloc(size_t count, size_t size) {
  if (only_forwards()) return NEXT(calloc)(count, size);
  const size_t before = progress();
  return counted(NEXT(calloc)(count, size), count * size, before);
}

EXPORTED void* realloc(void* old, size_t bytes) {
  if (only_forwards()) return NEXT(realloc)(old, bytes);
  const size_t old_bytes = end_if_sampled(old);
  const size_t before = progress();
  void* block = NEXT(realloc)(old, bytes);
  if (!block && bytes) restore_sample(old, old_bytes);
  return counted(block, bytes, before);
}

EXPORTED void* reallocarray(void* old, size_t count, size_t size) {
  if (only_forwards() && NEXT(reallocarray)) return NEXT(reallocarray)(old, count, size);
  size_t bytes = 0;
  return realloc(old, __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes);
}

EXPORTED int posix_memalign(void** place, size_t alignment, size_t bytes) {
  if (only_forwards()) return NEXT(posix_memalign)(place, alignment, bytes);
  const size_t before = progress();
  const int error = NEXT(posix_memalign)(place, alignment, bytes);
  if (!error) counted(*place, unrounded(this_thread(), bytes), before);
  return error;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ALIGNED_ALLOCATION(name, parameters, arguments)                      \
  EXPORTED void* name parameters {                                           \
    const bool forwards = only_forwards();                                   \
    const __auto_type next = NEXT(name);                                     \
    if (!next) return NULL;                                                  \
    if (forwards) return next arguments;                                     \
    const size_t before = progress();                                        \
    return counted(next arguments, unrounded(this_thread(), bytes), before); \
  }

ALIGNED_ALLOCATION(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
ALIGNED_ALLOCATION(memalign, (size_t alignment, size_t bytes), (alignment, bytes))
ALIGNED_ALLOCATION(valloc, (size_t bytes), (bytes))
ALIGNED_ALLOCATION(pvalloc, (size_t bytes), (bytes))

// The other ways to free a block of malloc's.
#define DEALLOCATION(name, parameters, arguments) \
  EXPORTED void name parameters {                 \
    if (!only_forwards()) end_if_sampled(block);  \
    const __auto_type next = NEXT(name);          \
    if (!next) return free(block);                \
    next arguments;                               \
  }

DEALLOCATION(free_sized, (void* block, size_t bytes), (block, bytes))
DEALLOCATION(free_aligned_sized, (void* block, size_t alignment, size_t bytes),
             (block, alignment, bytes))
DEALLOCATION(dallocx, (void* block, int flags), (block, flags))
DEALLOCATION(sdallocx, (void* block, size_t bytes, int flags), (block, bytes, flags))
// NOLINTEND(bugprone-macro-parentheses)

EXPORTED void* rallocx(void* old, size_t bytes, int flags) {
  const bool forwards = only_forwards();
  const __auto_type next = NEXT(rallocx);
  if (!next) return flags == 0 ? realloc(old, bytes) : NULL;
  if (forwards) return next(old, bytes, flags);
  const size_t old_bytes = end_if_sampled(old);
  const size_t before = progress();
  void* block = next(old, bytes, flags);
  if (!block) restore_sample(old, old_bytes);
  return counted(block, bytes, before);
}
