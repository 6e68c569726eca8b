// What the recorder in a process (inprocess/recorder/) and the tracer (sources/shm/) share.
//
// A process connects to the tracer's socket after each exec and each fork. It gets two sealed
// memfds, maps them and closes every descriptor. From then on the two talk only through memory:
//
//   recorder_control   one for the run: the tracer's clock, which is also its heartbeat
//   recorder_region    one for the process: its ring, and its questions to the tracer
//
// The ring. Every record fits one 16-byte slot, and one compare-and-swap puts it into the first
// empty one. So all threads share the ring without a lock, its order is causal (see abi/events.h),
// and a thread that is stopped or killed at any instruction leaves no half-written record. An empty
// slot holds the number of the lap that may fill it, so a writer that has slept cannot fill it
// late.
//
// A stack is sent once, as RECORD_FRAMES, and allocations then name it by its ID:
//
//   FRAMES id=7 FIRST  malloc, parse+0x1c        ALLOCATED 0x5000, 64 bytes, stack 7
//   FRAMES id=7 LAST   main+0x40, _start+0x20    FREED     0x5000
//
// Questions. The recorder parses no files. It asks for the unwind rule at each return address once,
// and waits. That also gives the tracer its chance to open the file while the process lives. After
// many questions about one mapping, the tracer copies that whole table into the region.
//
// The tracer may be root and the process anyone's, so the tracer trusts nothing that it reads here.
#pragma once

#include <assert.h>

#include "abi/control.h"
#include "abi/runtimes.h"

enum {
  RECORDER_PROTOCOL = 3,
  RING_SLOTS = 1 << 17,
  STACK_IDS = 1 << 15,  // an ID is used again after so many stacks
  QUESTION_SLOTS = 32,
  SHARED_TABLES = 64,
  SHARED_ROWS = 600 << 10,
  MAX_ENTRY_POINTS = 256,
  UNCONNECTED_SLOTS = 32,
  SECRET_CHARS = 16,
};

// Two words that are written as one.
struct word_pair {
  __u64 head, tail;
} __attribute__((aligned(16)));

// head: kind << 60 | flags << 56 | low byte of the thread's number << 48 | value. It is never 0.
// A thread's number is its ID, where that is known.
enum record_kind {
  //                     value                         tail
  RECORD_ALLOCATED = 1,  // block                      stack ID << 48 | record_size()
  RECORD_FREED,          // block
  RECORD_REALLOC_BEGUN,  // block                      the thread's number
  RECORD_REALLOC_ENDED,  //                            the thread's number
  RECORD_REFUSED,        // errno << 16 | stack ID     bytes
  RECORD_FRAMES,         // a frame, or 0              stack ID << 48 | the next frame, or 0
  RECORD_CLOCK,          //                            CLOCK_MONOTONIC, for the records that follow
  RECORD_SYNC,           //                            recorder_region.findings, as of an answer
  RECORD_THREAD_NAME,    // a thread's ID              the first 8 bytes of its name, or the next 8
  // These two come among a stack's RECORD_FRAMES (see abi/runtimes.h). The first follows the frame
  // that it stands for, and has its kind in place of the thread. The second has its length there.
  RECORD_RUNTIME_FRAME,  // its object                   stack ID << 48 | version << 32 | position
  RECORD_DESCRIPTION,    // 6 bytes of one               stack ID << 48 | the next 6
  // See abi/heap_errors.h. The second has the index of its word in place of the thread.
  RECORD_KEPT_STACK,  //    a stack ID                   its key
  RECORD_ERROR,       //    the error's number           a word of its struct heap_error
};

enum { RECORD_VALUE_BYTES = 6 };

enum record_flag {
  RECORD_TEMPORARY = 1,  // these three are as in enum event_flag
  RECORD_NESTED = 2,
  RECORD_RELEASES_OLD = 4,
  RECORD_CHOSEN = 8,  // sampling has chosen the block, whether or not every call is sent
  RECORD_FIRST = 1,   // of a stack's RECORD_FRAMES, a name's records or a description's
  RECORD_LAST = 2,    // a stack's has an enum unwind_end in place of the thread
};

#define RECORD_VALUE_MASK ((1ULL << 48) - 1)

SHARED_INLINE __u64 record_head(__u64 kind, __u64 flags, __u64 thread, __u64 value) {
  return kind << 60 | flags << 56 | (thread & 0xff) << 48 | value;
}

// A size below 8 GiB leaves room for the bits of the thread's ID that the head lacks.
#define RECORD_HAS_THREAD_ID (1ULL << 47)
enum { RECORD_SIZE_BITS = 33, THREAD_ID_BITS = 22 };

SHARED_INLINE __u64 record_size(__u64 bytes, __u64 thread) {
  if (bytes >> RECORD_SIZE_BITS | thread >> THREAD_ID_BITS) return bytes;
  return RECORD_HAS_THREAD_ID | thread >> 8 << RECORD_SIZE_BITS | bytes;
}

// A question is a record's head, with one of these kinds, and a tail that tells it from earlier
// ones.
enum question_kind {
  QUESTION_START = 1,  // recorder_region.start is filled in; 0 says to leave the program alone
  // The rule at the address in `value`. The tail is the number of times that code was unloaded.
  QUESTION_RULE,
  QUESTION_SCAN,         // look at the code that is mapped now
  QUESTION_LIMITS,       // an allocation was refused: look at the process's limits
  QUESTION_FILTERS,      // has it more seccomp filters than the tracer?
  QUESTION_BYPASS,       // calls are about to bypass the hooks; `value` is an enum recorder_bypass
  QUESTION_EXEC,         // the process in `value` runs another program; `flags` is its program_kind
  QUESTION_EXEC_FAILED,  // of the process in `value`
  QUESTION_NEW_CODE,     // answer once the code that is mapped has any probes that it needs
  QUESTION_EXIT,         // look at the process's code and memory for the last time
  QUESTION_NAMES,        // answer once the runtime frames that have been sent are named
};

