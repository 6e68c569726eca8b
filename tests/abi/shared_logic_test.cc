// What the BPF programs share with the daemon.
#include <gtest/gtest.h>
#include <sys/ucontext.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <random>

#include "abi/sampling.h"
#include "abi/unwind_step.h"

struct unwind_memory {
  std::map<uint64_t, uint64_t> words;
};

static int unwind_read(unwind_memory* memory, __u64 address, __u32, __u64* word) {
  const auto found = memory->words.find(address);
  if (found == memory->words.end()) return 0;
  *word = found->second;
  return 1;
}

namespace alloctrace {
namespace {

using Registers = std::array<uint64_t, 4>;  // ip, sp, fp, bx

class UnwindStep : public testing::Test {
 protected:
  unwind_end step(unwind_rule rule) { return unwind_step(&walk, rule, &memory); }
  Registers registers() const { return {walk.ip, walk.sp, walk.fp, walk.bx}; }

  unwind_walk walk{
      .ip = 0x400, .sp = 1000, .fp = 2000, .bx = 3000, .initial_sp = 90'000, .word_bytes = 8};
  unwind_memory memory;
};

TEST_F(UnwindStep, FromTheStackPointerRestoresSavedRegisters) {
  memory.words = {{1024, 0x500}, {1016, 77}, {1008, 88}};
  ASSERT_EQ(step({32, UNWIND_SP, -2, -3}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 1032, 77, 88}));
  EXPECT_EQ(unwind_pc(&walk), 0x4ffU);
}

TEST_F(UnwindStep, FromTheFramePointerAndFromBx) {
  memory.words = {{2008, 0x500}, {2000, 77}, {3024, 0x600}};
  ASSERT_EQ(step({16, UNWIND_FP, -2}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 2016, 77, 3000}));
  ASSERT_EQ(step({32, UNWIND_BX, UNWIND_SLOT_UNCHANGED, UNWIND_SLOT_LOST}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x600, 3032, 77, 0}));
}

TEST_F(UnwindStep, OutOfARealignedFrame) {
  memory.words = {{1992, 2064}, {2000, 77}, {1984, 88}, {2056, 0x500}};
  ASSERT_EQ(step({-8, UNWIND_REALIGNED, 0, -2}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 2064, 77, 88}));
}

TEST_F(UnwindStep, OutOfAPltEntryBeforeAndAfterItsPush) {
  memory.words = {{1000, 0x500}, {1008, 0x600}};
  for (const auto& [ip, caller] : std::map<uint64_t, uint64_t>{{0x406, 0x500}, {0x40b, 0x600}}) {
    walk.ip = ip;
    walk.sp = 1000;
    ASSERT_EQ(step({0, UNWIND_PLT}), UNWIND_GOING);
    EXPECT_EQ(walk.ip, caller);
  }
}

TEST_F(UnwindStep, OutOfASignalHandlerByLibcsOwnLayout) {
  const auto slot = [](size_t index) {
    return 1000 + offsetof(ucontext_t, uc_mcontext) + 8 * index;
  };
  memory.words = {
      {slot(REG_RIP), 0x500}, {slot(REG_RSP), 800}, {slot(REG_RBP), 77}, {slot(REG_RBX), 88}};
  ASSERT_EQ(step({0, UNWIND_SIGNAL}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 800, 77, 88}));
  EXPECT_EQ(unwind_pc(&walk), 0x500U);
}

TEST_F(UnwindStep, WithoutRulesFollowsFramePointersToTheirEnd) {
  memory.words = {{2000, 0}, {2008, 0x500}};
  ASSERT_EQ(step({}), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 2016, 0, 0}));
  EXPECT_EQ(step({}), UNWIND_END_ROOT);
}

TEST_F(UnwindStep, ThatMayHaveSkippedAFrameNeverCompletes) {
  memory.words = {{2000, 0}, {2008, 0x500}};
  ASSERT_EQ(step({.kind = UNWIND_NONE, .inferred = 1}), UNWIND_GOING);
  EXPECT_EQ(step({}), UNWIND_END_NO_RULE);
  EXPECT_EQ(step({0, UNWIND_ROOT}), UNWIND_END_NO_RULE);
}

