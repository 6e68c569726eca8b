// A call is counted as BPF counts it (bpf/programs/heap_calls.h). No flag alone says that a thread
// is in a hook, since an exception or a longjmp would leave it set. A call that one hooked function
// makes to another is known by its return address, and passed over. If a further function lies
// between the two, the inner call is recorded, and the outer finds that its result is known
// already.
#include "inprocess/recorder/heap_hooks.h"

#include "abi/sampling.h"
#include "inprocess/recorder/loader_watch.h"
#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/unwind.h"
#include "inprocess/recorder/waiting.h"
#include "inprocess/sampled_blocks.h"

typedef uintptr_t any_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static struct heap_hook {
  any_function* function;
  size_t code_bytes;
  struct probe_site site;
} hooks[MAX_ENTRY_POINTS];

static _Thread_local struct {
  const struct heap_hook* outer;  // the latest to be entered, unless it has returned
  __u32 number;
  __u32 results;             // of allocating calls, so far
  uintptr_t last_allocated;  // disguised; 0 once it has been freed
  uintptr_t last_freed;      // disguised
  __u64 bytes_to_sample;
  __u64 random;
  __u32 seeded_in;  // an image
} thread;

void* add_heap_hook(void* function, size_t code_bytes, struct probe_site site) {
  unsigned index = 0;
  while (hooks[index].function && hooks[index].function != function) ++index;
  if (!hooks[index].function) hooks[index] = (struct heap_hook){function, code_bytes, site};
  return (void*)&heap_thunks[(size_t)index * THUNK_BYTES];
}

static __u32 thread_number(void) {
  static __u32 threads;
  if (UNLIKELY(!thread.number)) thread.number = ADD(threads, 1) + 1;
  return thread.number;
}

static __u64 draw_gap(void) {
  thread.random = thread.random * 6364136223846793005 + 1442695040888963407;
  return draw_sample_gap((thread.random ^ thread.random >> 29) * 0xbf58476d1ce4e5b9 >> 32,
                         session.sample_bytes);
}

static bool is_sampled(__u64 bytes) {
  if (UNLIKELY(thread.seeded_in != session.image)) {
    thread.seeded_in = session.image;
    thread.random = LOAD(session.control->now_ns) ^ (__u64)thread_number() << 48 ^
                    session.image * 0x9e3779b97f4a7c15;
    thread.bytes_to_sample = draw_gap();
  }
  if (bytes == 0) bytes = 1;
  const bool sampled = bytes >= thread.bytes_to_sample;
  thread.bytes_to_sample = sampled ? draw_gap() : thread.bytes_to_sample - bytes;
  return sampled;
}

// Whether the tracer may know the block. When sampling, that is true only once.
static bool take_if_recorded(uintptr_t block) {
  if (!session.sample_bytes) return block != 0;
  return may_be_sampled((void*)block) && take_sampled_block((void*)block);
}

static inline void send_release(enum record_kind kind, unsigned flags, uintptr_t block) {
  update_clock();
  if (UNLIKELY(block > RECORD_VALUE_MASK ||
               !send_record(record_head(kind, flags, thread_number(), block), thread.number))) {
    count_lost_event();
  }
}

// operator delete may go on to free. The second record is only marked, not dropped, since the
// thread may as well be freeing a new block at that address.
static inline unsigned note_release(uintptr_t block) {
  const uintptr_t disguise = disguised((void*)block);
  unsigned flags = disguise == thread.last_freed ? RECORD_NESTED : 0;
  thread.last_freed = disguise;
  if (disguise == thread.last_allocated) {
    flags |= RECORD_TEMPORARY;
    thread.last_allocated = 0;
  }
  return flags;
}

