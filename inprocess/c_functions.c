// malloc and its kin. Only malloc and free are hot enough to need tail calls.
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "inprocess/next.h"
#include "inprocess/sampling.h"

__attribute__((noinline)) static void* malloc_slowly(size_t bytes) {
  const __auto_type next = NEXT(malloc);
  if (!next) return early_block(bytes);
  void* block = next(bytes);
  sample_block(block, bytes);
  return block;
}

// A thread's countdown is 0 until the next malloc is known.
EXPORTED void* malloc(size_t bytes) {
  return passes_unsampled(bytes) ? KNOWN_NEXT(malloc)(bytes) : malloc_slowly(bytes);
}

__attribute__((noinline)) static void free_slowly(void* block) {
  if (is_early_block(block)) return;
  end_sample(block);
  const __auto_type next = NEXT(free);
  if (next) next(block);
}

EXPORTED void free(void* block) {
  const __auto_type next = KNOWN_NEXT(free);
  if (may_be_sampled(block) || !next) return free_slowly(block);
  next(block);
}

static size_t product(size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

EXPORTED void* calloc(size_t count, size_t size) {
  const __auto_type next = NEXT(calloc);
  if (!next) return early_block(product(count, size));
  const size_t before = progress();
  return counted(next(count, size), count * size, before);
}

static size_t end_if_sampled(void* block) { return may_be_sampled(block) ? end_sample(block) : 0; }

static void* move_early_block(void* old, size_t bytes) {
  void* block = malloc(bytes);
  const size_t old_bytes = old ? early_block_bytes(old) : 0;
  if (block && old) memcpy(block, old, old_bytes < bytes ? old_bytes : bytes);
  return block;
}

EXPORTED void* realloc(void* old, size_t bytes) {
  const __auto_type next = NEXT(realloc);
  if (!next || is_early_block(old)) return move_early_block(old, bytes);
  const size_t old_bytes = end_if_sampled(old);
  const size_t before = progress();
  void* block = next(old, bytes);
  if (!block && bytes && old_bytes) begin_sample(old, old_bytes);
  return counted(block, bytes, before);
}

EXPORTED void* reallocarray(void* old, size_t count, size_t size) {
  return realloc(old, product(count, size));
}

EXPORTED int posix_memalign(void** place, size_t alignment, size_t bytes) {
  const __auto_type next = NEXT(posix_memalign);
  if (!next) return ENOMEM;
  const size_t before = progress();
  const int error = next(place, alignment, bytes);
  if (!error) counted(*place, bytes, before);
  return error;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ALIGNING(name, parameters, arguments)                    \
  EXPORTED void* name parameters {                               \
    const __auto_type next = NEXT(name);                         \
    const size_t before = progress();                            \
    return next ? counted(next arguments, bytes, before) : NULL; \
  }

ALIGNING(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
ALIGNING(memalign, (size_t alignment, size_t bytes), (alignment, bytes))
ALIGNING(valloc, (size_t bytes), (bytes))
ALIGNING(pvalloc, (size_t bytes), (bytes))

#define JEMALLOCS(name) \
  (NEXT(name) ?: (__typeof__(&name))find_private_jemalloc(NEXT_##name, __builtin_return_address(0)))

// The other ways to release a block of malloc's. Some programs use one whenever it is defined, so
// each must work even where the allocator lacks it.
#define RELEASING(name, finder, parameters, arguments)      \
  EXPORTED void name parameters {                           \
    const __auto_type next = finder(name);                  \
    if (!next || is_early_block(block)) return free(block); \
    end_if_sampled(block);                                  \
    next arguments;                                         \
  }

RELEASING(free_sized, NEXT, (void* block, size_t bytes), (block, bytes))
RELEASING(free_aligned_sized, NEXT, (void* block, size_t alignment, size_t bytes),
          (block, alignment, bytes))
RELEASING(dallocx, JEMALLOCS, (void* block, int flags), (block, flags))
RELEASING(sdallocx, JEMALLOCS, (void* block, size_t bytes, int flags), (block, bytes, flags))
// NOLINTEND(bugprone-macro-parentheses)

EXPORTED void* rallocx(void* old, size_t bytes, int flags) {
  const __auto_type next = JEMALLOCS(rallocx);
  if (!next) return flags == 0 ? realloc(old, bytes) : NULL;
  const size_t old_bytes = end_if_sampled(old);
  const size_t before = progress();
  void* block = next(old, bytes, flags);
  if (!block && old_bytes) begin_sample(old, old_bytes);
  return counted(block, bytes, before);
}
