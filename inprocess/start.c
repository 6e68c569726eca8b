// The library's constructor. Other libraries' constructors run first, and may already allocate.
#include "inprocess/dynamic_symbols.h"
#include "inprocess/message.h"
#include "inprocess/next.h"
#include "inprocess/pymalloc.h"
#include "inprocess/recorder/recorder.h"
#include "inprocess/sampling.h"
#include "inprocess/sanitizers.h"
#include "inprocess/settings.h"

// glibc's pthread_atfork is a wrapper around this. It is weak because musl lacks it, and musl's
// loader would end any program that inherited our LD_PRELOAD.
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void*) __attribute__((weak));

__attribute__((constructor)) static void start(void) {
  if (only_forwards()) {
    restore_library_name();
    if (is_recorder_wanted()) finish_starting_recorder();
    return;
  }

  sample_interval();  // reports a bad value now, while a system call is still safe
  restart_sampling();
  // Without this, the children of one parent would all choose the same blocks.
  if (__register_atfork) __register_atfork(count_fork, NULL, restart_sampling, NULL);

  if (this_library() && !overriding_functions[HOOK_malloc]) hook_pymalloc();

  // The agent sees for itself when the program is the one that has its own malloc.
  if (is_behind_allocator()) {
    print_message("it is loaded after the allocator, and sees none of its calls; put it first");
  }
}
