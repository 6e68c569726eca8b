// What the daemon tells the BPF programs: whom to trace, what each probe means, and where the
// unwind tables are.
#pragma once

#include "abi/arch.h"
#include "abi/types.h"
#include "abi/unwind_rule.h"
#include "abi/usdt_argument.h"

enum probe_role {
  ROLE_ALLOCATE,
  ROLE_REALLOCATE,
  ROLE_FREE,
  ROLE_FREE_HEAP,  // it releases every block of the mimalloc heap in pointer_argument
  // The C++ library's aligned operator new, which rounds its size up before it calls malloc's kin.
  ROLE_ALIGNED_NEW,
  ROLE_RETURN,  // a `ret`, or a tail call that returns pointer_argument, in place of a return probe
  ROLE_MMAP,
  ROLE_MUNMAP,
  ROLE_MREMAP,
  ROLE_BRK,
  ROLE_MADVISE,
  ROLE_SHMAT,
  ROLE_SHMDT,
  ROLE_MPROTECT,       // only as a system call that was refused memory
  ROLE_SAMPLED_ALLOC,  // these two are a sampler's USDT probes, and have a sampler_site as well
  ROLE_SAMPLED_FREE,
};

// Whether a call's entry tells all that is needed.
SHARED_INLINE int ends_at_entry(__u8 role) { return role >= ROLE_FREE && role < ROLE_RETURN; }

enum probe_result {
  RESULT_POINTER,  // the block, or null
  RESULT_STORED,   // an error number; the block is stored through pointer_argument
  RESULT_RESIZED,  // less than the size that was asked for, unless the block now has that in place
  RESULT_STRING,   // the block, whose size is that of the string in it
  RESULT_POINTER_OR_FREED,  // the block, or null; the old one is released either way
};

// How a call's end is seen.
enum probe_ending {
  ENDS_AT_RET,  // by a probe with ROLE_RETURN
  ENDS_IN_RETURN_PROBE,
};

// Arguments are numbered from 1; 0 means that there is none.
struct probe_site {
  __u8 role;
  __u8 size_argument;
  __u8 count_argument;
  __u8 pointer_argument;
  __u8 result;
  __u8 heap;
  // Calls made inside it count as well, as under operator new, which runs the program's handler
  // and allocates its exception.
  __u8 transparent;
  __u8 ending;
};

// A sampler's blocks are kept apart from those that allocator probes see, as a pool's are.
enum { HEAP_OF_FOREIGN_SAMPLER = 254, HEAP_OF_OWN_SAMPLER = 255 };

// alloc: the block, its size, its weighted bytes and, from our own sampler, the interval.
// free: the block and, from our own sampler, whether it was temporary. The rest are zeros.
struct sampler_site {
  struct usdt_argument arguments[4];
};

// One trace event holds many probes. A hit tells which by the event's cookie and the low bits of
// its address, which are the same in the file and in every process.
SHARED_INLINE __u64 probe_key(__u64 cookie, __u64 address) {
  return cookie << PAGE_BITS | (address & (PAGE_BYTES - 1));
}

enum { ALARM_RING_BYTES = 64 << 10 };

struct process_counters {
  __u64 lost_events;
  __u64 abandoned_calls;
};

struct process_settings {
  __u32 sample_bytes;
  __u32 hit_allowance;  // probe hits in a second before the alarm is raised; 0 for any number
  __u8 follow_children;
  __u8 ignored;         // only its forks, execs and exit are reported
  __u8 holds_new_code;  // see abi/holds.h
  __u8 unused;
};

struct traced_process {
  __u32 image;
  __u32 pid;  // of the process whose memory it uses: its parent's, between vfork and exec
  struct process_settings settings;
  __u32 alarmed;
  struct process_counters counters;

  __u64 changes;  // of its settings, and so perhaps of its probes
  __u64 hits;
  __u64 hits_before_window, window_start_ns;

  __u64 reported_pages;               // its RSS
  __u64 anonymous_pages, last_fault;  // as the latest fault found them
};

// Changes how `pid` is traced. `image` is the answer.
struct watch_request {
  __u32 pid;
  __u32 may_start;  // otherwise a process that is not traced, or no longer, stays so
  struct process_settings settings;
  __u32 image;
};

// A version of a file, as the kernel knows it. On overlayfs and btrfs `stat` gives another device.
struct file_key {
  __u64 inode;
  __u64 bytes;
  __u64 modified_ns;
  __u64 device;
};

// An executable mapping that may hold a copy of a file's text.
struct code_memory {
  __u64 image;
  __u64 start, end;
};

struct text_copy {
  struct file_key file;  // zero if the memory is no copy
  __u64 file_offset;     // of the memory's start
};

struct unwind_table {
  __u32 id;  // never reused
  __u32 rows;
};

enum { UNWIND_CHUNK_ROWS = 320 };  // with the map's overhead, just under a page

struct unwind_chunk_key {
  __u32 table;
  __u32 index;
};

struct unwind_chunk {
  struct unwind_row rows[UNWIND_CHUNK_ROWS];
};
