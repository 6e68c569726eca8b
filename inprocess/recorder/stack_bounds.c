#include "inprocess/recorder/stack_bounds.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>

enum { MAX_STACK_BYTES = 64 << 20 };

_Thread_local struct stack_bounds own_stack;

static void start_at(uintptr_t top) {
  own_stack.low = top & -(uintptr_t)PAGE_BYTES;
  own_stack.high = top;
}

void note_main_stack(void) { start_at(session.initial_sp); }

// It compares the word, and then wakes and moves no waiter.
bool is_readable_page(uintptr_t page) {
  static __u32 nowhere;
  const long result =
      raw_syscall(SYS_futex, (long)page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, (long)&nowhere, 0);
  return result == 0 || result == -EAGAIN;
}

// From `sp` upwards: a read below the main stack would make that grow.
void extend_own_stack(uintptr_t sp) {
  if (!own_stack.high) start_at(top_of_thread_stack());
  const uintptr_t first = sp & -(uintptr_t)PAGE_BYTES;
  if (sp >= own_stack.low || sp < own_stack.hole || own_stack.low - sp > MAX_STACK_BYTES ||
      LOAD(session.is_confined)) {
    return;
  }
  for (uintptr_t page = first + PAGE_BYTES; page < own_stack.low; page += PAGE_BYTES) {
    if (is_readable_page(page)) continue;
    own_stack.hole = page;
    return;
  }
  own_stack.low = first;
}
