// What the BPF programs send to the daemon, all through one ring.
//
// The ring's order is causal: a free is sent before the block is released and an allocation after
// it is obtained, so no sorting by time can improve on it.
#pragma once

#include "abi/control.h"
#include "abi/runtimes.h"
#include "abi/types.h"
#include "abi/unwind_walk.h"

enum event_type {
  EVENT_ALLOCATED,       // call_event
  EVENT_FREED,           // free_event
  EVENT_REALLOC_BEGUN,   // free_event: the block may change hands before the outcome is sent
  EVENT_REALLOC_ENDED,   // free_event: an outcome that has no stack to go with it
  EVENT_REFUSED,         // call_event
  EVENT_REMAPPED,        // call_event: the old range goes, the new range comes; either may be empty
  EVENT_DISCARDED,       // call_event: the pages of the old range were given back by madvise
  EVENT_TOUCHED,         // call_event: a fault on a sampled page
  EVENT_RSS,             // rss_event
  EVENT_MEMORY_LIMITS,   // memory_limits_event: of the thread's next EVENT_REFUSED
  EVENT_WALK_DEFERRED,   // deferred_event: then stack chunks, then the call_event that they finish
  EVENT_STACK_CHUNK,     // chunk_event
  EVENT_STARTED,         // process_event
  EVENT_ENDED,           // process_event
  EVENT_CODE_SAMPLE,     // code_sample_event
  EVENT_RUNTIME_FRAMES,  // runtime_frames_event: of the thread's next call_event
  EVENT_DESCRIPTION,     // description_event
};

enum event_flag {
  EVENT_TEMPORARY = 1,         // the block is the thread's latest allocation
  EVENT_NESTED_FREE = 2,       // the allocator itself made this call; the block need not be known
  EVENT_RELEASES_OLD = 4,      // the block of the thread's EVENT_REALLOC_BEGUN is gone
  EVENT_KEEPS_OLD = 8,         // that block is still live
  EVENT_BY_EXEC = 16,          // of a start or an end
  EVENT_OF_STACK = 16,         // of a mapping call: it has MAP_STACK
  EVENT_IN_WRAPPER = 32,       // the innermost frame is libc's wrapper, not a system call's site
  EVENT_POPULATED = 64,        // the new range is in RAM already, and will take no faults
  EVENT_STATUS_UNKNOWN = 128,  // of an end that BPF did not see
  EVENT_FIRST_PIECE = 1,       // of a description
  EVENT_LAST_PIECE = 2,
};

struct event_header {
  __u64 time_ns;  // CLOCK_MONOTONIC
  __u32 image;    // one program in one process; never reused
  __u32 pid;      // in the tracer's PID namespace
  __u32 thread;   // unique among running threads
  __u8 type;
  __u8 flags;
  __u8 heap;  // 0, or the number of a user's pool: its blocks may share addresses with malloc's
  __u8 role;  // enum probe_role
};

struct free_event {
  struct event_header header;
  __u64 address;
};

// Sent only as far as frames[depth].
struct call_event {
  struct event_header header;
  __u64 address;
  __u64 bytes;
  union {
    __u64 old_address;
    __u64 stack_pointer;  // at a fault
  };
  union {
    __u64 old_bytes;
    __u64 weighted_bytes;  // of an allocation in a sampler's heap
  };
  __u64 began_ns;      // of a mapping call
  __u32 sample_bytes;  // the mean interval by which this allocation was chosen, or 0
  __u32 error_number;
  __u16 depth;
  __u16 allocator_frames;
  __u16 end;             // enum unwind_end
  __u16 runtime_frames;  // so many came before it
  __u64 frames[UNWIND_MAX_FRAMES];
};

// Sent only as far as frames[count].
struct runtime_frames_event {
  struct event_header header;
  __u64 count;
  struct runtime_frame frames[MAX_RUNTIME_FRAMES];
};

enum { DESCRIPTION_PIECE_BYTES = 160 };

// See struct python_code.
struct description_event {
  struct event_header header;
  __u64 bytes;
  char text[DESCRIPTION_PIECE_BYTES];
};

struct rss_event {
  struct event_header header;
  __u64 anonymous_pages, file_pages, swap_pages;
  __u64 huge_start;  // of a huge page that a fault has just brought in, or 0
  __u64 huge_bytes;
};

struct memory_limits_event {
  struct event_header header;
  __u64 pages, data_pages, mappings;
  __u64 address_space_limit, data_limit, highest_address;
};

struct deferred_event {
  struct event_header header;
  struct unwind_walk walk;
  struct file_key missing_table;  // of the file that the walk stopped in; zero if that is unknown
};

enum { STACK_CHUNK_BYTES = 1024 };

struct chunk_event {
  struct event_header header;
  __u64 address;
  __u8 bytes[STACK_CHUNK_BYTES];
};

enum { CODE_SAMPLE_BYTES = 1024 };

struct code_sample_event {
  struct event_header header;
  struct code_memory memory;
  __u64 is_running;  // otherwise it has only been made executable, and may yet be written
  __u64 address;
  __u8 bytes[CODE_SAMPLE_BYTES];
};

enum { EXEC_EXTENTS = 5 };

struct extent {
  __u64 start, end;
};

struct process_event {
  struct event_header header;
  __u32 origin_image;  // started: the image that forked it, or that it replaces
  __u32 parent_pid;
  __u32 namespace_pid;
  __u32 wait_status;  // ended
  struct process_counters counters;
  char name[16];
  struct extent mapped_by_exec[EXEC_EXTENTS];  // they may be empty, or overlap
};
