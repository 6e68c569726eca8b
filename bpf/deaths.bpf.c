// What only the kernel knows of a traced process's death: whether the OOM killer chose it, and its
// limits and cgroup at that moment. Nothing here allocates, so it works when memory has run out.
#include "bpf/programs/memory_facts.h"
#include "bpf/programs/processes.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { PERCPU_ARRAY = 6, GROUP_KILL_NS = 1000000000 };

struct death_note notes[DEATH_NOTES];
__u16 places[NOTE_PLACES];
__u32 notes_taken = 0;

// The task iterator also takes a whole note of this living process.
__u32 described_pid = 0;
struct death_note description;

// The process that the task iterator visited last. The next is likely to be in the same cgroup.
struct memory_facts surveyed;
__u64 surveyed_cgroup = 0;

// The OOM killer sends its signal and then marks the victim, without leaving the CPU.
struct sent_kill {
  __u64 killer;
  __u32 thread;  // as the host numbers it
  __u32 pid;
};
struct {
  __uint(type, PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct sent_kill);
} latest_kill SEC(".maps");

// The kernel runs one OOM killer at a time.
struct {
  __u64 killer, cgroup_id, time_ns;
} latest_cgroup_kill;

static __always_inline struct traced_process* traced(__u32 pid) {
  struct traced_process* process = bpf_map_lookup_elem(&processes, &pid);
  return process && process->pid == pid && !process->settings.ignored ? process : NULL;
}

// As pid_of(), for a task that is known only by its address.
static __always_inline __u32 pid_at(struct task_struct* task) {
  return pid_namespace ? pid_in_nested_tracer(BPF_CORE_READ(task, group_leader, thread_pid))
                       : BPF_CORE_READ(task, tgid);
}

// It may be another process's by now.
static __always_inline struct death_note* note_of(__u32 pid) {
  return &notes[places[pid % NOTE_PLACES] % DEATH_NOTES];
}

static __always_inline struct death_note* new_note(__u32 pid) {
  const __u32 place = __sync_fetch_and_add(&notes_taken, 1) % DEATH_NOTES;
  places[pid % NOTE_PLACES] = place;
  return &notes[place];
}

// The verifier lets a global function take a kernel address only as a number.
static __always_inline __u64 address_of(struct task_struct* task) { return read_word(&task); }

static __always_inline void take_note(struct death_note* note, struct task_struct* task,
                                      const struct traced_process* process, __u32 signal) {
  note->facts.pid = process->pid;
  note->facts.image = process->image;
  note->signal = signal;
  note->oom_killed = 0;
  note->oom_cgroup_id = 0;
  note->oom_follower = 0;
  note->sender_pid = 0;
  read_facts(note, address_of(task));
}

static __always_inline int is_noted(const struct death_note* note,
                                    const struct traced_process* process, __u32 signal) {
  return note->facts.image == process->image && note->signal == signal;
}

// Virtual machines take SIGSEGV all the time, and handle it.
static __always_inline int is_fatal(struct task_struct___limits* task, int signal) {
  switch (signal) {
    case SIGKILL: return 1;
    case SIGABRT: return !BPF_CORE_READ(task, sighand, action[SIGABRT - 1].sa.sa_handler);
    case SIGBUS: return !BPF_CORE_READ(task, sighand, action[SIGBUS - 1].sa.sa_handler);
    case SIGSEGV: return !BPF_CORE_READ(task, sighand, action[SIGSEGV - 1].sa.sa_handler);
    default: return 0;
  }
}

// The hooks are raw tracepoints: for typed ones libbpf would read all the kernel's types again.
SEC("raw_tp/signal_generate")
int on_signal(__u64* context) {
  const int signal = context[0];
  struct task_struct* task = (struct task_struct*)context[2];
  if ((int)context[4] == TRACE_SIGNAL_IGNORED) return 0;  // as by a namespace's first process
  if (!is_fatal((struct task_struct___limits*)task, signal)) return 0;
  const __u32 pid = pid_at(task);
  const struct traced_process* process = traced(pid);
  if (!process) return 0;
  if (is_noted(note_of(pid), process, SIGKILL)) return 0;  // the first one killed it
  struct death_note* note = new_note(pid);
  take_note(note, task, process, signal);

  const __u32 zero = 0;
  struct sent_kill* kill = bpf_map_lookup_elem(&latest_kill, &zero);
  if (kill && signal == SIGKILL) {
    *kill = (struct sent_kill){bpf_get_current_pid_tgid(), BPF_CORE_READ(task, pid), pid};
  }

  // A null `info` reads as SI_USER, which is what it stands for.
  const __u64 info = context[1];
  const int code = BPF_CORE_READ((struct kernel_siginfo___limits*)info, si_code);
  if (info == SEND_SIG_PRIV || (code != SI_USER && code != SI_TKILL)) return 0;
  struct task_struct* sender = bpf_get_current_task_btf();
  const __u32 sender_pid = pid_of(sender);
  if (sender_pid == pid || !traced(sender_pid)) return 0;
  note->sender_pid = sender_pid;
  bpf_core_read(note->sender_name, sizeof note->sender_name, &sender->group_leader->comm);
  return 0;
}

