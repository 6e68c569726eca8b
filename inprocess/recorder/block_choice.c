#include "inprocess/recorder/block_choice.h"

#include "abi/sampling.h"

static __u64 draw_gap(struct thread_state* thread, unsigned whom) {
  const __u32 interval = whom == FOR_RECORDER ? LOAD(session.sample_bytes) : sampler_interval();
  if (!interval) return ~0ULL;
  // An injected recorder is not told of a fork, after which a child would choose as its parent.
  if (INJECTED) thread->random ^= ticks_if_allowed();
  thread->random = thread->random * 6364136223846793005 + 1442695040888963407;
  return draw_sample_gap((thread->random ^ thread->random >> 29) * 0xbf58476d1ce4e5b9 >> 32,
                         interval);
}

static void restart_countdown(struct thread_state* thread) {
  const __u64 of_recorder = draw_gap(thread, FOR_RECORDER);
  const __u64 of_sampler = draw_gap(thread, FOR_SAMPLER);
  thread->due_for = of_recorder <= of_sampler ? FOR_RECORDER : FOR_SAMPLER;
  thread->bytes_to_sample = of_recorder <= of_sampler ? of_recorder : of_sampler;
}

// The process has no memory, so the one whose gap was longer can draw anew for the rest of the
// block.
unsigned choose_slowly(struct thread_state* thread, __u64 bytes) {
  if (thread->drawn_for != thread->owner + session.number) {
    thread->drawn_for = thread->owner + session.number;
    thread->random ^= ((uintptr_t)thread + session.number) * 0x9e3779b97f4a7c15;
    if (!INJECTED) thread->random ^= LOAD(session.control->now_ns);
    restart_countdown(thread);
    if (bytes < thread->bytes_to_sample) {
      thread->bytes_to_sample -= bytes;
      return 0;
    }
  }
  const unsigned due = thread->due_for;
  const bool is_for_both = draw_gap(thread, due ^ FOR_BOTH) <= bytes - thread->bytes_to_sample;
  restart_countdown(thread);
  return is_for_both ? FOR_BOTH : due;
}
