// C++'s operator new and operator delete, which in jemalloc, tcmalloc and mimalloc do not go
// through malloc. Each goes on to the next of its name, so that handlers and exceptions stay the
// allocator's own affair.
//
// A C program has no next one, yet a C++ plugin that it loads will call ours. They then do what the
// C++ library would, and turn to that library for what only it can do.
#include <stdlib.h>

#include "inprocess/next.h"
#include "inprocess/sampling.h"
#include "inprocess/settings.h"

// Every form fits these: the further arguments are integers or pointers, in registers.
typedef void* operator_new(size_t, uintptr_t, uintptr_t);
typedef void operator_delete(void*, uintptr_t, uintptr_t);

// A program that is linked with this library and a static C++ library gets no operators from that.
void (*_ZSt15get_new_handlerv(void))(void) __attribute__((weak));
void _ZSt17__throw_bad_allocv(void) __attribute__((weak));

enum form { PLAIN = 0, ALIGNED = 1, NOTHROW = 2 };

static void* from_libc(size_t bytes, size_t alignment) {
  if (bytes == 0) bytes = 1;
  if (alignment <= _Alignof(max_align_t)) return malloc(bytes);
  void* block = NULL;
  return posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

static void* new_without_next(size_t bytes, uintptr_t second, uintptr_t third,
                              enum next_index index, int form, const void* caller) {
  const size_t alignment = form & ALIGNED ? second : 0;
  void* block = operators_are_replaced ? NULL : from_libc(bytes, alignment);
  if (block) return block;
  operator_new* runtime = find_private_operator(index, caller);
  block = runtime ? runtime(bytes, second, third) : from_libc(bytes, alignment);
  if (block || form & NOTHROW) return block;
  for (void (*handler)(void); _ZSt15get_new_handlerv && (handler = _ZSt15get_new_handlerv());) {
    handler();
    block = from_libc(bytes, alignment);
    if (block) return block;
  }
  if (_ZSt17__throw_bad_allocv) _ZSt17__throw_bad_allocv();
  complain("operator new is out of memory, and there is no C++ library to throw std::bad_alloc");
  abort();
}

// A program's own operator delete would release a block unseen, so it must not be sampled here.
static inline __attribute__((always_inline)) void* allocate(size_t bytes, uintptr_t second,
                                                            uintptr_t third, enum next_index index,
                                                            int form) {
  operator_new* next = next_function(index);
  if (!next) {
    return new_without_next(bytes, second, third, index, form, __builtin_return_address(0));
  }
  if (operators_are_replaced) return next(bytes, second, third);
  const size_t before = progress();
  return counted(next(bytes, second, third), bytes, before);
}

__attribute__((noinline)) static void release_slowly(void* block, uintptr_t second, uintptr_t third,
                                                     enum next_index index) {
  if (is_early_block(block)) return;
  operator_delete* next = next_function(index);
  if (!next && operators_are_replaced) {
    next = find_private_operator(index, __builtin_return_address(0));
  }
  if (!next) return free(block);
  end_sample(block);
  next(block, second, third);
}

static inline void release(void* block, uintptr_t second, uintptr_t third, enum next_index index) {
  operator_delete* next = atomic_load_explicit(&next_functions[index], memory_order_acquire);
  if (may_be_sampled(block) || !next) return release_slowly(block, second, third, index);
  next(block, second, third);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NEW(name, form)                                                  \
  EXPORTED void* name(size_t bytes, uintptr_t second, uintptr_t third) { \
    return allocate(bytes, second, third, NEXT_##name, form);            \
  }

#define DELETE(name)                                                   \
  EXPORTED void name(void* block, uintptr_t second, uintptr_t third) { \
    release(block, second, third, NEXT_##name);                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

NEW(_Znwm, PLAIN)
NEW(_Znam, PLAIN)
NEW(_ZnwmRKSt9nothrow_t, NOTHROW)
NEW(_ZnamRKSt9nothrow_t, NOTHROW)
NEW(_ZnwmSt11align_val_t, ALIGNED)
NEW(_ZnamSt11align_val_t, ALIGNED)
NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)
NEW(_ZnamSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)

DELETE(_ZdlPv)
DELETE(_ZdaPv)
DELETE(_ZdlPvm)
DELETE(_ZdaPvm)
DELETE(_ZdlPvRKSt9nothrow_t)
DELETE(_ZdaPvRKSt9nothrow_t)
DELETE(_ZdlPvSt11align_val_t)
DELETE(_ZdaPvSt11align_val_t)
DELETE(_ZdlPvmSt11align_val_t)
DELETE(_ZdaPvmSt11align_val_t)
DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t)
DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t)
