#include "inprocess/recorder/stack_bounds.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>

enum { MAX_STACK_BYTES = 64 << 20 };

// It compares the word, and then wakes and moves no waiter.
bool is_readable_page(uintptr_t page) {
  static __u32 nowhere;
  const long result =
      raw_syscall(SYS_futex, (long)page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, (long)&nowhere, 0);
  return result == 0 || result == -EAGAIN;
}

// From `sp` upwards: a read below the main stack would make that grow.
void extend_own_stack(uintptr_t sp) {
  struct stack_bounds* own = &this_thread()->stack;
  const uintptr_t top =
      session.initial_sp - sp <= MAX_STACK_BYTES ? session.initial_sp : top_of_thread_stack();
  if (!own->high || (top == session.initial_sp && own->high != top))
    *own = (struct stack_bounds){top & -(uintptr_t)PAGE_BYTES, top, 0};
  const uintptr_t first = sp & -(uintptr_t)PAGE_BYTES;
  if (sp >= own->low || sp < own->hole || own->low - sp > MAX_STACK_BYTES ||
      LOAD(session.is_confined)) {
    return;
  }
  for (uintptr_t page = first + PAGE_BYTES; page < own->low; page += PAGE_BYTES) {
    if (is_readable_page(page)) continue;
    own->hole = page;
    return;
  }
  own->low = first;
}
