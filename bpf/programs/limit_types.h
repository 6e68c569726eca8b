// The kernel types that hold a process's memory counters, limits and credentials.
#pragma once

#include "bpf/programs/kernel_types.h"

enum { LIMIT_DATA = 2, LIMIT_STACK = 3, LIMIT_MEMLOCK = 8, LIMIT_AS = 9 };
enum { SIGABRT = 6, SIGBUS = 7, SIGKILL = 9, SIGSEGV = 11 };
enum { SI_USER = 0, SI_TKILL = -6, SEND_SIG_PRIV = 1, TRACE_SIGNAL_IGNORED = 1 };
enum { RSS_FILE, RSS_ANONYMOUS, RSS_SWAP, RSS_SHARED };

enum cgroup_subsys_id { memory_cgrp_id };
enum memcg_memory_event { MEMCG_OOM };

struct kernfs_node___limits {
  const char* name;
  __u64 id;
} RELOCATED;

struct cgroup___limits {
  struct kernfs_node___limits* kn;
} RELOCATED;

struct cgroup_subsys_state___limits {
  struct cgroup___limits* cgroup;
  struct cgroup_subsys_state___limits* parent;
} RELOCATED;

struct page_counter___limits {
  struct {
    long counter;
  } usage;
  unsigned long max;
} RELOCATED;

// It begins with its cgroup_subsys_state.
struct mem_cgroup___limits {
  struct page_counter___limits memory, memsw;
  struct {
    long counter;
  } memory_events_local[1];
} RELOCATED;

struct css_set___limits {
  struct cgroup_subsys_state___limits* subsys[1];
} RELOCATED;

struct percpu_counter___limits {
  __s64 count;
} RELOCATED;

struct mm_struct___limits {
  unsigned long total_vm, data_vm;
  int map_count;
  struct percpu_counter___limits rss_stat[4];
} RELOCATED;

struct mm_struct___rss_before_6_2 {
  struct {
    struct {
      long counter;
    } count[4];
  } rss_stat;
} RELOCATED;

struct mm_struct___flag_word {
  unsigned long flags;
} RELOCATED;

struct mm_struct___flag_bitmap {
  struct {
    unsigned long __mm_flags[1];
  } flags;
} RELOCATED;

enum task_dumpable { TASK_DUMPABLE_OWNER = 1 };

struct task_exec_state___limits {
  enum task_dumpable dumpable;
} RELOCATED;

struct cred___limits {
  struct {
    __u32 val;
  } uid, euid, suid, gid, egid, sgid;
  struct {
    __u64 val;
  } cap_permitted;
} RELOCATED;

struct rlimit___limits {
  unsigned long rlim_cur, rlim_max;
} RELOCATED;

struct signal_struct___limits {
  struct rlimit___limits rlim[16];
} RELOCATED;

struct k_sigaction___limits {
  struct {
    void* sa_handler;
  } sa;
} RELOCATED;

struct sighand_struct___limits {
  struct k_sigaction___limits action[64];
} RELOCATED;

struct kernel_siginfo___limits {
  int si_code;
} RELOCATED;

struct task_struct___limits {
  struct mm_struct___limits* mm;
  struct signal_struct___limits* signal;
  struct sighand_struct___limits* sighand;
  struct css_set___limits* cgroups;
  struct cred___limits* real_cred;
  struct task_exec_state___limits* exec_state;
} RELOCATED;

struct bpf_iter_meta {
  struct seq_file* seq;
} RELOCATED;

struct bpf_iter__task {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
} RELOCATED;
