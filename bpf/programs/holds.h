// Which system calls need a hold, and the wait itself. abi/holds.h has the overview.
#pragma once

#include "abi/holds.h"
#include "bpf/arch/x86/registers.h"
#include "bpf/programs/processes.h"
#include "bpf/programs/unwind_tables.h"

enum {
  HOLD_SPIN_NS = 250000000,
  HOLD_MARGIN_NS = 50000000,  // between the tracer's deadline and the end of the spin
  HOLD_UNHEARD_NS = 5000000,
  HOLD_WAKE_UP_NS = 50000,
  HITS_PER_HOLD = 100,  // what a hold costs a process's budget
};

// Whether the programs that record system calls look for holds too. A second program would cost
// every call on the host, but a kernel that preempts one during a hold skips its other runs.
const volatile __u32 holds_inline = 0;

// The tracer has threads on each of these.
__u32 server_cpus[HOLD_SERVER_CPUS] = {};
__u32 server_cpu_count = 0;
__u32 server_is_real_time = 0;
__u32 spinners = 0;        // on those CPUs
__u32 server_stalled = 0;  // a hold has run out since the tracer last looked
__u32 last_ticket = 0;
__u32 released[HOLD_TICKETS] = {};

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, HOLD_RING_BYTES);
} holds SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, __u32);
} probed_processes SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 4096);
  __type(key, struct file_key);
  __type(value, struct probed_span);
} probed_files SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 16384);
  __type(key, struct file_key);
  __type(value, __u32);
} prepared_files SEC(".maps");

static __always_inline __u32 marks_of(__u32 pid) {
  const __u32* marks = bpf_map_lookup_elem(&probed_processes, &pid);
  return marks ? *marks : 0;
}

static __always_inline void set_marks(__u32 pid, __u32 marks) {
  if (marks) {
    bpf_map_update_elem(&probed_processes, &pid, &marks, BPF_ANY);
  } else if (marks_of(pid)) {
    bpf_map_delete_elem(&probed_processes, &pid);
  }
}

static __always_inline void inherit_marks(__u32 parent_pid, __u32 pid) {
  const __u32 marks = marks_of(parent_pid);
  set_marks(pid, marks & MARK_INHERITED ? marks & ~MARK_OWN : marks ? MARK_COPIED : 0);
}

struct spin {
  __u64 until_ns;
  __u64 unheard_until_ns;  // while the tracer has not even read the request
  __u32 ticket;
};

static __always_inline int is_released(__u32 ticket) {
  return *(volatile __u32*)&released[ticket % HOLD_TICKETS] == ticket;
}

static long spin_once(__u32 round, struct spin* spin) {
  const __u64 now = bpf_ktime_get_ns();
  return is_released(spin->ticket) || now >= spin->until_ns ||
         (now >= spin->unheard_until_ns && bpf_ringbuf_query(&holds, BPF_RB_AVAIL_DATA) != 0);
}

// Spinning keeps the tracer's threads off this CPU. If it has no other left, this thread gives way
// instead: it waits only for the wake-up, and the tracer's real-time priority then preempts it.
// It does so later if the request lies unread, as when another tracer's hold spins on the other
// CPU.
__noinline int hold(struct hold_request* request) {
  if (!request) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const __u32 cpu = bpf_get_smp_processor_id();
  int on_server_cpu = 0;
  for (__u32 i = 0; i < HOLD_SERVER_CPUS; i++)
    on_server_cpu |= i < server_cpu_count && server_cpus[i] == cpu;
  request->gave_way = on_server_cpu && __sync_fetch_and_add(&spinners, 1) + 1 >= server_cpu_count;

  const __u64 now = bpf_ktime_get_ns();
  const int stalled = server_stalled;
  const int spins = !request->gave_way && !stalled;
  struct spin spin = {now + (spins ? HOLD_SPIN_NS : HOLD_WAKE_UP_NS),
                      on_server_cpu && server_is_real_time ? now + HOLD_UNHEARD_NS : ~0ULL,
                      __sync_fetch_and_add(&last_ticket, 1) + 1};
  request->ticket = spin.ticket;
  request->thread = thread_id_of(task);
  if (!stalled)
    request->deadline_ns = now + (spins ? HOLD_SPIN_NS - HOLD_MARGIN_NS : HOLD_YIELD_NS);
  request->ip = ((struct pt_regs*)bpf_task_pt_regs(task))->ip;
  if (bpf_ringbuf_output(&holds, request, sizeof *request, BPF_RB_FORCE_WAKEUP) == 0) {
    bpf_loop(1 << 23, spin_once, &spin, 0);
    bpf_loop(1 << 23, spin_once, &spin, 0);
    if (spins && !is_released(spin.ticket) && bpf_ktime_get_ns() >= spin.until_ns)
      server_stalled = 1;
  }
  if (on_server_cpu) __sync_fetch_and_add(&spinners, -1);

  const __u32 pid = request->pid;  // Linux 6.1 takes a key only from the stack
  struct traced_process* process = bpf_map_lookup_elem(&processes, &pid);
  if (process) __sync_fetch_and_add(&process->hits, HITS_PER_HOLD);
  return 0;
}

