#include "inprocess/checker/checker.h"

#include <sys/syscall.h>

#include "inprocess/allocator_hooks.h"
#include "inprocess/checker/checked_calls.h"
#include "inprocess/checker/quarantine.h"
#include "inprocess/checker/uninitialised.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/next.h"

struct further_hook {
  char name[20];
  struct probe_site site;
};

// clang-format off
#define WRITES(pointer, size, count, form) {ROLE_OUTPUT, size, count, pointer, form}
static const struct further_hook LIBC_HOOKS[] = {
    {"write", WRITES(2, 3, 0, OUTPUT_BYTES)},      {"pwrite", WRITES(2, 3, 0, OUTPUT_BYTES)},
    {"pwrite64", WRITES(2, 3, 0, OUTPUT_BYTES)},   {"send", WRITES(2, 3, 0, OUTPUT_BYTES)},
    {"sendto", WRITES(2, 3, 0, OUTPUT_BYTES)},     {"mq_send", WRITES(2, 3, 0, OUTPUT_BYTES)},
    {"fwrite", WRITES(1, 2, 3, OUTPUT_STREAM)},     {"fwrite_unlocked", WRITES(1, 2, 3, OUTPUT_STREAM)},
    {"writev", WRITES(2, 3, 0, OUTPUT_VECTORS)},   {"pwritev", WRITES(2, 3, 0, OUTPUT_VECTORS)},
    {"pwritev64", WRITES(2, 3, 0, OUTPUT_VECTORS)}, {"pwritev2", WRITES(2, 3, 0, OUTPUT_VECTORS)},
    {"pwritev64v2", WRITES(2, 3, 0, OUTPUT_VECTORS)},
    {"sendmsg", WRITES(2, 0, 0, OUTPUT_MESSAGE)},  {"sendmmsg", WRITES(2, 3, 0, OUTPUT_MESSAGES)},
    {"_exit", {ROLE_END}},                         {"_Exit", {ROLE_END}}};
// clang-format on

// Each takes a block, and would not know one of ours.
static const char SIZE_FUNCTIONS[][24] = {
    "malloc_usable_size", "malloc_size",    "sallocx",        "je_malloc_usable_size", "je_sallocx",
    "tc_malloc_size",     "mi_usable_size", "mi_malloc_size", "mi_malloc_usable_size"};

// It is called through a hook, which takes the stack.
static void end_of_process(void) {}
static void (*hooked_end)(void);

static bool has_crashed;
static long first_pid;

static size_t add_further_hook(struct redirection found, struct probe_site site,
                               struct redirection* place) {
  if (!found.symbol) return 0;
  found.hook = add_heap_hook(found.function, found.symbol->st_size, site, NULL);
  *place = found;
  return 1;
}

size_t start_checker(const struct link_map* allocator, const struct link_map* libc,
                     struct redirection* list) {
  if (!create_block_bitmap() || !create_stack_keys() || !create_quarantine()) return 0;
  choose_pattern();
  start_checked_calls(allocator, libc);
  size_t count = 0;
  for (size_t i = 0; i < sizeof LIBC_HOOKS / sizeof *LIBC_HOOKS; ++i) {
    count +=
        add_further_hook(find_function(libc, LIBC_HOOKS[i].name), LIBC_HOOKS[i].site, list + count);
  }
  for (size_t i = 0; i < sizeof SIZE_FUNCTIONS / sizeof *SIZE_FUNCTIONS; ++i) {
    count += add_further_hook(find_function(allocator, SIZE_FUNCTIONS[i]),
                              (struct probe_site){ROLE_BLOCK_SIZE}, list + count);
  }
  hooked_end = add_heap_hook(end_of_process, 0, (struct probe_site){ROLE_END}, NULL);
  first_pid = raw_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0);
  session.checks_errors = true;
  return count;
}

// glibc runs a handler that is added now after the last library's destructors.
void check_heap_at_exit(void) {
  int (*of_glibc)(void (*)(void), void*) = find_first_definition("on_exit");
  if (!of_glibc || of_glibc(hooked_end, NULL) != 0) hooked_end();
}

// Most children exec at once, and would only go through their parents' blocks.
void check_heap_before_exec(long pid) {
  if (pid == first_pid) hooked_end();
}

void check_heap_at_crash(void) {
  STORE(has_crashed, true);
  hooked_end();
}

static void check_block_at_end(uintptr_t block, void* call) {
  report_damage(call, block, LOAD(has_crashed) ? FOUND_AT_CRASH : FOUND_AT_EXIT);
}

struct call_outcome check_other_call(const struct call_frame* frame, unsigned index,
                                     const struct heap_hook* hook) {
  struct checked_call call = {frame, index, hook, 0};
  if (hook->site.role == ROLE_BLOCK_SIZE && is_block(frame->arguments[1])) {
    union block_facts facts;
    return (struct call_outcome){read_facts(frame->arguments[1], &facts) ? facts.bytes : 0, 0};
  }
  if (hook->site.role == ROLE_OUTPUT && is_recording()) check_output(&call);
  if (hook->site.role == ROLE_END && is_recording()) {
    begin_inspecting_blocks();
    for_each_block(check_block_at_end, &call);
    end_inspecting_blocks();
    if (LOAD(has_crashed)) report_error(&call, 0, (struct heap_error){.kind = HEAP_CRASH_CHECKED});
  }
  return (struct call_outcome){0, hook->function};
}
