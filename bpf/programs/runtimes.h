// The frames of Python, Java and JavaScript; see abi/runtimes.h.
#pragma once

#include "abi/runtimes/cpython.h"
#include "abi/runtimes/hotspot.h"
#include "abi/runtimes/v8.h"
#include "abi/unwind_step.h"
#include "bpf/arch.h"
#include "bpf/programs/ring.h"
#include "bpf/programs/threads.h"

enum { SENT_OBJECT_BITS = 15, MAX_PYTHON_THREADS = 4096 };

// Hashes of what the tracer has been sent. Losing one only has it sent again.
static volatile __u64 sent_objects[1 << SENT_OBJECT_BITS];

static __always_inline __u64 runtime_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof word, (void*)address);
  return word;
}

// Callbacks take a pointer to the BPF stack. The last two are null for most processes.
struct in_walk {
  struct thread_state* thread;
  const struct runtime_layouts* layouts;
  struct runtime_state* runtime;
};

static __always_inline struct in_walk begin_walk(struct thread_state* thread) {
  const __u32 image = thread->image;
  const __u64 key = bpf_get_current_task();
  struct in_walk in = {thread, bpf_map_lookup_elem(&runtimes, &image), NULL};
  if (in.layouts) in.runtime = find_or_add_state(&runtime_states, &key);
  return in;
}

static __always_inline __u64 object_key(const struct thread_state* thread,
                                        const struct runtime_layouts* layouts, __u64 object) {
  return mix_into(mix_into(layouts->epoch, thread->image), object);
}

static __always_inline volatile __u64* sent_object(__u64 key) {
  return &sent_objects[key >> (64 - SENT_OBJECT_BITS)];
}

// Where the next frame goes. It counts only once the event's count has been raised.
static __always_inline struct runtime_frame* next_runtime_frame(struct runtime_state* runtime) {
  __u64 count = runtime->event.count;
  if (count >= MAX_RUNTIME_FRAMES) return NULL;
  barrier_var(count);  // or the compiler adds it before it has been checked
  return &runtime->event.frames[count];
}

// Sets thread->rule if the frame at `pc` is Java's or V8's, and returns 1 then. For V8, that rule
// has been looked up already.
__noinline int take_generated_frame(struct thread_state* thread,
                                    const struct runtime_layouts* layouts,
                                    struct runtime_state* runtime, __u64 pc) {
  if (!thread || !layouts || !runtime) return 0;
  struct unwind_walk* walk = &thread->deferred.walk;
  const int is_java = is_in_range(layouts->hotspot.code, pc);
  if (!is_java && !may_be_v8_code(&layouts->v8, thread->rule)) return 0;
  struct runtime_frame* frame = next_runtime_frame(runtime);
  if (!frame || walk->depth >= UNWIND_MAX_FRAMES) {
    walk->end = UNWIND_END_DEPTH_LIMIT;
    return 1;
  }
  thread->rule = is_java ? hotspot_frame(&layouts->hotspot, walk, pc, frame)
                         : v8_frame(&layouts->v8, walk, thread->rule, frame);
  if (!frame->kind) return 1;
  if (frame->kind == JAVA_INTERPRETED && walk->interrupted && walk->depth == 0)
    frame->position = java_bytecode_pointer();
  frame->depth = walk->depth;
  runtime->event.count++;
  // Its name is in the process's memory, which may soon be gone.
  const __u64 key = object_key(thread, layouts, mix_frame_into(pc, frame));
  if (*sent_object(key) != key) runtime->has_new_frame = 1;
  *sent_object(key) = key;
  return 1;
}

static __always_inline int send_description(struct thread_state* thread,
                                            struct runtime_state* runtime, __u8 flags,
                                            __u64 bytes) {
  struct description_event* event = &runtime->description;
  event->header = thread->event.header;
  event->header.type = EVENT_DESCRIPTION;
  event->header.flags = flags;
  event->bytes = bytes;
  return ring_fill() < ring_limit_for_copies() && send_event(&event->header, sizeof *event);
}

// Sends the next piece of the parts, and takes it off them.
static long send_python_piece(__u32 round, struct in_walk* in) {
  struct runtime_state* runtime = in->runtime;
  struct python_walk* walk = &runtime->python;
#pragma unroll
  for (int part = 0; part < PYTHON_PARTS; part++) {
    __u64 bytes = walk->code.bytes[part];
    if (bytes == 0) continue;
    if (bytes > DESCRIPTION_PIECE_BYTES) bytes = DESCRIPTION_PIECE_BYTES;
    barrier_var(bytes);
    if (bytes > DESCRIPTION_PIECE_BYTES ||
        bpf_probe_read_user(runtime->description.text, bytes, (void*)walk->starts[part]) ||
        !send_description(in->thread, runtime, 0, bytes)) {
      return 1;
    }
    walk->starts[part] += bytes;
    walk->code.bytes[part] -= bytes;
    return 0;
  }
  return 1;
}

