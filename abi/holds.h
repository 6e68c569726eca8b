// A hold keeps one thread from returning to its program until the tracer has changed its probes.
//
// A probe is a breakpoint that the kernel writes into every private mapping of the probed file, so
// some system calls would let a program or its debugger read it. BPF sees such a call end, sends a
// hold_request and spins. The tracer answers within microseconds: it pauses the thread with ptrace,
// which lets the thread sleep, and then takes the probes out. `run` holds a thread that maps new
// code in the same way, to put probes in.
#pragma once

#include "abi/control.h"

enum hold_reason {
  HOLD_NEW_CODE,      // a process of `run` has mapped a file that is not in prepared_files
  HOLD_EXEC,          // the same by exec; or an exec has kept events that served the old program
  HOLD_DATA_MAPPING,  // it has mapped a probed file privately, and not to execute it
  HOLD_CODE_CHANGE,   // it has made probed code writable, or has put a copy in its place
  HOLD_DEBUGGER,      // `thread` is its debugger
  HOLD_INJECTOR,      // `thread` is about to put jumps into its allocator (see abi/injected.h)
};

// Why a process may have breakpoints: the bits of its entry in probed_processes.
enum probe_mark {
  MARK_OWN = 1,        // it has events that its children do not inherit
  MARK_INHERITED = 2,  // it has events that they do
  MARK_COPIED = 4,     // it has none, but fork copied its parent's breakpoints
  MARK_COMMON = 8,     // it still has all the probes with which its `run` began
};

// The values of prepared_files: for whom a file's code is ready to run.
enum { PREPARED_FOR_ALL, PREPARED_IF_COMMON };

// The values of probed_files: the offsets of a file's first and last breakpoints.
struct probed_span {
  __u64 first, last;
};

// Overlays and btrfs give a file several devices, and add bits to its inode number. What is left
// still tells program files apart. A probed file's key has no time stamp, which `touch` can change.
SHARED_INLINE struct file_key portable_file_key(__u64 inode, __u64 bytes, __u64 modified_ns) {
  const struct file_key key = {(__u32)inode, bytes, modified_ns, 0};
  return key;
}

// Debuggers are known by exclusion: strace and alloctrace use ptrace, but set no breakpoints.
// `name` has 16 bytes.
SHARED_INLINE int is_harmless_ptracer(const char* name) {
  __u64 start = 0;
  __builtin_memcpy(&start, name, sizeof start);
  return start == 0x656361727473 || start == 0x617274636f6c6c61;  // "strace", "alloctra"
}

SHARED_INLINE int is_arriving_injector(const char* name) {
  __u64 start = 0;
  __builtin_memcpy(&start, name, sizeof start);
  return start == 0x736e692d6b6f6f68;  // "hook-ins"
}

enum {
  HOLD_RING_BYTES = 64 << 10,
  HOLD_TICKETS = 256,
  HOLD_SERVER_CPUS = 4,
  HOLD_YIELD_NS = 50000000,  // how long the tracer may keep a thread that gave way off the CPUs
};

// For hold_request.offset: `start` is where the program's first executable segment begins.
#define HOLD_PROGRAM_TEXT (~0ULL)

struct hold_request {
  __u32 ticket;
  __u16 reason;
  __u16 gave_way;  // it is not spinning, and waits only for as long as the tracer has the CPU
  __u32 pid;
  __u32 thread;
  __u64 deadline_ns;  // until then the thread is sure to be waiting
  __u64 ip;           // where it will go on
  struct file_key file;
  __u64 start, end;  // the addresses that the call concerned
  __u64 offset;      // of `start`, in the file
};
