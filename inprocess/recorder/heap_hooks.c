// A call is counted as BPF counts it (bpf/programs/heap_calls.h). No flag alone says that a thread
// is in a hook, since an exception or a longjmp would leave it set. A call that one hooked function
// makes to another is known by where it comes from, and passed over. Where that fails, the inner
// call is recorded, and the outer finds that its result is known already.
#include "inprocess/recorder/heap_hooks.h"

#include "inprocess/checker/checked_calls.h"
#include "inprocess/checker/checker.h"
#include "inprocess/hooked_calls.h"
#include "inprocess/injected/services.h"
#include "inprocess/next.h"
#include "inprocess/recorder/block_choice.h"
#include "inprocess/recorder/loader_watch.h"
#include "inprocess/recorder/unwind.h"
#include "inprocess/recorder/waiting.h"

#if INJECTED
#define hooks injected_state.hooks
#else
static struct heap_hook hooks[MAX_ENTRY_POINTS];

void* add_heap_hook(void* function, size_t code_bytes, struct probe_site site, void* substitute) {
  const uintptr_t entry = (uintptr_t)function;
  unsigned index = 0;
  while (hooks[index].entry && hooks[index].entry != entry) ++index;
  if (!hooks[index].entry)
    hooks[index] =
        (struct heap_hook){entry, code_bytes, entry, (uintptr_t)substitute, .site = site};
  return (void*)&heap_thunks[(size_t)index * THUNK_BYTES];
}

int find_heap_hook(const void* function) {
  for (int index = 0; hooks[index].entry; ++index) {
    if (hooks[index].entry == (uintptr_t)function) return index;
  }
  return -1;
}

uintptr_t add_pymalloc_hook(unsigned number, void* entry, uintptr_t function) {
  const size_t index = FIRST_PYMALLOC_HOOK + number;
  hooks[index] = (struct heap_hook){(uintptr_t)entry, 0, function,
                                    .site = PYMALLOC_SITES[number % PYMALLOC_FUNCTIONS]};
  return (uintptr_t)&heap_thunks[index * THUNK_BYTES];
}
#endif

// One call on its way through its hook.
struct call {
  const struct call_frame* frame;
  unsigned index;
  struct thread_state* thread;
  bool records;
  __u64 timed_since;  // 0 for most
  bool is_checked;
};

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// The ID is read each time, since a fork changes it and a new thread may take over this state.
ALWAYS_INLINE __u32 number_of(struct thread_state* thread) {
  static __u32 threads;
  if (__builtin_expect(session.thread_id_offset != 0, 1))
    return id_of_thread((uintptr_t)__builtin_thread_pointer());
  if (!thread->number) thread->number = (ADD(threads, 1) + 1) | 1 << THREAD_ID_BITS;
  return thread->number;
}

ALWAYS_INLINE bool is_for_ring(const struct call* call, size_t choice) {
  return call->records && (LOAD(session.process->every_call) || choice & FOR_RECORDER);
}

ALWAYS_INLINE void send_release(struct thread_state* thread, enum record_kind kind, unsigned flags,
                                uintptr_t block) {
  update_clock();
  const __u32 number = number_of(thread);
  if (UNLIKELY(block > RECORD_VALUE_MASK ||
               !send_record(record_head(kind, flags, number, block), number))) {
    count_lost_event();
  }
}

// Returns whether it sent a record. operator delete may go on to free. The second record is only
// marked, not dropped, since the thread may as well be freeing a new block at that address.
ALWAYS_INLINE bool release(const struct call* call, enum record_kind kind, uintptr_t block,
                           size_t choice) {
  struct thread_state* thread = call->thread;
  const uintptr_t disguise = disguised((void*)block);
  unsigned flags = disguise == thread->last_freed ? RECORD_NESTED : 0;
  thread->last_freed = disguise;
  if (disguise == thread->last_allocated) {
    if (thread->bytes_to_sample == thread->bytes_to_sample_then) flags |= RECORD_TEMPORARY;
    thread->last_allocated = 0;
  }
  if (INJECTED && choice & FOR_SAMPLER) fire_free_probe(block, flags & RECORD_TEMPORARY);
  if (!is_for_ring(call, choice)) return false;
  send_release(thread, kind, flags, block);
  return true;
}