TEST_F(UnwindStep, WithFourByteWords) {
  walk.word_bytes = 4;
  memory.words = {{1000, 77}, {1012, 0x500}};
  ASSERT_EQ(step(compat_vdso_syscall_rule()), UNWIND_GOING);
  EXPECT_EQ(registers(), (Registers{0x500, 1016, 77, 3000}));
}

TEST_F(UnwindStep, SaysWhyItStops) {
  EXPECT_EQ(step({0, UNWIND_ROOT}), UNWIND_END_ROOT);
  EXPECT_EQ(step({0, UNWIND_UNSUPPORTED}), UNWIND_END_NO_RULE);
  EXPECT_EQ(step({8, UNWIND_SP}), UNWIND_END_UNREADABLE);
  EXPECT_EQ(step({}), UNWIND_END_NO_RULE);
  memory.words = {{992, 0x500}};
  EXPECT_EQ(step({0, UNWIND_SP}), UNWIND_END_UNREADABLE) << "a step must go up the stack";
  walk.fp = 0;
  EXPECT_EQ(step({}), UNWIND_END_NO_RULE) << "a stray zero is no root";
}

TEST_F(UnwindStep, SeesThroughAHijackedReturnAddress) {
  walk.trampoline = 0x7000;
  walk.hijacks[0] = {1008, 0x600};
  walk.hijacks[1] = {1000, 0x500};
  memory.words = {{1000, 0x7000}, {1008, 0x7000}};
  for (const uint64_t caller : {0x500, 0x600}) {
    ASSERT_EQ(step({8, UNWIND_SP}), UNWIND_GOING);
    EXPECT_EQ(walk.ip, caller);
  }
}

TEST_F(UnwindStep, StopsAtTheDepthLimitAndMarksTheAllocatorsFrames) {
  for (uint64_t i = 0; i < UNWIND_MAX_FRAMES + 10; ++i) memory.words[1000 + 8 * i] = 0x401 + i;
  walk.allocator_slot = 1016;
  std::array<__u64, UNWIND_MAX_FRAMES + 1> frames{};
  while (walk.end == UNWIND_GOING) unwind_frame(&walk, {8, UNWIND_SP}, &memory, frames.data());
  EXPECT_EQ(walk.end, UNWIND_END_DEPTH_LIMIT);
  EXPECT_EQ(walk.allocator_frames, 3);
  ASSERT_EQ(walk.depth, UNWIND_MAX_FRAMES);
  for (uint64_t i = 0; i < UNWIND_MAX_FRAMES; ++i) EXPECT_EQ(frames.at(i), 0x3ff + i);
  EXPECT_EQ(frames.back(), 0U);
}

TEST(SampleGap, IsTheExponentialQuantileOfItsRandomNumber) {
  std::mt19937 random(1);
  for (const uint32_t mean : {1U, 4096U, 512U << 10, 1U << 30}) {
    for (int i = 0; i < 20'000; ++i) {
      const auto number = static_cast<uint32_t>(random() >> (i % 32)) | 1;
      const double exact = -std::log(number * 0x1p-32) * mean;
      ASSERT_NEAR(draw_sample_gap(number, mean), exact + 0.5, 0.5 + mean * 2e-6) << number;
    }
    EXPECT_GE(draw_sample_gap(~0U, mean), 1U);
    EXPECT_EQ(draw_sample_gap(0, mean), draw_sample_gap(1, mean));
  }
}

TEST(SampledPage, FallsEvenlyWithinItsGroup) {
  constexpr int kEach = 1000;
  std::array<int, PAGE_GROUP> counts{};
  for (uint64_t group = 0; group < uint64_t{kEach} * PAGE_GROUP; ++group) {
    const uint64_t page = sampled_page_of_group(7, group);
    ASSERT_EQ(page / PAGE_GROUP, group);
    ++counts.at(page % PAGE_GROUP);
  }
  for (const int count : counts) EXPECT_NEAR(count, kEach, 5 * std::sqrt(kEach));
}

}  // namespace
}  // namespace alloctrace
