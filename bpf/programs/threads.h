// What is kept for each thread. It is the programs' scratch space too: a uprobe program can be
// preempted, so nothing per CPU would be safe.
#pragma once

#include "abi/events.h"
#include "abi/runtimes/cpython.h"
#include "bpf/programs/processes.h"

enum {
  MAX_PENDING_CALLS = 4,
  CODE_REGIONS = 8,
  STACK_WINDOW_BYTES = 768,
};

// A call that has been entered and has not returned.
struct pending_call {
  __u64 slot;            // where its return address is
  __u64 return_address;  // 0 if a return probe makes it needless
  __u64 pc;
  __u64 pointer;  // the block to resize, where to store the new one, or a range's start
  __u64 bytes;
  __u64 old_bytes;
  __u64 began_ns;
  union {
    __u64 inner_result;  // of the last allocation made inside a transparent call
    __u64 pages_before;  // of the address space, before a mapping call
  };
  struct probe_site site;
  __u16 populates;
  __u16 is_stack;
  __u32 may_map_data;
};

// An executable mapping.
struct code_region {
  __u64 start, end;
  __u64 file_offset;
  struct unwind_table table;
};

// The part of the stack that was read last.
struct unwind_memory {
  __u64 start, size;
  __u8 bytes[STACK_WINDOW_BYTES + 8];
};

struct thread_state {
  __u32 image;
  __u32 pending_count;
  struct pending_call pending[MAX_PENDING_CALLS];
  struct pending_call syscall;  // began_ns is 0 outside a mapping system call
  __u64 arguments[8];           // of the call being entered; [0] stays 0

  __u64 last_hit, last_cookie, first_repeat;  // see is_repeat()
  __u64 changes;                              // the process's, at that hit
  __u64 last_allocated;
  __u64 last_freed, last_freed_at;
  __u64 new_bytes, new_alignment;  // see ROLE_ALIGNED_NEW
  __u64 bytes_to_sample;
  __u32 sample_bytes;  // the mean that bytes_to_sample was drawn with
  __u32 code_version;  // of the image and its pages of code; see find_earlier_region()

  __u64 address_space;  // a hash that changes whenever the mappings may have
  __u32 regions_version;
  __u32 region_count;  // ever added; the newest CODE_REGIONS are kept
  struct code_region regions[CODE_REGIONS];
  struct code_region region;   // of the current frame
  __u32 copy_hint;             // of that region
  __u16 code_is_new;           // the region is looked up for a call that changed it
  __u16 has_runtime;           // the latest walk had its layouts
  __u32 first_row, row_count;  // what is left of a search
  struct unwind_rule rule;
  struct unwind_memory memory;
  struct deferred_event deferred;  // holds the walk

  struct call_event event;
};

// The same for a thread in a process with a language runtime.
struct runtime_state {
  __u64 python_thread;  // its PyThreadState, when that was last found
  __u64 next_interpreter;
  __u64 has_new_frame;
  struct python_walk python;
  struct description_event description;
  struct runtime_frames_event event;
};

union any_state {
  struct thread_state thread;
  struct runtime_state runtime;
};

_Static_assert(sizeof(union any_state) <= 4000, "a map's element is limited to a page");

// Callbacks take a pointer to the BPF stack.
struct in_thread {
  struct thread_state* thread;
};

// By the address of the task. Task storage would free itself, but it refuses a thread whenever
// another was preempted inside it on the same CPU.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 131072);
  __type(key, __u64);
  __type(value, struct thread_state);
} threads SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 32768);
  __type(key, __u64);
  __type(value, struct runtime_state);
} runtime_states SEC(".maps");

// All zeros: a state is too large for the BPF stack.
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, union any_state);
} blank_state SEC(".maps");

static __always_inline void* find_or_add_state(void* map, const __u64* key) {
  void* state = bpf_map_lookup_elem(map, key);
  if (state) return state;
  const __u32 first = 0;
  const union any_state* blank = bpf_map_lookup_elem(&blank_state, &first);
  if (blank) bpf_map_update_elem(map, key, blank, BPF_NOEXIST);
  return bpf_map_lookup_elem(map, key);
}

static __always_inline void forget_current_thread(void) {
  const __u64 key = bpf_get_current_task();
  if (!bpf_map_lookup_elem(&threads, &key)) return;
  bpf_map_delete_elem(&threads, &key);
  if (bpf_map_lookup_elem(&runtime_states, &key)) bpf_map_delete_elem(&runtime_states, &key);
}

// The current thread's state, with the event's header filled in as far as it is known.
static __always_inline struct thread_state* current_thread(struct traced_process* process) {
  struct task_struct* task = bpf_get_current_task_btf();
  const __u64 key = bpf_get_current_task();
  struct thread_state* thread = find_or_add_state(&threads, &key);
  if (!thread) {
    count_lost_event(process);
    return NULL;
  }
  // A fault on the way out can leave a state behind for the next task at that address.
  if (thread->image != process->image || thread->event.header.thread != task->pid) {
    thread->image = process->image;
    thread->pending_count = 0;
    thread->syscall.began_ns = 0;
    thread->last_hit = 0;
    thread->last_allocated = 0;
    thread->last_freed = 0;
    thread->region_count = 0;
    thread->event.header.image = process->image;
    thread->event.header.pid = process->pid;
    thread->event.header.thread = task->pid;
  }
  return thread;
}

static __always_inline struct pending_call* innermost_call(struct thread_state* thread) {
  const __u32 count = thread->pending_count;
  return count ? &thread->pending[(count - 1) & (MAX_PENDING_CALLS - 1)] : NULL;
}

// What a return probe puts in place of a return address.
static __always_inline __u64 return_trampoline(void) {
  return bpf_get_current_task_btf()->mm->uprobes_state.xol_area->vaddr;
}

// False once a longjmp or an exception has left the call and another has used its slot.
static __always_inline int holds_its_slot(const struct pending_call* call) {
  __u64 content = 0;
  bpf_probe_read_user(&content, sizeof content, (void*)call->slot);
  return content != 0 && (content == call->return_address || content == return_trampoline());
}

static __always_inline int is_heap_call(const struct pending_call* call) {
  return call->site.role <= ROLE_REALLOCATE;
}