// The stack's ID goes into `head` or `tail`, which `in_head` says.
static inline __attribute__((always_inline)) void send_call(const struct call_frame* frame,
                                                            unsigned index, __u64 head, __u64 tail,
                                                            bool in_head) {
  update_clock();
  for (__u64 stack = find_cached_stack(frame, index);; stack = NO_STACK) {
    if (UNLIKELY(stack == NO_STACK) && !tracer_is_stalled())
      stack = send_stack(frame, index, (uintptr_t)hooks[index].function);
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

// All ones when the product overflows.
static inline __u64 requested_bytes(const struct call_frame* frame, struct probe_site site) {
  __u64 bytes = frame->arguments[site.size_argument];
  if (!site.count_argument) return bytes;
  return __builtin_mul_overflow(bytes, frame->arguments[site.count_argument], &bytes) ? ~0ULL
                                                                                      : bytes;
}

static inline __attribute__((always_inline)) uintptr_t allocate(const struct call_frame* frame,
                                                                unsigned index) {
  const struct probe_site site = hooks[index].site;
  const uintptr_t* arguments = frame->arguments;
  const __u64 bytes = requested_bytes(frame, site);
  const uintptr_t old = site.role == ROLE_REALLOCATE ? arguments[site.pointer_argument] : 0;
  const bool resizes = old && take_if_recorded(old);
  if (resizes) send_release(RECORD_REALLOC_BEGUN, note_release(old), old);

  const __u32 results_before = thread.results;
  thread.outer = site.transparent ? NULL : &hooks[index];
  const uintptr_t result = hooks[index].function(arguments[1], arguments[2], arguments[3],
                                                 arguments[4], arguments[5], arguments[6]);
  thread.outer = NULL;
  // The allocator may have run a handler of the program's, which may have forked.
  if (UNLIKELY(LOAD(session.process->state) != SESSION_RECORDING) && !is_connected()) return result;

  uintptr_t block = result;
  __u32 error_number = 0;
  if (UNLIKELY(site.result == RESULT_STORED)) {
    error_number = (__u32)result;
    block = error_number ? 0 : *(const uintptr_t*)arguments[site.pointer_argument];
  } else if (UNLIKELY(site.result == RESULT_RESIZED)) {
    block = result < bytes ? 0 : old;
  }
  // Null for no bytes is no refusal: that is how realloc(p, 0) frees.
  const bool refused = !block && (bytes || error_number);
  if (resizes) {
    send_release(RECORD_REALLOC_ENDED, refused ? 0 : RECORD_RELEASES_OLD, 0);
    if (refused && session.sample_bytes) add_sampled_block((void*)old, 1);
  }
  if (thread.results++ != results_before && thread.last_allocated == disguised((void*)block))
    return result;
  thread.last_allocated = disguised((void*)block);

  if (UNLIKELY(!block)) {
    if (refused && site.result != RESULT_RESIZED) send_refusal(frame, index, bytes, error_number);
  } else if (UNLIKELY((block | bytes) > RECORD_VALUE_MASK)) {
    count_lost_event();
  } else if (!session.sample_bytes || is_sampled(bytes)) {
    if (session.sample_bytes) add_sampled_block((void*)block, 1);
    send_call(frame, index, record_head(RECORD_ALLOCATED, 0, thread_number(), block), bytes, false);
  }
  return result;
}

extern const char __start_heap_hook[] __attribute__((visibility("hidden")));
extern const char __stop_heap_hook[] __attribute__((visibility("hidden")));

// After a tail call, the return address is the outer hook's own.
static inline bool is_inner_call(uintptr_t return_address) {
  const struct heap_hook* outer = thread.outer;
  return (outer && return_address - (uintptr_t)outer->function < outer->code_bytes) ||
         return_address - (uintptr_t)__start_heap_hook <
             (size_t)(__stop_heap_hook - __start_heap_hook);
}

__attribute__((section("heap_hook"))) struct call_outcome on_heap_call(
    const struct call_frame* frame, unsigned index) {
  const struct heap_hook* hook = &hooks[index];
  if (!is_recording() || is_inner_call(frame->return_address))
    return (struct call_outcome){0, hook->function};
  if (UNLIKELY(is_in_loader(frame->return_address))) watch_loader();
  if (hook->site.role != ROLE_FREE) return (struct call_outcome){allocate(frame, index), NULL};
  const uintptr_t block = frame->arguments[hook->site.pointer_argument];
  const unsigned flags = block ? note_release(block) : 0;
  if (take_if_recorded(block)) send_release(RECORD_FREED, flags, block);
  return (struct call_outcome){0, hook->function};
}