// The argument is a thread's ID in some kernels and its task in others, 6.1's updates among them.
SEC("raw_tp/mark_victim")
int on_oom_victim(__u64* context) {
  const __u64 victim = context[0];
  const __u32 thread = victim >> 32 ? BPF_CORE_READ((struct task_struct*)victim, pid) : victim;
  const __u32 zero = 0;
  struct sent_kill* kill = bpf_map_lookup_elem(&latest_kill, &zero);
  const __u64 killer = bpf_get_current_pid_tgid();
  // A process that was dying already is marked without a signal.
  if (!kill || kill->thread != thread || kill->killer != killer) return 0;
  kill->thread = 0;
  const __u32 pid = kill->pid;
  struct death_note* note = note_of(pid);
  if (note->facts.pid != pid) return 0;
  note->oom_killed = 1;
  note->sender_pid = 0;

  // When a whole cgroup is killed, the first victims have emptied it before the last are chosen.
  const __u64 now = bpf_ktime_get_ns();
  const __u64 ongoing =
      latest_cgroup_kill.killer == killer && now - latest_cgroup_kill.time_ns < GROUP_KILL_NS
          ? latest_cgroup_kill.cgroup_id
          : 0;
  for (__u32 i = 0; i < MAX_CGROUP_LIMITS && i < note->facts.cgroup_limit_count; i++) {
    const struct cgroup_limit* limit = &note->facts.cgroup_limits[i];
    if (!limit->exhausted && limit->id != ongoing) continue;
    note->oom_cgroup_id = limit->id;
    note->oom_follower = limit->id == ongoing;
    latest_cgroup_kill.killer = killer;
    latest_cgroup_kill.cgroup_id = limit->id;
    latest_cgroup_kill.time_ns = now;
    break;
  }
  return 0;
}

// It must be attached before the tracer's program, which takes the process out of `processes`.
SEC("raw_tp/sched_process_exit")
int on_last_exit(__u64* context) {
  struct task_struct* task = bpf_get_current_task_btf();
  if (task->signal->live.counter != 0) return 0;
  const int group_status = task->signal->group_exit_code;
  const int status = group_status ? group_status : task->exit_code;
  if (status == 0) return 0;
  const __u32 pid = pid_of(task);
  const struct traced_process* process = traced(pid);
  if (!process) return 0;
  const __u32 signal = status & 0x7f;
  if (!is_noted(note_of(pid), process, signal)) take_note(new_note(pid), task, process, signal);
  return 0;
}

// Writes the sizes and the cgroup of every process in the agent's scope; more than once if its main
// thread has exited.
SEC("iter/task")
int list_processes(struct bpf_iter__task* context) {
  struct task_struct* task = context->task;
  if (!task || !task->mm || (task->pid != task->tgid && task->group_leader->mm)) return 0;
  const __u32 pid = pid_of(task);
  const struct traced_process* process = traced(pid);
  if (!process || !process->settings.follow_children) return 0;  // such as the agent's calibrator
  if (pid == described_pid) take_note(&description, task, process, 0);
  const __u64 address = address_of(task);
  surveyed.pid = pid;
  surveyed.image = process->image;
  read_sizes(&surveyed, address);
  const __u64 cgroup = (__u64)memory_cgroup_of((struct task_struct___limits*)address);
  if (cgroup != surveyed_cgroup) read_cgroup_limits(&surveyed, cgroup);
  surveyed_cgroup = cgroup;
  bpf_seq_write(context->meta->seq, &surveyed, sizeof surveyed);
  return 0;
}
