// The few kernel types that the programs read. libbpf finds each field in the running kernel's
// BTF, so the build needs no kernel headers. A ___suffix names another version of a type.
#pragma once

#include "abi/arch.h"
#include "abi/types.h"

typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define RELOCATED __attribute__((preserve_access_index))

enum {
  BPF_MAP_TYPE_HASH = 1,
  BPF_MAP_TYPE_ARRAY = 2,
  BPF_MAP_TYPE_PROG_ARRAY = 3,
  BPF_MAP_TYPE_LRU_HASH = 9,
  BPF_MAP_TYPE_RINGBUF = 27,
};

enum {
  BPF_ANY = 0,
  BPF_NOEXIST = 1,
  BPF_F_NO_PREALLOC = 1,
  BPF_RB_AVAIL_DATA = 0,
  BPF_RB_NO_WAKEUP = 1,
  BPF_RB_FORCE_WAKEUP = 2,
};

enum {
  ENOENT = 2,
  ENOMEM = 12,
  ENOSYS = 38,
  MAX_ERRNO = 4095,
  VM_WRITE = 2,
  VM_EXEC = 4,
  VM_SHARED = 8,
  VM_LOCKED = 0x2000,
  VM_LOCKONFAULT = 0x80000,
  VM_HUGETLB = 0x400000,
  PROT_WRITE = 2,
  PROT_EXEC = 4,
  MAP_SHARED = 1,
  MAP_FIXED = 0x10,
  MAP_ANONYMOUS = 0x20,
  MAP_DENYWRITE = 0x800,
  MAP_LOCKED = 0x2000,
  MAP_STACK = 0x20000,
  MAP_POPULATE = 0x8000,
  MAP_NONBLOCK = 0x10000,
  MAP_HUGETLB = 0x40000,
  MAP_HUGE_SHIFT = 26,
  MREMAP_DONTUNMAP = 4,
  MADV_DONTNEED = 4,
  MADV_DONTNEED_LOCKED = 24,
  RLIMIT_DATA = 2,
  RLIMIT_AS = 9,
  MAX_PID_NAMESPACE_LEVEL = 32,
};

#define HUGETLBFS_MAGIC 0x958458f6

struct bpf_ringbuf {
  unsigned long consumer_pos, producer_pos;
} RELOCATED;

struct bpf_ringbuf_map {
  struct bpf_ringbuf* rb;
} RELOCATED;

struct super_block {
  __u32 s_dev;
  unsigned long s_blocksize, s_magic;
} RELOCATED;

struct timespec64 {
  __s64 tv_sec;
  long tv_nsec;
} RELOCATED;

struct inode {
  unsigned long i_ino;
  unsigned i_nlink;
  __s64 i_size;
  struct super_block* i_sb;
  __s64 i_mtime_sec;
  __u32 i_mtime_nsec;
} RELOCATED;

struct inode___before_6_11 {
  struct timespec64 __i_mtime;
} RELOCATED;

struct inode___before_6_7 {
  struct timespec64 i_mtime;
} RELOCATED;

struct file {
  struct inode* f_inode;
} RELOCATED;

struct fdtable {
  struct file** fd;
} RELOCATED;

struct files_struct {
  struct fdtable* fdt;
} RELOCATED;

struct list_head {
  struct list_head* next;
} RELOCATED;

struct vm_area_struct {
  unsigned long vm_start, vm_end, vm_pgoff, vm_flags;
  struct file* vm_file;
} RELOCATED;

struct xol_area {
  unsigned long vaddr;
} RELOCATED;

struct uprobes_state {
  struct xol_area* xol_area;
} RELOCATED;

struct seqcount {
  unsigned sequence;
} RELOCATED;

enum { MM_FILEPAGES, MM_ANONPAGES, MM_SWAPENTS, MM_SHMEMPAGES, MM_COUNTERS };

struct percpu_counter {
  __s64 count;
} RELOCATED;

struct mm_rss_stat {
  char start;
};

struct mm_struct___before_6_2 {
  struct mm_rss_stat rss_stat;  // an array of longs
} RELOCATED;

struct mm_struct {
  unsigned long start_code, end_code, end_data, start_stack, brk;
  unsigned long total_vm, locked_vm, data_vm, exec_vm, task_size, def_flags;
  int map_count;
  struct file* exe_file;
  struct percpu_counter rss_stat[MM_COUNTERS];
  struct uprobes_state uprobes_state;
  struct seqcount mm_lock_seq;
} RELOCATED;

struct mm_struct___before_6_14 {
  int mm_lock_seq;
} RELOCATED;

struct trace_event_raw_mmap_lock {
  __u64 memcg_id;
} RELOCATED;

struct return_instance {
  unsigned long stack, orig_ret_vaddr;
  struct return_instance* next;
} RELOCATED;

struct uprobe_task {
  struct return_instance* return_instances;
} RELOCATED;

struct ns_common {
  unsigned inum;
} RELOCATED;

struct pid_namespace {
  struct ns_common ns;
} RELOCATED;

struct upid {
  int nr;
  struct pid_namespace* ns;
} RELOCATED;

struct pid {
  unsigned level;
  struct upid numbers[1];
} RELOCATED;

typedef struct {
  int counter;
} RELOCATED atomic_t;

struct rlimit {
  unsigned long rlim_cur;
} RELOCATED;

struct signal_struct {
  struct rlimit rlim[16];
  atomic_t live;
  int group_exit_code;
} RELOCATED;

struct task_struct {
  int pid, tgid, exit_code;
  char comm[16];
  struct mm_struct* mm;
  struct task_struct* group_leader;
  struct task_struct* real_parent;
  struct pid* thread_pid;
  struct signal_struct* signal;
  struct uprobe_task* utask;
  struct files_struct* files;
  struct list_head ptraced, ptrace_entry;
} RELOCATED;