// Returns 1 if the tracer gets all of the code object in the walk.
__noinline int describe_python_code(struct thread_state* thread, struct runtime_state* runtime) {
  if (!thread || !runtime) return 0;
  const struct python_code* code = &runtime->python.code;
  __builtin_memcpy(runtime->description.text, code, sizeof *code);
  if (!send_description(thread, runtime, EVENT_FIRST_PIECE, sizeof *code)) return 0;
  struct in_walk in = {thread, NULL, runtime};
  bpf_loop(MAX_DESCRIPTION_BYTES / DESCRIPTION_PIECE_BYTES + PYTHON_PARTS, send_python_piece, &in,
           0);
  return send_description(thread, runtime, EVENT_LAST_PIECE, 0) &&
         !(code->bytes[PYTHON_NAME] | code->bytes[PYTHON_FILE] | code->bytes[PYTHON_LINES]);
}

// Returns 1 if the frame has a code object.
__noinline int step_in_python(const struct runtime_layouts* layouts,
                              struct runtime_state* runtime) {
  if (!layouts || !runtime) return 0;
  struct runtime_frame* frame = next_runtime_frame(runtime);
  if (!frame) {
    runtime->python.next = 0;
    return 0;
  }
  python_step(&layouts->python, &runtime->python, frame);
  if (frame->kind) runtime->event.count++;
  return frame->object != 0;
}

static long take_python_frame(__u32 round, struct in_walk* in) {
  if (!in->runtime->python.next) return 1;
  if (!step_in_python(in->layouts, in->runtime)) return 0;
  const __u64 key = object_key(in->thread, in->layouts, in->runtime->python.code.identity);
  if (*sent_object(key) != key && describe_python_code(in->thread, in->runtime))
    *sent_object(key) = key;
  return 0;
}

// Sets the walk's first frame, if that thread state is the current thread's.
static __always_inline int try_python_thread(const struct python_layout* layout,
                                             struct runtime_state* runtime) {
  if (runtime_word(runtime->python_thread + layout->thread_id) ==
      thread_pointer(bpf_get_current_task_btf())) {
    runtime->python.next = innermost_python_frame(layout, runtime->python_thread);
  }
  return runtime->python.next != 0;
}

static long try_next_python_thread(__u32 round, struct in_walk* in) {
  const struct python_layout* layout = &in->layouts->python;
  struct runtime_state* runtime = in->runtime;
  if (runtime->python_thread) {
    runtime->python_thread = runtime_word(runtime->python_thread + layout->thread_next);
  } else {
    if (!runtime->next_interpreter) return 1;
    runtime->python_thread = runtime_word(runtime->next_interpreter + layout->interpreter_threads);
    runtime->next_interpreter = runtime_word(runtime->next_interpreter + layout->interpreter_next);
  }
  return try_python_thread(layout, runtime);
}

static long look_for_python_loop(__u32 depth, struct in_walk* in) {
  __u64 index = depth;
  barrier_var(index);
  return index >= UNWIND_MAX_FRAMES ||
         is_in_python_loop(&in->layouts->python, in->thread->event.frames[index]);
}

// The thread's state is found by its ID, which needs no knowledge of libc. A thread may have one in
// each interpreter, of which the newest come first.
__noinline int add_python_frames(struct thread_state* thread, const struct runtime_layouts* layouts,
                                 struct runtime_state* runtime) {
  if (!thread || !layouts || !runtime || !layouts->python.interpreters) return 0;
  const struct python_layout* layout = &layouts->python;
  struct in_walk in = {thread, layouts, runtime};
  const __u32 depth = thread->deferred.walk.depth;
  if (thread->deferred.walk.end == UNWIND_END_ROOT &&
      bpf_loop(depth, look_for_python_loop, &in, 0) == depth) {
    return 0;
  }
  runtime->python.next = 0;
  runtime->next_interpreter = runtime_word(layout->interpreters);
  if (runtime_word(runtime->next_interpreter + layout->interpreter_next) ||
      !try_python_thread(layout, runtime)) {
    runtime->python_thread = 0;
    bpf_loop(MAX_PYTHON_THREADS, try_next_python_thread, &in, 0);
  }
  bpf_loop(2 * MAX_RUNTIME_FRAMES, take_python_frame, &in, 0);
  return 0;
}

// After a walk. Returns how many frames the tracer gets.
static __always_inline __u32 send_runtime_frames(struct thread_state* thread) {
  if (!thread->has_runtime) return 0;
  const struct in_walk in = begin_walk(thread);
  if (!in.runtime) return 0;
  add_python_frames(thread, in.layouts, in.runtime);
  struct runtime_frames_event* event = &in.runtime->event;
  __u64 count = event->count;
  barrier_var(count);
  if (count == 0 || count > MAX_RUNTIME_FRAMES) return 0;
  event->header = thread->event.header;
  event->header.type = EVENT_RUNTIME_FRAMES;
  event->header.time_ns = bpf_ktime_get_ns();
  const __u64 bytes = sizeof *event - (MAX_RUNTIME_FRAMES - count) * sizeof(struct runtime_frame);
  const __u64 wakeup =
      in.runtime->has_new_frame ? BPF_RB_FORCE_WAKEUP : wakeup_flag(ring_fill(), bytes);
  if (ring_fill() < ring_limit_for_copies() && !bpf_ringbuf_output(&events, event, bytes, wakeup))
    return count;
  struct unwind_walk* walk = &thread->deferred.walk;
  walk->may_have_skipped = 1;
  if (walk->end == UNWIND_END_ROOT) walk->end = UNWIND_END_OVERLOAD;
  return 0;
}