static __always_inline struct file_key key_of_file(struct file* file) {
  struct inode* inode = BPF_CORE_READ(file, f_inode);
  return portable_file_key(BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_size),
                           modified_ns(inode));
}

static __always_inline struct file* file_at(struct task_struct* task, __u32 fd) {
  struct file* file = NULL;
  bpf_probe_read_kernel(&file, sizeof(__u64), BPF_CORE_READ(task, files, fdt, fd) + fd);
  return file;
}

// For a private mapping of a file.
static long describe_vma(struct task_struct* task, struct vm_area_struct* vma,
                         struct hold_request* request) {
  if (vma->vm_flags & VM_SHARED || !vma->vm_file) return 0;
  request->file = key_of_file(vma->vm_file);
  request->start = vma->vm_start;
  request->end = vma->vm_end;
  request->offset = vma->vm_pgoff * PAGE_BYTES;
  return 0;
}

// Clears the file's time stamp.
static __always_inline int covers_breakpoints(struct hold_request* request) {
  request->file.modified_ns = 0;
  const struct probed_span* span = bpf_map_lookup_elem(&probed_files, &request->file);
  return span && (request->offset == HOLD_PROGRAM_TEXT ||
                  (request->offset <= span->last &&
                   span->first < request->offset + (request->end - request->start)));
}

static __always_inline int holds_new_code(void) {
  const struct traced_process* process = current_process();
  return process && process->settings.holds_new_code;
}

static __always_inline int is_prepared(const struct file_key* file, __u32 marks) {
  const __u32* prepared = bpf_map_lookup_elem(&prepared_files, file);
  return prepared && (*prepared == PREPARED_FOR_ALL || marks & MARK_COMMON);
}

struct mmap_call {
  __u64 address, bytes, protection, flags, fd, offset;
};

// A loader maps a whole library as data before it maps the code over that, at a fixed address.
// Nothing else passes MAP_DENYWRITE, which the kernel ignores.
static __always_inline int may_map_data(__u64 protection, __u64 flags) {
  return !(protection & PROT_EXEC && flags & MAP_FIXED) &&
         !(flags & (MAP_ANONYMOUS | MAP_SHARED | MAP_DENYWRITE));
}

__noinline int hold_after_mmap(const struct mmap_call* call) {
  if (!call || call->flags & (MAP_ANONYMOUS | MAP_SHARED)) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  struct hold_request request = {.reason = HOLD_NEW_CODE, .pid = pid_of(task)};
  const __u32 marks = marks_of(request.pid);
  const int is_code = call->protection & PROT_EXEC && holds_new_code();
  const int is_data =
      marks & (MARK_OWN | MARK_INHERITED) && may_map_data(call->protection, call->flags);
  if (!is_code && !is_data) return 0;
  request.file = key_of_file(file_at(task, call->fd));
  request.start = call->address;
  request.end = call->address + ((call->bytes + PAGE_BYTES - 1) & -(__u64)PAGE_BYTES);
  request.offset = call->offset;
  if (!is_code || is_prepared(&request.file, marks)) {
    request.reason = HOLD_DATA_MAPPING;
    if (!is_data || !covers_breakpoints(&request)) return 0;
  }
  hold(&request);
  return 0;
}

// Holds the thread if the mapping at `address` has breakpoints.
__noinline int hold_if_probed(__u64 address, __u32 reason) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct hold_request request = {.reason = reason, .pid = pid_of(task)};
  if (!marks_of(request.pid)) return 0;
  bpf_find_vma(task, address, describe_vma, &request, 0);
  if (covers_breakpoints(&request)) hold(&request);
  return 0;
}