// The stack's ID goes into `head` or `tail`, which `in_head` says.
ALWAYS_INLINE void send_call(const struct call_frame* frame, unsigned index, __u64 head, __u64 tail,
                             bool in_head) {
  update_clock();
  for (__u64 stack = find_cached_stack(frame, index);; stack = NO_STACK) {
    if (UNLIKELY(stack >= PYTHON_STACK))
      stack = tracer_is_stalled() ? NO_STACK : send_stack(frame, index, hooks[index].entry, stack);
    if (UNLIKELY(stack == NO_STACK)) break;
    const __u64 id = stack % STACK_IDS;
    const enum send_result result =
        send_with_stack(in_head ? head | id : head, in_head ? tail : tail | id << 48, stack);
    if (result == SENT) return;
    if (result == TRACER_IS_GONE) break;
  }
  count_lost_event();
}

// The limits are read once in a tick, or a program that probes for memory would crawl.
__attribute__((noinline)) static void send_refusal(const struct call_frame* frame, unsigned index,
                                                   __u64 bytes, __u32 error_number) {
  static __u64 asked_ns;
  if (LOAD(asked_ns) != LOAD(session.control->now_ns)) {
    ask_afresh(QUESTION_LIMITS, 0, 0, NULL, NULL);
    STORE(asked_ns, LOAD(session.control->now_ns));
  }
  send_call(frame, index, record_head(RECORD_REFUSED, 0, 0, (__u64)error_number << 16), bytes,
            true);
}

ALWAYS_INLINE uintptr_t call_allocator(struct call* call, __u64 bytes, __u64 unrounded_bytes) {
  const struct heap_hook* hook = &hooks[call->index];
  if (!INJECTED && call->is_checked) {
    const struct call_outcome checked =
        check_heap_call(call->frame, call->index, hook, unrounded_bytes, false);
    if (!checked.jump_to) return checked.result;
  }
  const uintptr_t* arguments = call->frame->arguments;
  if (INJECTED && UNLIKELY(call->timed_since)) charge_time(call->timed_since);
  call->thread->outer = hook->site.transparent && !INJECTED ? NULL : hook;
  call->thread->outer_frame = (uintptr_t)call->frame;
  const uintptr_t result =
      INJECTED && hook->substitute
          ? ((any_function*)hook->substitute)(
                hook->alignment_argument ? arguments[hook->alignment_argument] : bytes, bytes, 0, 0,
                0, 0)
          : ((any_function*)hook->function)(arguments[1], arguments[2], arguments[3], arguments[4],
                                            arguments[5], arguments[6]);
  call->thread->outer = NULL;
  if (INJECTED && UNLIKELY(call->timed_since)) call->timed_since = ticks_if_allowed();
  return result;
}

ALWAYS_INLINE void record_block(const struct call* call, uintptr_t block, __u64 bytes,
                                unsigned whom) {
  if (!call->records) whom &= ~FOR_RECORDER;
  if (UNLIKELY(whom)) keep_choice(block, bytes << 2 | whom);
  if (INJECTED && UNLIKELY(whom & FOR_SAMPLER)) fire_alloc_probe(block, bytes);
  if (!is_for_ring(call, whom)) return;
  if (UNLIKELY(block > RECORD_VALUE_MASK || bytes >= RECORD_HAS_THREAD_ID))
    return count_lost_event();
  const __u32 number = number_of(call->thread);
  const __u64 head =
      record_head(RECORD_ALLOCATED, whom & FOR_RECORDER ? RECORD_CHOSEN : 0, number, block);
  send_call(call->frame, call->index, head, record_size(bytes, number), false);
}

