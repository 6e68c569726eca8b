// mmap, munmap, mremap, brk, madvise, shmat and shmdt, as system calls or in libc's wrappers.
#pragma once

#include "bpf/programs/holds.h"
#include "bpf/programs/memory_limits.h"
#include "bpf/programs/pages.h"

enum { MAX_VMA_LOOKUPS = 1 << 16 };

const volatile __u64 default_huge_page_bytes = PAGE_BYTES;

static __always_inline __u64 round_up_to_page(__u64 value) {
  return (value + PAGE_BYTES - 1) & -(__u64)PAGE_BYTES;
}

static __always_inline __u64 current_break(void) { return bpf_get_current_task_btf()->mm->brk; }

// After mlockall(MCL_FUTURE), the kernel fills each new mapping without a fault.
static __always_inline int locks_new_mappings(void) {
  struct mm_struct* mm = bpf_get_current_task_btf()->mm;
  return bpf_core_field_exists(mm->def_flags) &&
         (BPF_CORE_READ(mm, def_flags) & (VM_LOCKED | VM_LOCKONFAULT)) == VM_LOCKED;
}

// The kernel rounds a mapping of hugetlb memory up to whole huge pages.
__noinline __u64 mmap_bytes(__u64 asked, __u64 flags, __u32 fd) {
  __u64 unit = 1;
  if (!(flags & MAP_ANONYMOUS)) {
    struct file* file = file_at(bpf_get_current_task_btf(), fd);
    struct super_block* system = BPF_CORE_READ(file, f_inode, i_sb);
    if (BPF_CORE_READ(system, s_magic) == HUGETLBFS_MAGIC)
      unit = BPF_CORE_READ(system, s_blocksize);
  } else if (flags & MAP_HUGETLB) {
    const __u64 bits = flags >> MAP_HUGE_SHIFT & 63;
    unit = bits ? (__u64)1 << bits : default_huge_page_bytes;
  }
  return asked >> 63 ? asked : (asked + unit - 1) & -unit;
}

struct vma_search {
  __u64 reached, goal;
  __u64 met_hole;
};

static long reach_end_of_vma(struct task_struct* task, struct vm_area_struct* vma,
                             struct vma_search* search) {
  search->reached = vma->vm_end;
  return 0;
}

// A lookup fails while another thread changes the address space, and is then repeated.
static long pass_vma(__u32 round, struct vma_search* search) {
  if (bpf_find_vma(bpf_get_current_task_btf(), search->reached, reach_end_of_vma, search, 0) ==
      -ENOENT) {
    search->met_hole = 1;
  }
  return search->met_hole || search->reached >= search->goal;
}

// The end of the mapping that holds the last of `bytes` at `start`: 0 if the range has a hole, and
// too low if the address space stayed locked.
__noinline __u64 end_of_mappings(__u64 start, __u64 bytes) {
  struct vma_search search = {start, start + bytes};
  if (search.goal < start) return 0;
  bpf_loop(MAX_VMA_LOOKUPS, pass_vma, &search, 0);
  return search.met_hole ? 0 : search.reached;
}

static __always_inline __u64 mapped_pages(void) { return bpf_get_current_task_btf()->mm->total_vm; }

// What cannot be had once the call is over. `pointer` keeps the old break, for brk.
static __always_inline void begin_mapping_call(struct pending_call* call) {
  call->began_ns = bpf_ktime_get_ns();
  call->pointer = current_break();
  call->pages_before = mapped_pages();
}

