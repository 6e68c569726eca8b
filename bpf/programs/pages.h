// Resident memory: a sample of page faults, and each process's RSS as it changes.
#pragma once

#include "abi/sampling.h"
#include "bpf/programs/stacks.h"

enum { RSS_STEP_PAGES = 64 };

// A power of two; 0 where the kernel has no transparent huge pages.
const volatile __u64 transparent_huge_page_bytes = 0;

// With hundreds of CPUs, one batch of ordinary faults is a jump as large.
const volatile __u64 rss_batch_pages = 0;

// `counter` is a constant.
#define RSS_PAGES(mm, counter)                                                                   \
  (bpf_core_field_exists((mm)->rss_stat[0].count) ? at_least_zero((mm)->rss_stat[counter].count) \
                                                  : rss_pages_before_6_2((void*)(mm), counter))

static __always_inline __u64 at_least_zero(__s64 count) { return count > 0 ? count : 0; }

static __always_inline __u64 rss_pages_before_6_2(struct mm_struct___before_6_2* mm, int counter) {
  __s64 count = 0;
  bpf_probe_read_kernel(&count, sizeof count,
                        (void*)mm + bpf_core_field_offset(mm->rss_stat) + counter * sizeof count);
  return at_least_zero(count);
}

// `fault` is the address of the fault that is beginning, or 0. The hook runs before a fault is
// served, so a huge page shows as a jump at the next one.
__noinline int report_rss(struct traced_process* process, __u64 fault) {
  if (!process) return 0;
  struct mm_struct* mm = bpf_get_current_task_btf()->mm;
  const __u64 anonymous = RSS_PAGES(mm, MM_ANONPAGES);
  const __u64 file = RSS_PAGES(mm, MM_FILEPAGES) + RSS_PAGES(mm, MM_SHMEMPAGES);
  // The counters move in batches, so a jump can fall a little short.
  const __u64 huge_jump_pages = transparent_huge_page_bytes / PAGE_BYTES * 25 / 32;
  const int jumped = huge_jump_pages && anonymous >= process->anonymous_pages + huge_jump_pages &&
                     anonymous > process->anonymous_pages + rss_batch_pages;
  const __u64 huge_fault = jumped ? process->last_fault : 0;
  process->anonymous_pages = anonymous;
  process->last_fault = fault;

  const __u64 change = anonymous + file - process->reported_pages;
  if (change + RSS_STEP_PAGES < 2 * RSS_STEP_PAGES && !huge_fault) return 0;
  struct rss_event event = {header_for(process, EVENT_RSS),
                            anonymous,
                            file,
                            RSS_PAGES(mm, MM_SWAPENTS),
                            huge_fault & -transparent_huge_page_bytes,
                            transparent_huge_page_bytes};
  if (send_event(&event.header, sizeof event)) process->reported_pages = anonymous + file;
  return 0;
}

static long classify_vma(struct task_struct* task, struct vm_area_struct* vma, __u64* anonymous) {
  *anonymous = (vma->vm_flags & (VM_WRITE | VM_SHARED)) == VM_WRITE;
  return 0;
}

// Runs for every fault on the host, in user mode or on the kernel's way into a user's buffer.
SEC("perf_event")
int on_fault(__u64* context) {
  struct traced_process* process = recorded_process();
  if (!process) return 0;
  const __u64 address = fault_address(context);
  report_rss(process, address);
  const __u64 page = address / PAGE_BYTES;
  if (page != sampled_page_of_group(process->image, page >> PAGE_GROUP_BITS)) return 0;

  __u64 may_be_anonymous = 1;
  const long error =
      bpf_find_vma(bpf_get_current_task_btf(), address, classify_vma, &may_be_anonymous, 0);
  if (!may_be_anonymous) return 0;
  struct thread_state* thread = current_thread(process);
  if (!thread) return 0;
  start_walk_in_user_mode(&thread->deferred.walk);
  // Outside any mapping it is a crash, unless the stack is growing.
  if (error == -ENOENT && address - thread->deferred.walk.sp + PAGE_BYTES > MAX_STACK_BYTES)
    return 0;
  thread->deferred.walk.interrupted = 1;
  thread->event.header.type = EVENT_TOUCHED;
  thread->event.header.flags = 0;
  thread->event.address = address;
  thread->event.stack_pointer = thread->deferred.walk.sp;
  if (!send_with_stack(thread, 0)) count_lost_event(process);
  return 0;
}