ALWAYS_INLINE uintptr_t allocate(struct call* call) {
  struct thread_state* thread = call->thread;
  const struct probe_site site = hooks[call->index].site;
  const __u64 asked = requested_bytes(call->frame, site);
  const __u64 bytes = unrounded(thread, asked);
  const uintptr_t old =
      site.role == ROLE_REALLOCATE ? call->frame->arguments[site.pointer_argument] : 0;
  const size_t old_choice = old ? take_choice(old) : 0;
  const bool resizes = old && release(call, RECORD_REALLOC_BEGUN, old, old_choice);
  unsigned whom = site.result != RESULT_STRING ? choose_block(thread, bytes) : 0;

  const __u32 results_before = thread->results;
  const uintptr_t returned = call_allocator(call, asked, bytes);
  // The allocator may have run a handler of the program's, which may have forked.
  if (UNLIKELY(LOAD(session.process->state) != SESSION_RECORDING) && !is_connected())
    call->records = false;

  const struct heap_result result = read_result(call->frame, site, bytes, returned);
  const uintptr_t block = result.block;
  if (resizes && call->records)
    send_release(thread, RECORD_REALLOC_ENDED, result.keeps_old ? 0 : RECORD_RELEASES_OLD, 0);
  if (UNLIKELY(result.keeps_old && old_choice)) {
    keep_choice(old, old_choice);
    if (INJECTED && old_choice & FOR_SAMPLER) fire_alloc_probe(old, old_choice >> 2);
  }
  if (thread->results++ != results_before && thread->last_allocated == disguised((void*)block))
    return returned;
  if (UNLIKELY(site.result == RESULT_STRING)) whom = choose_block(thread, result.bytes);
  thread->last_allocated = disguised((void*)block);
  thread->bytes_to_sample_then = thread->bytes_to_sample;

  if (__builtin_expect(block != 0, 1)) {
    record_block(call, block, result.bytes, whom);
  } else if (result.refused && call->records && site.result != RESULT_RESIZED) {
    send_refusal(call->frame, call->index, bytes, result.error_number);
  }
  return returned;
}

static bool release_visited(const void* heap, const void* area, void* block, size_t bytes,
                            void* context) {
  (void)heap, (void)area, (void)bytes;
  const struct call* call = context;
  if (!block) return true;
  call->thread->last_freed = disguised(block);  // the block need not be known
  release(call, RECORD_FREED, (uintptr_t)block, take_choice((uintptr_t)block));
  return true;
}

// Blocks that cannot be listed stay live, and the report must say that some figures are wrong.
__attribute__((noinline)) static void note_rare_call(struct call call) {
  const struct heap_hook* hook = &hooks[call.index];
  if (hook->site.role == ROLE_ALIGNED_NEW) {
    note_aligned_new(call.thread, call.frame->arguments[1], call.frame->arguments[2]);
  } else if (hook->substitute) {
    visit_heap(call.frame, hook, release_visited, &call);
  } else if (call.records) {
    count_lost_event();
  } else if (INJECTED) {
    fire_alloc_probe(1, UNKNOWN_BYTES >> 2);
  }
}

extern const char __start_heap_hook[] __attribute__((visibility("hidden")));
extern const char __stop_heap_hook[] __attribute__((visibility("hidden")));

// After a tail call, the return address is the outer hook's own. A jump at a function's entry also
// catches calls from the allocator's inner functions, which are nearer to the outer hook's frame
// than a signal handler can be.
ALWAYS_INLINE bool is_inner_call(const struct call* call) {
  const struct heap_hook* outer = call->thread->outer;
  const uintptr_t from = call->frame->return_address;
  return from - (uintptr_t)__start_heap_hook < (size_t)(__stop_heap_hook - __start_heap_hook) ||
         (outer &&
          (from - outer->entry < outer->code_bytes ||
           ((INJECTED || outer >= &hooks[FIRST_PYMALLOC_HOOK]) &&
            call->thread->outer_frame - (uintptr_t)call->frame - 1 < SMALLEST_SIGNAL_FRAME_BYTES)));
}

