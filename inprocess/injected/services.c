#include "inprocess/injected/services.h"

#include "inprocess/recorder/block_choice.h"
#include "inprocess/recorder/confinement.h"
#include "inprocess/usdt.h"

// bytes / (1 - exp(-bytes / interval)), which is bytes / 2 + interval * y * coth(y) where y is half
// that ratio. The code must leave the floating-point registers alone, so it takes Lambert's
// continued fraction in fixed point.
static __u64 weighted_bytes(__u64 bytes, __u64 interval) {
  enum { BITS = 20, SURE_INTERVALS = 20, LAST_TERM = 41 };
  if (bytes >= SURE_INTERVALS * interval) return bytes;
  const __u64 y = (bytes << (BITS - 1)) / interval;
  __u64 fraction = (__u64)LAST_TERM << BITS;
  for (int term = LAST_TERM - 2; term > 0; term -= 2)
    fraction = ((__u64)term << BITS) + y * y / fraction;
  const __u64 weighted = ((bytes << (BITS - 1)) + interval * fraction + (1 << (BITS - 1))) >> BITS;
  return weighted > bytes ? weighted : bytes;
}

// The tracer counts a weight below the size as a lost event, which a block of unknown size is.
void fire_alloc_probe(uintptr_t block, __u64 bytes) {
  const __u64 interval = sampler_interval();
  if (!interval) return;
  const __u64 weighted = bytes == UNKNOWN_BYTES >> 2 ? 0 : weighted_bytes(bytes, interval);
  FIRE_ALLOC_PROBE(block, bytes, weighted, interval);
}

void fire_free_probe(uintptr_t block, __u64 is_temporary) { FIRE_FREE_PROBE(block, is_temporary); }

// A longer time was mostly spent off the processor. The second reading tells what one costs.
void charge_time(__u64 since) {
  enum { MOST_TICKS = 500000 };
  const __u64 now = ticks_if_allowed();
  const __u64 reading = ticks_if_allowed() - now;
  const __u64 spent = now - since < MOST_TICKS ? now - since : MOST_TICKS;
  if (now != 0 && reading < MOST_TICKS / 1000)
    ADD(session.region->hook_ticks, (__s64)(spent - reading) * CALLS_PER_TIMING);
}

// The start of glibc's struct dl_find_object.
struct found_object {
  __u64 flags;
  uintptr_t start, end;
  uintptr_t link_map;
  uintptr_t eh_frame_hdr;
};

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __etext[] __attribute__((visibility("hidden")));
extern const char eh_frame_hdr_start[] __attribute__((visibility("hidden")));

static bool find_own_object(const struct call_frame* frame) {
  const uintptr_t pc = frame->arguments[1];
  struct found_object found = {0, (uintptr_t)__ehdr_start, (uintptr_t)__etext, 0,
                               (uintptr_t)eh_frame_hdr_start};
  for (int i = 0; i < MAX_HOOKED_FILES && injected_state.areas[i]; ++i) {
    if (pc - injected_state.areas[i] >= TRAMPOLINE_AREA_BYTES) continue;
    found.start = pc & -(uintptr_t)TRAMPOLINE_BYTES;
    found.end = found.eh_frame_hdr = found.start + TRAMPOLINE_UNWIND_OFFSET;
  }
  if (pc < found.start || pc >= found.end) return false;
  *(struct found_object*)frame->arguments[2] = found;
  return true;
}

bool on_other_call(const struct call_frame* frame, unsigned role) {
  if (role == ROLE_FIND_OBJECT) return find_own_object(frame);
  const long* given = (const long*)frame->arguments;
  const enum confinement confinement =
      role == ROLE_PRCTL ? confinement_by_prctl((int)given[1], (int)given[2], given[3])
                         : confinement_by_syscall(given[1], (int)given[2], (int)given[3], given[4]);
  if (confinement == NOT_CONFINED) return false;
  if (confinement == CONFINED_WITHOUT_TICKS) STORE(session.has_no_ticks, true);
  if (is_connected()) STORE(session.region->confined, 1);
  STORE(session.is_confined, true);
  return false;
}
