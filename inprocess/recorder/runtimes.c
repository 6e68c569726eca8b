#include "inprocess/recorder/runtimes.h"

#include "abi/runtimes/cpython.h"
#include "abi/runtimes/hotspot.h"
#include "abi/runtimes/v8.h"
#include "inprocess/recorder/stack_bounds.h"

enum { READABLE_PAGES = 1 << 10, REMEMBERED_BITS = 15 };

// The numbers of pages that were found readable in one tick of the tracer's.
static __u64 readable_pages[READABLE_PAGES];
static __u64 tick_of_pages;  // plus 1

// An entry's head is its key mixed with its tail, so that halves of two never make a third.
#if INJECTED
static struct word_pair remembered[1 << REMEMBERED_BITS];
#else
static struct word_pair* remembered;

bool create_runtime_cache(void) {
  remembered = map_private(sizeof *remembered << REMEMBERED_BITS);
  return remembered != NULL;
}
#endif

// Before each walk.
static void forget_old_pages(void) {
  const __u64 tick = LOAD(session.control->now_ns) + 1;
  if (LOAD(tick_of_pages) == tick) return;
  for (size_t i = 0; i < READABLE_PAGES; ++i) ((volatile __u64*)readable_pages)[i] = ~0ULL;
  STORE(tick_of_pages, tick);
}

// A thread's own frames keep what they refer to alive. This is for one that is half made, as a
// signal handler may find it, and for a frame pointer that is none.
__attribute__((noinline)) static bool may_read_page_of(__u64 address) {
  const __u64 page = address / PAGE_BYTES;
  __u64* slot = &readable_pages[page % READABLE_PAGES];
  if (LOAD(*slot) == page) return true;
  if (page == 0 || LOAD(session.is_confined) || !is_readable_page(page * PAGE_BYTES)) return false;
  STORE(*slot, page);
  return true;
}

// A word that crosses into another page is not in its slot.
SHARED_INLINE __u64 runtime_word(__u64 address) {
  typedef __u64 unaligned_word __attribute__((aligned(1), may_alias));
  if (UNLIKELY(readable_pages[address / PAGE_BYTES % READABLE_PAGES] !=
               (address + 7) / PAGE_BYTES) &&
      (!may_read_page_of(address) || !may_read_page_of(address + 7))) {
    return 0;
  }
  return *(const volatile unaligned_word*)address;
}

static __u64 key_of(__u64 hash) {
  const __u64 era = session.ring_number ^ LOAD(session.region->runtimes.epoch) << 32;
  return mix_into(mix_into(hash, era), LOAD(session.unloads));
}

void keep_in_mind(__u64 hash, __u64 value) {
  const __u64 key = key_of(hash);
  struct word_pair* entry = &remembered[key >> (64 - REMEMBERED_BITS)];
  STORE(entry->tail, value);
  STORE(entry->head, mix_into(key, value));
}

__u64 recall(__u64 hash) {
  const __u64 key = key_of(hash);
  const struct word_pair* entry = &remembered[key >> (64 - REMEMBERED_BITS)];
  const __u64 value = LOAD(entry->tail);
  return LOAD(entry->head) == mix_into(key, value) ? value : NO_STACK;
}

bool write_generated_frame(struct stack_writer* writer, const struct unwind_walk* walk, __u64 pc,
                           struct unwind_rule* rule) {
  const struct runtime_layouts* layouts = &session.region->runtimes;
  struct runtime_frame frame;
  if (is_in_range(layouts->hotspot.code, pc)) {
    forget_old_pages();
    *rule = hotspot_frame(&layouts->hotspot, walk, pc, &frame);
  } else if (may_be_v8_code(&layouts->v8, *rule)) {
    forget_old_pages();
    *rule = v8_frame(&layouts->v8, walk, *rule, &frame);
  } else {
    return false;
  }
  if (!frame.kind) return true;
  write_runtime_frame(writer, &frame);
  if (writer->stack == NO_STACK || frame.kind == RUNTIME_STUB) return true;
  const __u64 hash = mix_frame_into(pc, &frame);
  writer->has_new_frame |= recall(hash) == NO_STACK;
  keep_in_mind(hash, 0);
  return true;
}

// False if they cannot all be read.
static bool describe_bytes(struct stack_writer* writer, unsigned flags, __u64 start, __u64 bytes) {
  enum { ROOM = 2 * RECORD_VALUE_BYTES };
  for (__u64 at = start; at != start + bytes; flags = 0) {
    const __u64 length = start + bytes - at < ROOM ? start + bytes - at : ROOM;
    if (!may_read_page_of(at) || !may_read_page_of(at + length - 1)) return false;
    __u64 halves[2] = {0, 0};
    for (__u64 i = 0; i < length; ++i, ++at)
      halves[i / RECORD_VALUE_BYTES] |= (__u64) * (const __u8*)at << i % RECORD_VALUE_BYTES * 8;
    write_record(writer, record_head(RECORD_DESCRIPTION, flags, length, halves[0]), halves[1]);
  }
  return true;
}

__attribute__((noinline)) static void describe_code(struct stack_writer* writer,
                                                    const struct python_walk* walk) {
  if (recall(walk->code.identity) != NO_STACK) return;
  bool is_whole = describe_bytes(writer, RECORD_FIRST, (uintptr_t)&walk->code, sizeof walk->code);
  for (int part = 0; part < PYTHON_PARTS && is_whole; ++part)
    is_whole = describe_bytes(writer, 0, walk->starts[part], walk->code.bytes[part]);
  write_record(writer, record_head(RECORD_DESCRIPTION, RECORD_LAST, 0, 0), 0);
  if (is_whole && writer->result == SENT) keep_in_mind(walk->code.identity, 0);
}

// At the end, the main thread frees the states of the others, which may still run without the GIL.
// Whoever calls pymalloc has the GIL.
void write_python_frames(struct stack_writer* writer, unsigned hook) {
  const struct python_layout* layout = &session.region->runtimes.python;
  __u64 (*get_thread_state)(void) = (void*)LOAD(layout->get_thread_state);
#if INJECTED
  layout = &injected_state.python;
  if ((uintptr_t)get_thread_state != layout->get_thread_state) return;
#endif
  int (*is_finalizing)(void) = (void*)LOAD(layout->is_finalizing);
  if (!knows_runtimes() || !get_thread_state || !is_finalizing) return;
  if (hook < FIRST_PYMALLOC_HOOK && is_finalizing()) return;
  forget_old_pages();
  const __u64 thread = get_thread_state();
  struct python_walk walk;
  walk.next = thread ? innermost_python_frame(layout, thread) : 0;
  for (int steps = 0;
       walk.next && writer->runtime_frames < MAX_RUNTIME_FRAMES && steps < 2 * MAX_RUNTIME_FRAMES;
       ++steps) {
    struct runtime_frame frame;
    python_step(layout, &walk, &frame);
    if (frame.kind) write_runtime_frame(writer, &frame);
    if (writer->stack != NO_STACK && frame.object) describe_code(writer, &walk);
  }
}