// True for a call that is left to malloc's hook or probe. Probes cannot see pymalloc, so its hooks
// go on recording when those have taken over.
ALWAYS_INLINE bool passes_pymalloc(struct call* call) {
  const struct probe_site site = hooks[call->index].site;
  const bool has_probes = !INJECTED && !call->records && is_connected();
  call->records |= has_probes;
  if (site.role == ROLE_FREE || requested_bytes(call->frame, site) - 1 < PYMALLOC_MAX_BYTES)
    return false;
  if (site.role == ROLE_REALLOCATE && has_probes) {
    const uintptr_t old = call->frame->arguments[site.pointer_argument];
    if (old) release(call, RECORD_FREED, old, take_choice(old));
  }
  return site.role == ROLE_ALLOCATE || has_probes;
}

ALWAYS_INLINE struct call_outcome record_call(const struct call_frame* frame, unsigned index,
                                              bool is_checked) {
  const struct heap_hook* hook = &hooks[index];
  struct call_outcome outcome = {0, hook->function};
  if (INJECTED && UNLIKELY(hook->site.role >= ROLE_PRCTL))
    return on_other_call(frame, hook->site.role) ? (struct call_outcome){0, 0} : outcome;
  struct call call = {frame, index, this_thread(), is_recording(), 0, is_checked};
  if (INJECTED && UNLIKELY(call.records && !call.thread->owner)) {
    count_lost_event();
    call.records = false;
  }
  if (index >= FIRST_PYMALLOC_HOOK && passes_pymalloc(&call)) return outcome;
  if (!(call.records || sampler_interval()) || is_inner_call(&call)) {
    // It may have come here because the countdown ran out, which must not favour the next call.
    if (INJECTED && !ends_at_entry(hook->site.role))
      choose_block(call.thread, requested_bytes(frame, hook->site));
    return outcome;
  }
  if (INJECTED && call.records && UNLIKELY(++call.thread->calls % CALLS_PER_TIMING == 0))
    call.timed_since = ticks_if_allowed();
  if (UNLIKELY(is_in_loader(frame->return_address)) && call.records) watch_loader();

  if (!ends_at_entry(hook->site.role)) {
    outcome.result = allocate(&call);
    // The function itself runs the program's new-handler, and throws.
    if (!INJECTED || outcome.result || !hook->substitute) outcome.jump_to = 0;
  } else if (UNLIKELY(hook->site.role != ROLE_FREE)) {
    note_rare_call(call);
  } else if (frame->arguments[hook->site.pointer_argument]) {
    const uintptr_t block = frame->arguments[hook->site.pointer_argument];
    release(&call, RECORD_FREED, block, take_choice(block));
  }
  if (INJECTED && UNLIKELY(call.timed_since)) charge_time(call.timed_since);
  return outcome;
}

#if !INJECTED
// What the recorder leaves to the allocator goes to the checker too.
__attribute__((section("heap_hook"), noinline)) static struct call_outcome on_checked_call(
    const struct call_frame* frame, unsigned index) {
  const struct heap_hook* hook = &hooks[index];
  if (hook->site.role >= ROLE_OUTPUT) return check_other_call(frame, index, hook);
  const bool is_checked = index < FIRST_PYMALLOC_HOOK;
  const struct call_outcome outcome = record_call(frame, index, is_checked);
  if (!outcome.jump_to || !is_checked) return outcome;
  const struct call call = {frame, index, this_thread()};
  const bool is_allocators =
      is_inner_call(&call) && call.thread->outer < &hooks[FIRST_PYMALLOC_HOOK];
  return check_heap_call(frame, index, hook, requested_bytes(frame, hook->site), is_allocators);
}
#endif

__attribute__((section("heap_hook"))) struct call_outcome on_heap_call(
    const struct call_frame* frame, unsigned index) {
#if !INJECTED
  if (UNLIKELY(known_hook_mode < HOOKS_FORWARD)) return on_sampled_call(frame, &hooks[index]);
  if (UNLIKELY(session.checks_errors)) return on_checked_call(frame, index);
#endif
  return record_call(frame, index, false);
}
