#include "inprocess/recorder/recorder.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include "inprocess/allocator_hooks.h"
#include "inprocess/checker/checker.h"
#include "inprocess/checker/crash_watch.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/next.h"
#include "inprocess/pymalloc.h"
#include "inprocess/recorder/clock.h"
#include "inprocess/recorder/environment.h"
#include "inprocess/recorder/heap_hooks.h"
#include "inprocess/recorder/libc_hooks.h"
#include "inprocess/recorder/loader_watch.h"
#include "inprocess/recorder/redirect.h"
#include "inprocess/recorder/rule_cache.h"
#include "inprocess/recorder/runtimes.h"
#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/waiting.h"

enum { MAX_LIBC_HOOKS = 64 };

// Too large for a stack, and needed only at the start.
struct start_memory {
  struct redirection redirections[MAX_ENTRY_POINTS + MAX_CHECKER_HOOKS + MAX_LIBC_HOOKS];
  size_t count;
};

static bool has_started;

static const char* tracer_address(void) {
  return getauxval(AT_SECURE) || !this_library()
             ? NULL
             : find_variable(initial_environment(), RECORDER_VARIABLE);
}

bool is_recorder_wanted(void) { return tracer_address() != NULL; }

// Programs that were linked with an older glibc ask for the older version of a name.
static void add_libc_hooks(struct start_memory* memory, const struct libc_hook* hook) {
  for (; hook->name; ++hook) {
    struct redirection found = find_function(this_library()->l_next, hook->name);
    if (!found.symbol) continue;
    struct dynamic_symbols symbols = read_dynamic_symbols(found.definer);
    symbols.prefers_old_versions = true;
    struct redirection old = {found.definer, find_symbol(&symbols, hook->name),
                              find_definition(&symbols, hook->name), hook->hook};
    const bool differs = old.function != found.function;
    if (hook->is_for_old_version && !differs) continue;
    found.hook = hook->hook;
    if (hook->is_for_old_version) found = old;
    if (hook->original) memcpy(hook->original, &found.function, sizeof found.function);
    memory->redirections[memory->count++] = found;
    if (!differs && old.symbol != found.symbol) memory->redirections[memory->count++] = old;
  }
}

static bool hook_process(struct start_memory* memory) {
  const struct redirection allocator = find_function(this_library()->l_next, "malloc");
  const struct redirection libc = find_function(this_library()->l_next, "__errno_location");
  allocator_is_libc = allocator.definer == libc.definer;
  find_precise_clock();
  find_loader();
  const struct recorder_start start = {
      .allocator = (uintptr_t)allocator.function,
      .libc = (uintptr_t)libc.function,
      .loader = session.loader_start,
      .hook_return = (uintptr_t)heap_thunk_return,
      .has_sanitizer = known_hook_mode == HOOKS_FORWARD,
      .has_pymalloc = !session.region->leaves_pymalloc && has_pymalloc()};
  if (!begin_recording(start) || start.has_sanitizer) return false;
  if (is_recording()) {
    memory->count = hook_allocator(allocator.definer, libc.definer, memory->redirections);
    if (start.has_pymalloc) hook_pymalloc();
    if (session.region->checks_errors) {
      memory->count +=
          start_checker(allocator.definer, libc.definer, memory->redirections + memory->count);
      if (!session.checks_errors) count_lost_event();
    }
  }
  add_libc_hooks(memory, exec_hooks);
  add_libc_hooks(memory, process_hooks);
  add_libc_hooks(memory, limit_hooks);
  if (session.checks_errors) {
    add_libc_hooks(memory, signal_hooks);
    watch_for_crashes(check_heap_at_crash);
  }
  redirect(memory->redirections, memory->count, NULL);
  return true;
}

void start_recorder(void) {
  struct start_memory* memory = map_private(sizeof *memory);
  if (!memory) return;
  has_started = open_session(tracer_address()) && create_stack_cache() && create_rule_cache() &&
                create_runtime_cache() && hook_process(memory);
  raw_syscall(SYS_munmap, (long)memory, sizeof *memory, 0, 0, 0, 0);
}

// glibc exports only what its pthread_atfork calls, which takes a further argument.
void finish_starting_recorder(void) {
  if (known_hook_mode == HOOKS_FORWARD) start_recorder();
  if (!has_started) return;
  typedef int at_fork(void (*)(void), void (*)(void), void (*)(void), void*);
  at_fork* of_glibc = find_first_definition("__register_atfork");
  // musl allocates for the handlers, and that block is not the program's.
  const enum session_state state = update_state();
  if (!of_glibc) STORE(session.process->state, SESSION_CONNECTING);
  (of_glibc ?: (at_fork*)find_first_definition("pthread_atfork"))(before_fork, after_fork_in_parent,
                                                                  after_fork_in_child, NULL);
  if (!of_glibc) STORE(session.process->state, state);
  hide_recorder_variables();
}

// A plugin may have brought an allocator of its own a moment ago, or one may hold unseen memory.
__attribute__((destructor)) static void announce_exit(void) {
  if (session.checks_errors) check_heap_at_exit();
  if (has_started && is_connected()) ask_afresh(QUESTION_EXIT, 0, 0, NULL, NULL);
}
