// What the programs in deaths.bpf.c tell the daemon about a process's memory and its limits.
#pragma once

#include "abi/types.h"

enum {
  MAX_CGROUP_LIMITS = 4,
  CGROUP_NAME_BYTES = 256,
  CGROUP_PATH_BYTES = 768,
  DEATH_NOTES = 1024,   // the oldest gives way
  NOTE_PLACES = 32768,  // by PID modulo this
};

struct cgroup_limit {
  __u64 id;
  __u64 limit_bytes;
  __u64 usage_bytes;  // page cache included
  __u32 levels_up;    // from the process's own cgroup
  __u32 exhausted;    // it is full, and has been out of memory
};

// The task iterator leaves out the time, the owner, and the stack and locked limits.
struct memory_facts {
  __u32 pid;
  __u32 image;
  __u64 time_ns;
  char name[16];

  __u32 user, group;
  __u32 user_may_trace;
  __u32 has_memory;  // before Linux 6.16 it is already gone when a process is seen to exit
  __u64 anonymous_bytes, shared_bytes, file_bytes, swap_bytes;
  __u64 address_space_bytes, data_bytes, mappings;
  __u64 address_space_limit, data_limit, stack_limit, locked_limit;

  // The memory cgroup, and those from it upwards that have a limit.
  __u64 cgroup_id;
  __u64 cgroup_usage_bytes;
  __u64 cgroup_limit_count;
  struct cgroup_limit cgroup_limits[MAX_CGROUP_LIMITS];
};

// Taken when a fatal signal is sent, or else at an unsuccessful exit.
struct death_note {
  struct memory_facts facts;
  __u32 signal;
  __u32 oom_killed;
  __u64 oom_cgroup_id;  // whose limit it was; 0 when the whole host ran out
  __u32 oom_follower;   // killed along with the victim that was chosen, or just after it
  __u32 sender_pid;     // 0 unless another traced process sent the signal
  char sender_name[16];

  // The cgroup's names from the innermost outwards, each with its terminator.
  __u32 path_bytes;
  __u32 path_is_whole;
  char path[CGROUP_PATH_BYTES];
};