// A program that moves its text onto huge pages copies the breakpoints of a linked-in allocator,
// and ends by putting the copy in place or by making it executable.
__noinline int hold_if_text_replaced(__u64 start, __u64 bytes) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct mm_struct* mm = task->mm;
  if (start >= mm->end_code || start + bytes <= mm->start_code) return 0;
  struct hold_request request = {.reason = HOLD_CODE_CHANGE,
                                 .pid = pid_of(task),
                                 .file = key_of_file(BPF_CORE_READ(mm, exe_file)),
                                 .start = mm->start_code,
                                 .end = mm->end_code,
                                 .offset = HOLD_PROGRAM_TEXT};
  if (marks_of(request.pid) && covers_breakpoints(&request)) hold(&request);
  return 0;
}

// A debugger calls ptrace before it reads or writes its newest tracee's code, however it attached.
// LeakSanitizer stops its own process from a task that shares the memory.
__noinline int hold_after_ptrace(void) {
  struct task_struct* task = bpf_get_current_task_btf();
  char name[16] __attribute__((aligned(8))) = {};
  bpf_get_current_comm(name, sizeof name);
  void* newest = BPF_CORE_READ(task, ptraced.next);
  if (is_harmless_ptracer(name) ||
      (__u64)newest == bpf_get_current_task() + bpf_core_field_offset(task->ptraced)) {
    return 0;
  }
  struct task_struct* tracee = newest - bpf_core_field_offset(task->ptrace_entry);
  struct hold_request request = {
      .reason = is_arriving_injector(name) ? HOLD_INJECTOR : HOLD_DEBUGGER,
      .pid = thread_id_of(BPF_CORE_READ(tracee, group_leader))};
  if (marks_of(request.pid) && BPF_CORE_READ(tracee, mm) != BPF_CORE_READ(task, mm)) hold(&request);
  return 0;
}

static __always_inline int hold_after_syscall(const struct pt_regs* regs, __u64 result) {
  const __u64 number = syscall_number(regs);
  const int role = syscall_role(number);
  const int protects = is_native_syscall(number, SYSCALL_MPROTECT);
  if (is_native_syscall(number, SYSCALL_PTRACE)) return hold_after_ptrace();
  if ((role != ROLE_MMAP && role != ROLE_MREMAP && !protects) || result >= -(__u64)MAX_ERRNO)
    return 0;
  __u64 arguments[4];
  read_syscall_arguments(regs, arguments);
  if (role == ROLE_MMAP) {
    const struct mmap_call call = {result,       arguments[1],  arguments[2],
                                   arguments[3], mmap_fd(regs), mmap_offset(regs)};
    hold_after_mmap(&call);
  } else if (role == ROLE_MREMAP) {
    hold_if_probed(result, HOLD_DATA_MAPPING);
    hold_if_text_replaced(result, arguments[2]);
  } else if (arguments[2] & PROT_WRITE) {
    hold_if_probed(arguments[0], HOLD_CODE_CHANGE);
  } else if (arguments[2] & PROT_EXEC) {
    hold_if_text_replaced(arguments[0], arguments[1]);
  }
  return 0;
}

SEC("tp_btf/sys_exit")
int hold_on_sys_exit(__u64* context) {
  return hold_after_syscall((struct pt_regs*)context[0], context[1]);
}

// It runs after on_exec, so the tracer has heard of the new image. The kernel has mapped the
// program and its loader, which for musl is the allocator.
SEC("tp_btf/sched_process_exec")
int hold_on_exec(__u64* context) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct hold_request request = {.reason = HOLD_EXEC, .pid = pid_of(task)};
  const __u32 marks = marks_of(request.pid);
  if (marks == MARK_COPIED) set_marks(request.pid, 0);
  if (!(marks & MARK_OWN)) {
    if (!holds_new_code()) return 0;
    request.file = key_of_file(BPF_CORE_READ(task, mm, exe_file));
    request.start = task->mm->start_code;
    if (is_prepared(&request.file, marks)) {
      request.file = (struct file_key){};
      bpf_find_vma(task, ((struct pt_regs*)bpf_task_pt_regs(task))->ip, describe_vma, &request, 0);
      if (is_prepared(&request.file, marks)) return 0;
    }
  }
  hold(&request);
  return 0;
}
