#include "inprocess/sampling.h"

#include <sys/auxv.h>

#include "inprocess/settings.h"
#include "inprocess/usdt.h"

_Thread_local struct countdown countdown;

static _Thread_local struct {
  uint64_t random;
  uint32_t interval;        // that the countdown was drawn with; 0 before the first draw
  uintptr_t latest_sample;  // disguised
  size_t progress_at_sample;
} thread;

static uint64_t mixed(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static _Atomic uint64_t process_seed;  // differs between a process and each of its forks
static _Atomic uint64_t seeds_taken;   // by threads and children

// Uses neither getrandom nor a clock: a seccomp filter might forbid their system calls, and a
// library that fakes the time allocates.
static void seed_thread(void) {
  const unsigned char* from_kernel = (const unsigned char*)getauxval(AT_RANDOM);
  uint64_t seed = mixed(process_seed + ++seeds_taken);
  for (int i = 0; i < 16; ++i) seed = mixed(seed + from_kernel[i]);
  thread.random = seed;
}

// In (0, 1).
static double uniform(void) {
  thread.random += 0x9e3779b97f4a7c15;
  return ((double)(mixed(thread.random) >> 12) + 0.5) * 0x1p-52;
}

// The next two stand in for libm, which the program may not have loaded.
static double minus_log(double fraction) {
  int doublings = 0;
  for (; fraction < 0.7; fraction *= 2) ++doublings;
  const double ratio = (fraction - 1) / (fraction + 1);
  double series = 0;
  for (int power = 15; power > 0; power -= 2) series = series * ratio * ratio + 1.0 / power;
  return doublings * 0.6931471805599453 - 2 * ratio * series;
}

// 1 - exp(-intervals)
static double chance_of_sampling(double intervals) {
  if (intervals > 40) return 1;
  int halvings = 0;
  for (; intervals > 0x1p-10; intervals /= 2) ++halvings;
  double chance = intervals * (1 - intervals / 2 * (1 - intervals / 3));
  for (; halvings > 0; --halvings) chance *= 2 - chance;
  return chance;
}

static void draw_gap(void) {
  if (!thread.interval) seed_thread();
  thread.interval = sample_interval();
  countdown.bytes = (size_t)(minus_log(uniform()) * thread.interval) + 1;
  countdown.draws += (size_t)1 << 40;
}

__attribute__((noinline)) static void fire_alloc_probe(void* block, size_t bytes,
                                                       uint64_t weighted_bytes, uint64_t interval) {
  FIRE_ALLOC_PROBE(block, bytes, weighted_bytes, interval);
}

// The weight is rounded at random, and so without bias.
static void begin_sample(void* block, size_t bytes) {
  add_sampled_block(block, bytes);
  if (!thread.interval) draw_gap();
  const double chance = chance_of_sampling((double)bytes / (double)thread.interval);
  const uint64_t weighted = chance == 1 ? bytes : (uint64_t)((double)bytes / chance + uniform());
  fire_alloc_probe(block, bytes, weighted, thread.interval);
}

void restore_sample(void* block, size_t bytes) {
  if (bytes == UNKNOWN_BYTES) {
    fire_alloc_probe(block, 1, 0, 0);  // the tracer counts a weight below the size as a lost event
  } else if (bytes != 0) {
    begin_sample(block, bytes);
  }
}

void sample_block(void* block, size_t bytes) {
  if (!thread.interval) {
    draw_gap();
    if (passes_unsampled(bytes)) return;
  }
  if (block) begin_sample(block, bytes);
  draw_gap();
  thread.latest_sample = disguised(block);
  thread.progress_at_sample = progress();
}

__attribute__((noinline)) size_t end_sample(void* block) {
  const size_t bytes = take_sampled_block(block);
  if (!bytes) return 0;
  const uint64_t temporary =
      disguised(block) == thread.latest_sample && progress() == thread.progress_at_sample;
  FIRE_FREE_PROBE(block, temporary);
  return bytes;
}

void count_fork(void) { ++seeds_taken; }

void restart_sampling(void) {
  process_seed = mixed(process_seed + seeds_taken + (uintptr_t)&thread);
  thread.interval = 0;
  countdown.bytes = 0;
}
