// Reading a process's memory counters, limits and cgroup from the kernel's own structures. Unlike
// /proc and /sys, they are still there while it dies, and are the same for cgroup v1 and v2.
#pragma once

#include "abi/deaths.h"
#include "bpf/programs/limit_types.h"

enum { MAX_CGROUP_DEPTH = 16, HUGE_PAGE_PAGES = 512 };
#define NO_PAGE_LIMIT (~0ULL / 2 / PAGE_BYTES)

static __always_inline __u64 read_word(const void* address) {
  __u64 word = 0;
  bpf_probe_read_kernel(&word, sizeof word, address);
  return word;
}

// Each CPU may be holding back a few pages, so a small count can be below zero.
static __always_inline __u64 bytes_of(long pages) { return pages > 0 ? pages * PAGE_BYTES : 0; }

#define RSS_BYTES(mm, kind)                          \
  bytes_of(                                          \
      bpf_core_field_exists((mm)->rss_stat[0].count) \
          ? BPF_CORE_READ(mm, rss_stat[kind].count)  \
          : BPF_CORE_READ((struct mm_struct___rss_before_6_2*)(mm), rss_stat.count[kind].counter))

static __always_inline int is_dumpable(struct task_struct___limits* task, void* mm) {
  if (bpf_core_field_exists(task->exec_state)) {
    return BPF_CORE_READ(task, exec_state, dumpable) == TASK_DUMPABLE_OWNER;
  }
  struct mm_struct___flag_word* word = mm;
  struct mm_struct___flag_bitmap* bitmap = mm;
  const __u64 flags =
      bpf_core_field_exists(word->flags) ? BPF_CORE_READ(word, flags) : read_word(&bitmap->flags);
  return mm && (flags & 3) == TASK_DUMPABLE_OWNER;
}

// The conditions of ptrace(2), for a tracer without capabilities.
static __always_inline void read_owner(struct task_struct___limits* task, void* mm,
                                       struct memory_facts* facts) {
  struct cred___limits* cred = BPF_CORE_READ(task, real_cred);
  const __u32 user = BPF_CORE_READ(cred, uid.val);
  const __u32 group = BPF_CORE_READ(cred, gid.val);
  const __u64 differences =
      (user ^ BPF_CORE_READ(cred, euid.val)) | (user ^ BPF_CORE_READ(cred, suid.val)) |
      (group ^ BPF_CORE_READ(cred, egid.val)) | (group ^ BPF_CORE_READ(cred, sgid.val));
  facts->user = user;
  facts->group = group;
  facts->user_may_trace = !(differences | read_word(&cred->cap_permitted)) && is_dumpable(task, mm);
}

static __always_inline struct cgroup_subsys_state___limits* memory_cgroup_of(
    struct task_struct___limits* task) {
  if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id)) return NULL;
  struct css_set___limits* set = BPF_CORE_READ(task, cgroups);
  const __u32 index = bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id);
  return (struct cgroup_subsys_state___limits*)read_word((void*)&set->subsys +
                                                         index * sizeof(void*));
}

// Others are freeing memory meanwhile, and the charge that failed may have been for a huge page.
static __always_inline int is_full(__u64 usage, __u64 limit) {
  return usage + limit / 16 + HUGE_PAGE_PAGES >= limit;
}

// The kernel counts an OOM event just before it picks a victim for a cgroup's limit.
static __always_inline int is_exhausted(struct mem_cgroup___limits* group, __u64 usage,
                                        __u64 limit) {
  const __u32 event = bpf_core_enum_value(enum memcg_memory_event, MEMCG_OOM);
  if (!read_word((void*)&group->memory_events_local + event * sizeof(long))) return 0;
  const __u64 with_swap = BPF_CORE_READ(group, memsw.max);  // cgroup v1's second limit
  return is_full(usage, limit) ||
         (with_swap >= limit && is_full(BPF_CORE_READ(group, memsw.usage.counter), with_swap));
}

// The functions that a loop calls are global, so that the verifier goes through each only once.
__noinline int add_cgroup_limit(struct memory_facts* facts, __u64 css, __u32 levels_up) {
  if (!facts || !bpf_core_type_exists(struct mem_cgroup___limits)) return 0;
  struct mem_cgroup___limits* group = (void*)css;
  const __u64 limit = BPF_CORE_READ(group, memory.max);
  const __u64 usage = BPF_CORE_READ(group, memory.usage.counter);
  const __u64 id = BPF_CORE_READ((struct cgroup_subsys_state___limits*)css, cgroup, kn, id);
  if (levels_up == 0) {
    facts->cgroup_id = id;
    facts->cgroup_usage_bytes = bytes_of(usage);
  }
  const __u64 count = facts->cgroup_limit_count;
  if (limit >= NO_PAGE_LIMIT || count >= MAX_CGROUP_LIMITS) return 0;
  struct cgroup_limit* added = &facts->cgroup_limits[count];
  added->id = id;
  added->limit_bytes = bytes_of(limit);
  added->usage_bytes = bytes_of(usage);
  added->levels_up = levels_up;
  facts->cgroup_limit_count = count + 1;
  added->exhausted = is_exhausted(group, usage, limit);
  return 0;
}