// call->site.role is set. For brk, `bytes` is the break that was asked for.
static __always_inline void read_mapping_call(struct pending_call* call, const __u64* arguments) {
  if (call->site.role != ROLE_BRK) call->pointer = arguments[0];
  call->bytes = 0;
  call->old_bytes = 0;
  call->populates = 0;
  call->is_stack = call->site.role == ROLE_MMAP && arguments[3] & MAP_STACK;
  call->may_map_data = call->site.role == ROLE_MMAP && may_map_data(arguments[2], arguments[3]);
  switch (call->site.role) {
    case ROLE_MMAP:
      call->bytes = mmap_bytes(arguments[1], arguments[3], arguments[4]);
      call->populates = arguments[2] & PROT_WRITE && !(arguments[3] & MAP_SHARED) &&
                        ((arguments[3] & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE ||
                         arguments[3] & MAP_LOCKED || locks_new_mappings());
      break;
    case ROLE_MADVISE:
      if ((__u32)arguments[2] == MADV_DONTNEED || (__u32)arguments[2] == MADV_DONTNEED_LOCKED) {
        call->old_bytes = arguments[1];
      }
      break;
    case ROLE_MUNMAP: call->old_bytes = arguments[1]; break;
    case ROLE_SHMAT:
    case ROLE_SHMDT: break;
    case ROLE_MPROTECT: call->bytes = arguments[1]; break;
    case ROLE_MREMAP:
      call->bytes = arguments[2];
      call->populates = locks_new_mappings();
      if (!(arguments[3] & MREMAP_DONTUNMAP)) call->old_bytes = arguments[1];
      break;
    default:
      call->bytes = arguments[0];
      call->populates = locks_new_mappings();
      break;
  }
}

// Fills in the ranges of `event`. brk reports no errors: it leaves the break where it was.
static __always_inline int describe_break(struct call_event* event,
                                          const struct pending_call* call) {
  const __u64 now = current_break();
  if (call->bytes > call->pointer && now != call->bytes) {
    event->bytes = call->bytes - call->pointer;
    return EVENT_REFUSED;
  }
  const __u64 old_end = round_up_to_page(call->pointer);
  const __u64 new_end = call->bytes == now ? round_up_to_page(now) : old_end;
  event->address = old_end;
  event->bytes = new_end > old_end ? new_end - old_end : 0;
  event->old_address = new_end;
  event->old_bytes = old_end > new_end ? old_end - new_end : 0;
  return EVENT_REMAPPED;
}

// madvise acts on what is mapped of its range, and only then reports the holes. A wrapper hides the
// error number, but the other likely reasons to fail are an unaligned start and locked memory.
static __always_inline int failed_only_for_holes(const struct pending_call* call, __u64 result) {
  if (!call->pc) return result == -(__u64)ENOMEM;
  return call->pointer % PAGE_BYTES == 0 && bpf_get_current_task_btf()->mm->locked_vm == 0;
}

// Neither call is given a size. A segment is one mapping, which merges with no other. What shmdt
// removed is an estimate, since other threads map too. Returns 0 if the size was not to be had.
static __always_inline int measure_segment(struct call_event* event,
                                           const struct pending_call* call) {
  if (call->site.role == ROLE_SHMDT) {
    const __s64 pages = call->pages_before - mapped_pages();
    event->old_bytes = (pages > 0 ? pages : 1) * PAGE_BYTES;
  } else if (call->site.role == ROLE_SHMAT) {
    const __u64 end = end_of_mappings(event->address, 1);
    if (end <= event->address) return 0;
    event->bytes = end - event->address;
  }
  return 1;
}

// The walk's registers are set. `result` is an address or a negated error number. Returns 0 if
// the event was lost.
__noinline int end_mapping_call(struct thread_state* thread, const struct pending_call* call,
                                __u64 result) {
  if (!thread || !call) return 0;
  struct call_event* event = &thread->event;
  event->header.role = call->site.role;
  event->header.flags = call->pc ? EVENT_IN_WRAPPER : 0;
  if (call->populates) event->header.flags |= EVENT_POPULATED;
  if (call->is_stack) event->header.flags |= EVENT_OF_STACK;
  event->header.heap = 0;
  event->began_ns = call->began_ns;
  event->sample_bytes = 0;
  event->error_number = 0;
  event->old_bytes = 0;

  if (call->site.role == ROLE_MADVISE && failed_only_for_holes(call, result)) result = 0;
  if (call->site.role == ROLE_BRK) {
    event->header.type = describe_break(event, call);
  } else if (result >= -(__u64)MAX_ERRNO) {
    // These ask for no memory, or for an amount that only the kernel knows.
    if (call->site.role == ROLE_MUNMAP || call->site.role == ROLE_MADVISE ||
        call->site.role == ROLE_SHMAT || call->site.role == ROLE_SHMDT) {
      return 1;
    }
    event->header.type = EVENT_REFUSED;
    event->bytes = call->bytes;
    if (!call->pc) event->error_number = -result;  // a wrapper keeps it in errno
  } else {
    event->header.type = call->site.role == ROLE_MADVISE ? EVENT_DISCARDED : EVENT_REMAPPED;
    event->address = result;
    event->bytes = round_up_to_page(call->bytes);
    event->old_address = call->pointer;
    event->old_bytes = round_up_to_page(call->old_bytes);
    if (!measure_segment(event, call)) return 0;
  }

  if (event->header.type == EVENT_REFUSED) send_memory_limits(&event->header);
  if (event->header.type == EVENT_REFUSED || event->bytes) {
    const int sent = send_with_stack(thread, call->pc);
    if (call->site.role == ROLE_MREMAP && result != call->pointer)
      look_for_text_copy(thread, result);
    return sent;
  }
  if (!event->old_bytes) return 1;
  event->depth = 0;
  event->end = UNWIND_END_ROOT;
  return send_event(&event->header, __builtin_offsetof(struct call_event, frames));
}
