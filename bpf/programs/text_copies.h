// Text that a process has copied onto other memory. engine/text_copies.h has the overview.
#pragma once

#include "bpf/programs/ring.h"
#include "bpf/programs/threads.h"

enum copy_hint {
  COPY_UNLIKELY,
  COPY_IF_INSIDE_FILE,
  COPY_LIKELY,
};

// An entry that is evicted costs one more sample.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 2048);
  __type(key, struct code_memory);
  __type(value, struct text_copy);
} text_copies SEC(".maps");

// `inode` is null for anonymous memory.
static __always_inline enum copy_hint hint_for(struct task_struct* task, struct vm_area_struct* vma,
                                               struct inode* inode) {
  if (inode && inode->i_nlink && !(vma->vm_flags & VM_HUGETLB)) return COPY_UNLIKELY;
  struct mm_struct* mm = task->mm;
  if (vma->vm_start >= mm->end_code || vma->vm_end <= mm->start_code) return COPY_IF_INSIDE_FILE;
  const int is_program = inode && inode->i_ino == BPF_CORE_READ(mm, exe_file, f_inode, i_ino);
  return is_program ? COPY_UNLIKELY : COPY_LIKELY;
}

// The rest of a library follows its text. Generated code may lie just below a library's start.
static long hint_by_next_vma(struct task_struct* task, struct vm_area_struct* vma,
                             struct in_thread* in) {
  struct file* file = vma->vm_file;
  if (file && vma->vm_pgoff && !(vma->vm_flags & VM_SHARED) &&
      file->f_inode->i_ino != in->thread->deferred.missing_table.inode) {
    in->thread->copy_hint = COPY_LIKELY;
  }
  return 0;
}

static __always_inline void send_code_sample(struct thread_state* thread,
                                             const struct code_memory* memory, __u64 address) {
  const __u64 fill = ring_fill();
  if (fill >= ring_limit_for_copies()) return;
  struct code_sample_event* sample = bpf_ringbuf_reserve(&events, sizeof *sample, 0);
  if (!sample) return;
  sample->header = thread->event.header;
  sample->header.time_ns = bpf_ktime_get_ns();
  sample->header.type = EVENT_CODE_SAMPLE;
  sample->memory = *memory;
  sample->is_running = !thread->code_is_new;
  sample->address = address & -(__u64)CODE_SAMPLE_BYTES;
  if (bpf_probe_read_user(sample->bytes, CODE_SAMPLE_BYTES, (void*)sample->address)) {
    bpf_ringbuf_discard(sample, BPF_RB_NO_WAKEUP);
  } else {
    bpf_ringbuf_submit(sample, wakeup_flag(fill, sizeof *sample));
  }
}

// If thread->region is a copy, gives it the file and the offset of its original. Returns 0 if only
// the tracer can tell.
static __always_inline int trace_back_copy(struct in_thread* in, __u64 pc) {
  struct thread_state* thread = in->thread;
  if (thread->copy_hint == COPY_IF_INSIDE_FILE) {
    const long error =
        bpf_find_vma(bpf_get_current_task_btf(), thread->region.end, hint_by_next_vma, in, 0);
    if (error && error != -ENOENT) return 0;
  }
  if (thread->copy_hint != COPY_LIKELY) return 1;
  const struct code_memory memory = {thread->image, thread->region.start, thread->region.end};
  if (thread->code_is_new) bpf_map_delete_elem(&text_copies, &memory);
  const struct text_copy* copy = bpf_map_lookup_elem(&text_copies, &memory);
  if (!copy) {
    send_code_sample(thread, &memory, pc);
    return 0;
  }
  if (copy->file.device) {
    thread->deferred.missing_table = copy->file;
    thread->region.file_offset = copy->file_offset;
  }
  return 1;
}
