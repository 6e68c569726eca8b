// The walk takes the same step as BPF's (abi/unwind_step.h). It sends frames as it finds them, so
// it needs no buffer on a stack that may be small.
#include "inprocess/recorder/unwind.h"

#include "abi/unwind_step.h"
#include "inprocess/recorder/rule_cache.h"
#include "inprocess/recorder/runtimes.h"
#include "inprocess/recorder/stack_bounds.h"
#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/waiting.h"

struct unwind_memory {
  struct unwind_walk walk;
  struct new_entry entry;
  // Where FP and BX were read, until a rule uses them; then 0. Mostly they hold a program's
  // variables, on which the walk does not depend.
  uintptr_t fp_source, bx_source;
  uintptr_t first_sp;
  uintptr_t page;    // the latest that was read outside the thread's own stack
  bool is_unproven;  // nothing shows that this page is part of a stack, and will stay mapped
  bool has_guessed;
  bool has_inferred;  // a rule did not come from the compiler
  bool began_on_own_stack;
  bool has_generated_frames;
  bool is_in_python;
};

// A compiler's rules lead only to frames that exist, so a confined process still follows those.
static bool may_read(struct unwind_memory* memory, uintptr_t address) {
  if (address % sizeof address != 0) return false;
  const uintptr_t page = address & -(uintptr_t)PAGE_BYTES;
  // A later thread may take over an injected recorder's bounds, and have a smaller stack.
  if (is_on_own_stack(address) && !(memory->has_guessed && address < memory->first_sp)) {
    // From a coroutine, which may go on in another thread when this one's stack is gone.
    if (memory->has_guessed && !memory->began_on_own_stack) memory->is_unproven = true;
    return true;
  }
  if (page == memory->page) return true;
  const bool is_trusted = !memory->has_guessed && !memory->has_inferred;
  if (LOAD(session.is_confined) ? !is_trusted : !is_readable_page(page)) return false;
  memory->page = page;
  memory->is_unproven = true;
  return true;
}

static inline int unwind_read(struct unwind_memory* memory, __u64 address, __u32 bytes,
                              __u64* word) {
  (void)bytes;
  if (!may_read(memory, address)) return 0;
  *word = *(const volatile __u64*)address;
  if (word == &memory->walk.fp) {
    memory->fp_source = address;
  } else if (word == &memory->walk.bx) {
    memory->bx_source = address;
  } else {
    add_check(&memory->entry, address, *word);
  }
  return 1;
}

static void depend_on(struct unwind_memory* memory, uintptr_t* source, __u64 value) {
  if (*source) add_check(&memory->entry, *source, value);
  *source = 0;
}

static void step(struct unwind_memory* memory, struct unwind_rule rule) {
  struct unwind_walk* walk = &memory->walk;
  if (!memory->has_guessed) memory->is_unproven = false;  // it held a return address
  if (rule.kind == UNWIND_NONE) memory->has_guessed = true;
  if (rule.inferred) memory->has_inferred = true;
  if (rule.kind == UNWIND_NONE || rule.kind == UNWIND_FP || rule.kind == UNWIND_REALIGNED)
    depend_on(memory, &memory->fp_source, walk->fp);
  if (rule.kind == UNWIND_BX) depend_on(memory, &memory->bx_source, walk->bx);
  if (rule.fp_slot == UNWIND_SLOT_LOST) memory->fp_source = 0;
  if (rule.bx_slot == UNWIND_SLOT_LOST || rule.kind == UNWIND_NONE) memory->bx_source = 0;
  walk->end = unwind_step(walk, rule, memory);
}

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __etext[] __attribute__((visibility("hidden")));

static bool is_own_code(uintptr_t pc) {
  return pc >= (uintptr_t)__ehdr_start && pc < (uintptr_t)__etext;
}

// False at the end of the walk.
static bool look_up_rule(struct unwind_memory* memory, __u64 pc, struct unwind_rule* rule) {
  if (!find_rule(pc, memory->has_guessed, rule)) {
    memory->walk.end = UNWIND_END_OVERLOAD;
    memory->entry.next = NULL;
  } else if (rule->kind >= UNWIND_UNMAPPED) {
    memory->walk.end = UNWIND_END_NO_RULE;
    if (rule->kind == UNWIND_PERHAPS_UNMAPPED) memory->entry.next = NULL;
  }
  return memory->walk.end == UNWIND_GOING;
}