enum question_flag {
  QUESTION_GUESSED = 1,  // the address came from a frame pointer, and may be no code at all
  QUESTION_SPAWNED = 8,  // beside a program_kind: the program has begun already
};

enum recorder_bypass { BYPASS_DLMOPEN, BYPASS_DEEPBIND };

// The answer to QUESTION_RULE is a struct unwind_rule, which may have one of these kinds as well.
enum { UNWIND_UNMAPPED = 254, UNWIND_PERHAPS_UNMAPPED = 255 };

// Most rows cover a push or a pop, where no call returns. A shared table has this in their place.
enum { UNWIND_OMITTED = 253 };

// The rows of one mapping of code, which are never changed.
struct shared_table {
  __u64 start, end;
  __u64 offset;   // of `start`, in the file
  __u64 unloads;  // the mapping was still there after so many
  __u32 first_row, rows;
};

// An answer's tail is its value and its head is this, so a torn or older one does not pass for it.
SHARED_INLINE __u64 answer_head(struct word_pair question, __u64 value) {
  const __u64 mixed = (question.tail * 0x9e3779b97f4a7c15 ^ value) * 0xbf58476d1ce4e5b9;
  return question.head ^ mixed ^ mixed >> 29;
}

struct question_slot {
  struct word_pair question;  // zeros when there is none
  struct word_pair answer;
  char program[96];  // of QUESTION_EXEC
};

struct recorder_start {
  __u64 allocator;    // an address in the library whose functions are hooked
  __u64 libc;         // the same for libc, whose allocator that one may have replaced
  __u64 loader;       // and for ld.so
  __u64 hook_return;  // is on the stack of every call that a hook makes to the allocator
  __u32 has_sanitizer;
  __u32 has_pymalloc;
  __u64 unloads;  // see QUESTION_RULE; a child goes on from its parent's count
};

struct recorder_region {
  // Written by the tracer, once.
  __u32 image;
  __u32 sample_bytes;
  __u32 awaits_new_code;  // BPF cannot hold a process that the tracer ptraces for --leaks
  __u32 leaves_pymalloc;  // a leak scan cannot tell which of Python's objects are reachable
  __u32 checks_errors;
  __u64 initial_sp;
  // Set when the process gets probes instead. Calls that begin later are not recorded.
  __u32 stop;
  __u32
      abandoned;  // the region is no longer read: the image has ended, or has overwritten its ring

  __u64 consumed __attribute__((aligned(64)));  // records, whose slots are empty again
  __u64 findings;                               // how much the tracer has read from /proc
  __u32 progress;  // a futex, which changes with each answer and when there is room in the ring

  // Written by the process.
  __u64 awaited_slot __attribute__((aligned(64)));  // a thread waits for room at this position
  __u64 lost_events;
  __s64 hook_ticks;  // an injected recorder's estimate of the time that it has taken
  __u32 asking;      // there may be a question
  __u32 sleeping;    // a thread may be waiting on `progress`
  __u32 loading;     // the loader has been at work
  __u32 confined;    // it cannot wake the tracer: see inprocess/recorder/session.h
  struct recorder_start start;

  struct question_slot questions[QUESTION_SLOTS] __attribute__((aligned(64)));
  struct word_pair ring[RING_SLOTS];

  // Written by the tracer. The first that has no rows ends the list.
  struct shared_table tables[SHARED_TABLES];
  struct unwind_row rows[SHARED_ROWS];
  struct runtime_layouts runtimes;
  __u64 runtimes_unloads;  // they hold only while this is the count; see QUESTION_RULE
};

// Every process of the run can write this, so nothing in it is an index or an address.
struct recorder_control {
  __u64 now_ns;
  __u64 stalled_at_ns;  // a process has waited in vain for now_ns to move on from this

  __u32 doorbell __attribute__((aligned(64)));  // a futex, on which the tracer waits for questions
  __u32 tracer_sleeps;
  __u32 forks_pending;  // children that have yet to connect
  __u32 lost_processes;
  __u32 stack_keys;                      // the latest that was given out
  __u32 unconnected[UNCONNECTED_SLOTS];  // the PIDs of children that cannot, until the tracer knows
};

// The process speaks first, and tells nothing until the tracer has shown that it knows the other
// secret: anyone can take the socket's name once the tracer is gone.
struct recorder_hello {
  __u32 protocol;
  __u32 forked_from;  // an image, or 0 after an exec
  char secret[SECRET_CHARS];
};

// With the control's descriptor and the region's. The tracer hangs up on a stranger.
struct recorder_welcome {
  char secret[SECRET_CHARS];
};

// The value of RECORDER_VARIABLE, which is followed by the program's own "LD_PRELOAD=..." if it has
// one, and stands in that one's place. The socket is in the abstract namespace, under the
// variable's name and then `socket`.
#define RECORDER_VARIABLE "ALLOCTRACE_RECORDER"
struct recorder_address {
  char socket[SECRET_CHARS];
  char hello_secret[SECRET_CHARS];
  char welcome_secret[SECRET_CHARS];
  char seccomp_filters[4];  // the tracer's own number of them, in decimal
};

static_assert(sizeof(struct unwind_rule) == sizeof(__u64), "a rule is one answer");
static_assert(sizeof(struct question_slot) == 128, "both sides must agree on the layout");
static_assert(__builtin_offsetof(struct recorder_region, ring) == 4352, "the same");
