// The hooks for C++'s operator new and operator delete, which in jemalloc, tcmalloc and mimalloc do
// not go through malloc. Each calls the next of its name, so that new-handlers and exceptions are
// left to the allocator.
//
// There is no next one in a program that is linked with this library and a static C++ library,
// since the linker takes ours in place of that library's. They then do what its would.
#include <stdlib.h>

#include "inprocess/checker/checked_calls.h"
#include "inprocess/hooked_calls.h"
#include "inprocess/message.h"
#include "inprocess/next.h"
#include "inprocess/sampling.h"

// Every form fits these: the further arguments are integers or pointers, and may be ignored.
typedef void* operator_new(size_t, uintptr_t, uintptr_t);
typedef void operator_delete(void*, uintptr_t, uintptr_t);

// std::get_new_handler and std::__throw_bad_alloc
void (*_ZSt15get_new_handlerv(void))(void) __attribute__((weak));
void _ZSt17__throw_bad_allocv(void) __attribute__((weak));

enum form { PLAIN = 0, ALIGNED = 1, NOTHROW = 2, SIZED = 4, ARRAY = 8 };

static enum heap_family family_of(int form) { return form & ARRAY ? BY_NEW_ARRAY : BY_NEW; }

static void* from_libc(size_t bytes, size_t alignment) {
  if (bytes == 0) bytes = 1;
  if (alignment <= _Alignof(max_align_t)) return malloc(bytes);
  void* block = NULL;
  return posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

// The standard has every form call the basic one, which the program may have replaced.
static void* new_without_next(size_t bytes, uintptr_t second, int form) {
  operator_new* replaced =
      overriding_functions[form & ALIGNED ? HOOK__ZnwmSt11align_val_t : HOOK__Znwm];
  if (replaced) return replaced(bytes, second, 0);
  for (;;) {
    void* block = from_libc(bytes, form & ALIGNED ? second : 0);
    if (block || form & NOTHROW) return block;
    void (*handler)(void) = _ZSt15get_new_handlerv ? _ZSt15get_new_handlerv() : NULL;
    if (!handler) break;
    handler();
  }
  if (_ZSt17__throw_bad_allocv) _ZSt17__throw_bad_allocv();
  print_message(
      "operator new is out of memory, and there is no C++ library to throw std::bad_alloc");
  abort();
}

static void delete_without_next(void* block, uintptr_t alignment, int form) {
  operator_delete* replaced =
      overriding_functions[form & ALIGNED ? HOOK__ZdlPvSt11align_val_t : HOOK__ZdlPv];
  if (replaced) return replaced(block, alignment, 0);
  free(block);
}

static inline __attribute__((always_inline)) void* new_block(size_t bytes, uintptr_t second,
                                                             uintptr_t third, enum hook hook,
                                                             int form) {
  const enum hook_mode mode = hook_mode();
  operator_new* next = next_function(hook);
  if (!next) return new_without_next(bytes, second, form);
  if (form & ALIGNED) note_aligned_new(this_thread(), bytes, second);
  if (mode != HOOKS_SAMPLE && !session.checks_errors) return next(bytes, second, third);
  if (mode != HOOKS_SAMPLE) {
    void* checked = next(bytes, second, third);
    note_new((uintptr_t)checked, family_of(form));
    return checked;
  }
  const size_t before = progress();
  void* block = next(bytes, second, third);
  if (form & ALIGNED) note_aligned_new(this_thread(), 0, 0);
  return counted(block, bytes, before);
}

__attribute__((noinline)) static void delete_slowly(void* block, uintptr_t second, uintptr_t third,
                                                    enum hook hook, int form) {
  if (!only_forwards()) end_if_sampled(block);
  operator_delete* next = next_function(hook);
  if (session.checks_errors && next)
    note_delete((uintptr_t)block, family_of(form), form & SIZED ? second : UNSIZED);
  if (!next) return delete_without_next(block, form & SIZED ? third : second, form);
  next(block, second, third);
}

static inline void delete_block(void* block, uintptr_t second, uintptr_t third, enum hook hook,
                                int form) {
  operator_delete* next = next_function(hook);
  if (may_be_sampled(block) || !next || session.checks_errors)
    return delete_slowly(block, second, third, hook, form);
  next(block, second, third);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NEW(name, form)                                                  \
  EXPORTED void* name(size_t bytes, uintptr_t second, uintptr_t third) { \
    return new_block(bytes, second, third, HOOK_##name, form);           \
  }

#define DELETE(name, form)                                             \
  EXPORTED void name(void* block, uintptr_t second, uintptr_t third) { \
    delete_block(block, second, third, HOOK_##name, form);             \
  }
// NOLINTEND(bugprone-macro-parentheses)

NEW(_Znwm, PLAIN)
NEW(_Znam, ARRAY)
NEW(_ZnwmRKSt9nothrow_t, NOTHROW)
NEW(_ZnamRKSt9nothrow_t, ARRAY | NOTHROW)
NEW(_ZnwmSt11align_val_t, ALIGNED)
NEW(_ZnamSt11align_val_t, ARRAY | ALIGNED)
NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)
NEW(_ZnamSt11align_val_tRKSt9nothrow_t, ARRAY | ALIGNED | NOTHROW)

DELETE(_ZdlPv, PLAIN)
DELETE(_ZdaPv, ARRAY)
DELETE(_ZdlPvm, SIZED)
DELETE(_ZdaPvm, ARRAY | SIZED)
DELETE(_ZdlPvRKSt9nothrow_t, PLAIN)
DELETE(_ZdaPvRKSt9nothrow_t, ARRAY)
DELETE(_ZdlPvSt11align_val_t, ALIGNED)
DELETE(_ZdaPvSt11align_val_t, ARRAY | ALIGNED)
DELETE(_ZdlPvmSt11align_val_t, SIZED | ALIGNED)
DELETE(_ZdaPvmSt11align_val_t, ARRAY | SIZED | ALIGNED)
DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, ALIGNED)
DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, ARRAY | ALIGNED)