// The layouts come with the answer to a question about the runtime's code.
static void take_frame(struct unwind_memory* memory, struct stack_writer* writer) {
  struct unwind_walk* walk = &memory->walk;
  struct unwind_rule rule = {0};
  const __u64 pc = unwind_pc(walk);
  if (walk->depth++ == UNWIND_MAX_FRAMES) {
    walk->end = UNWIND_END_DEPTH_LIMIT;
    return;
  }
  if (!is_in_java(pc) && !look_up_rule(memory, pc, &rule)) return;
  // A handler returns to the trampoline's first instruction, which no call precedes.
  const __u64 frame = rule.kind == UNWIND_SIGNAL ? walk->ip : pc;
  if (!is_own_code(frame)) write_frame(writer, frame);
  if (UNLIKELY(knows_runtimes())) {
    memory->is_in_python |= is_in_python_loop(&session.region->runtimes.python, pc);
    memory->has_generated_frames |= write_generated_frame(writer, walk, pc, &rule);
  }
  step(memory, rule);
}

static struct unwind_memory begin_walk(const struct call_frame* frame) {
  return (struct unwind_memory){.walk = {.ip = frame->return_address,
                                         .sp = (uintptr_t)(frame + 1),
                                         .fp = frame->fp,
                                         .bx = frame->bx,
                                         .initial_sp = session.initial_sp,
                                         .depth = 1,
                                         .word_bytes = sizeof(uintptr_t)},
                                .fp_source = (uintptr_t)&frame->fp,
                                .bx_source = (uintptr_t)&frame->bx,
                                .first_sp = (uintptr_t)frame,
                                .page = (uintptr_t)&frame->return_address & -(uintptr_t)PAGE_BYTES,
                                .began_on_own_stack = is_on_own_stack((uintptr_t)frame)};
}

// Returns what the stack cache may keep.
static __u64 write_stack(struct unwind_memory* memory, struct stack_writer* writer, unsigned hook,
                         uintptr_t function) {
  write_frame(writer, function);
  while (memory->walk.end == UNWIND_GOING && writer->result == SENT) take_frame(memory, writer);
  __u64 cached = writer->stack;
  if (memory->is_in_python) {
    cached = writer->hash = PYTHON_STACK | mix_into(writer->hash, memory->walk.end) >> 17;
    write_python_frames(writer, hook);
  }
  finish_stack(writer, memory->walk.end);
  return writer->result != SENT || memory->is_unproven || memory->has_generated_frames ? NO_STACK
                                                                                       : cached;
}

// A runtime's frames are no function of the words on the stack. They are read for every call, and
// their hash finds the stack again.
static __u64 find_runtime_stack(const struct call_frame* frame, unsigned hook, uintptr_t function,
                                __u64 cached) {
  struct stack_writer writer = {.stack = NO_STACK};
  if (cached != NO_STACK) {
    writer.hash = cached;
    write_python_frames(&writer, hook);
  } else if (has_generated_code()) {
    struct unwind_memory memory = begin_walk(frame);
    write_stack(&memory, &writer, hook, function);
  } else {
    return NO_STACK;
  }
  const __u64 stack = recall(writer.hash);
  return stack != NO_STACK && is_current_stack(stack) ? stack : NO_STACK;
}

__u64 send_stack(const struct call_frame* frame, unsigned hook, uintptr_t function, __u64 cached) {
  extend_own_stack((uintptr_t)frame);
  const __u64 known = find_runtime_stack(frame, hook, function, cached);
  if (known != NO_STACK) return known;
  for (;;) {
    struct unwind_memory memory = begin_walk(frame);
    if (cached == NO_STACK) memory.entry = begin_entry(frame);
    add_check(&memory.entry, (uintptr_t)&frame->return_address, frame->return_address);
    struct stack_writer writer = {.stack = ADD(session.stacks_sent, 1)};
    end_entry(&memory.entry, frame, hook, write_stack(&memory, &writer, hook, function));
    if (writer.result == STACK_IS_STALE) continue;
    if (writer.result != SENT) return NO_STACK;
    if (memory.is_in_python || memory.has_generated_frames) keep_in_mind(writer.hash, writer.stack);
    // The runtime may move or drop a function as soon as this thread goes on.
    if (writer.has_new_frame) ask_afresh(QUESTION_NAMES, 0, 0, NULL, NULL);
    return writer.stack;
  }
}