__noinline int add_cgroup_name(struct death_note* note, __u64 css) {
  if (!note) return 0;
  const char* name = BPF_CORE_READ((struct cgroup_subsys_state___limits*)css, cgroup, kn, name);
  const __u64 used = note->path_bytes;
  if (used > CGROUP_PATH_BYTES - CGROUP_NAME_BYTES) return 0;
  const long bytes = bpf_probe_read_kernel_str(note->path + used, CGROUP_NAME_BYTES, name);
  if (bytes <= 0) return 0;
  note->path_bytes += bytes;
  return 1;
}

// The name, the sizes and their rlimits.
__noinline int read_sizes(struct memory_facts* facts, __u64 task_address) {
  if (!facts) return 0;
  struct task_struct___limits* task = (struct task_struct___limits*)task_address;
  BPF_CORE_READ_INTO(&facts->name, (struct task_struct*)task_address, group_leader, comm);

  struct mm_struct___limits* mm = BPF_CORE_READ(task, mm);
  facts->has_memory = mm != NULL;
  facts->anonymous_bytes = RSS_BYTES(mm, RSS_ANONYMOUS);
  facts->shared_bytes = RSS_BYTES(mm, RSS_SHARED);
  facts->file_bytes = RSS_BYTES(mm, RSS_FILE);
  facts->swap_bytes = RSS_BYTES(mm, RSS_SWAP);
  facts->address_space_bytes = bytes_of(BPF_CORE_READ(mm, total_vm));
  facts->data_bytes = bytes_of(BPF_CORE_READ(mm, data_vm));
  facts->mappings = BPF_CORE_READ(mm, map_count);

  struct signal_struct___limits* signal = BPF_CORE_READ(task, signal);
  facts->address_space_limit = BPF_CORE_READ(signal, rlim[LIMIT_AS].rlim_cur);
  facts->data_limit = BPF_CORE_READ(signal, rlim[LIMIT_DATA].rlim_cur);
  return 0;
}

__noinline int read_cgroup_limits(struct memory_facts* facts, __u64 css_address) {
  if (!facts) return 0;
  facts->cgroup_id = 0;
  facts->cgroup_usage_bytes = 0;
  facts->cgroup_limit_count = 0;
  struct cgroup_subsys_state___limits* css = (void*)css_address;
  for (__u32 level = 0; level < MAX_CGROUP_DEPTH; level++) {
    struct cgroup_subsys_state___limits* parent = BPF_CORE_READ(css, parent);
    if (!parent) break;  // the root has no limit
    add_cgroup_limit(facts, (__u64)css, level);
    css = parent;
  }
  return 0;
}

__noinline int read_cgroup_path(struct death_note* note, __u64 css_address) {
  if (!note) return 0;
  note->path_bytes = 0;
  note->path_is_whole = 0;
  struct cgroup_subsys_state___limits* css = (void*)css_address;
  for (__u32 level = 0; level <= MAX_CGROUP_DEPTH; level++) {
    struct cgroup_subsys_state___limits* parent = BPF_CORE_READ(css, parent);
    if (!parent) note->path_is_whole = 1;
    if (!parent || !add_cgroup_name(note, (__u64)css)) break;
    css = parent;
  }
  return 0;
}

// Fills in all but the PID and the image.
static __always_inline void read_facts(struct death_note* note, __u64 task_address) {
  struct task_struct___limits* task = (struct task_struct___limits*)task_address;
  struct memory_facts* facts = &note->facts;
  facts->time_ns = bpf_ktime_get_ns();
  read_sizes(facts, task_address);
  struct signal_struct___limits* signal = BPF_CORE_READ(task, signal);
  facts->stack_limit = BPF_CORE_READ(signal, rlim[LIMIT_STACK].rlim_cur);
  facts->locked_limit = BPF_CORE_READ(signal, rlim[LIMIT_MEMLOCK].rlim_cur);
  read_owner(task, BPF_CORE_READ(task, mm), facts);
  const __u64 css = (__u64)memory_cgroup_of(task);
  read_cgroup_limits(facts, css);
  read_cgroup_path(note, css);
}
