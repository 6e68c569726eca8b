// What the BPF programs share with the daemon, and the parsers of the kernel's formats.
#include <gtest/gtest.h>
#include <linux/perf_event.h>
#include <sys/ucontext.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <random>

#include "bpf/sampling.h"
#include "bpf/unwind_step.h"
#include "daemon/kernel/process_groups.h"
#include "daemon/kernel/process_memory.h"

struct unwind_memory {
  std::map<uint64_t, uint64_t> words;
};

static int unwind_read(unwind_memory* memory, __u64 address, __u32, __u64* word) {
  const auto found = memory->words.find(address);
  if (found == memory->words.end()) return 0;
  *word = found->second;
  return 1;
}

namespace alloctrace::kernel {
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

TEST_F(UnwindStep, WithFourByteWords) {
  walk.word_bytes = 4;
  memory.words = {{1000, 77}, {1012, 0x500}};
  ASSERT_EQ(step(i386_vdso_syscall_rule()), UNWIND_GOING);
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

// Laid out as perf_event_open(2) describes it.
template <class... Fields>
std::vector<std::byte> perf_record(uint32_t type, uint16_t misc, const Fields&... fields) {
  std::vector<std::byte> bytes;
  const auto append = [&](const auto& field) {
    for (const std::byte byte : std::as_bytes(std::span(&field, 1))) bytes.push_back(byte);
  };
  append(perf_event_header{type, misc, static_cast<uint16_t>((24 + ... + sizeof fields))});
  (append(fields), ...);
  append(std::array<uint32_t, 2>{998, 999});
  append(uint64_t{123'456});
  return bytes;
}

TEST(SideBandRecord, AMappingAndEveryTruncationOfIt) {
  const auto bytes = perf_record(PERF_RECORD_MMAP2, 0, 10U, 11U, 0x7000UL, 0x2000UL, 0x1000UL, 8U,
                                 1U, 4242UL, 0UL, 5U, 2U, "/lib/a b.so\0\0\0\0");
  const auto record = parse_side_band_record(bytes);
  ASSERT_TRUE(record);
  EXPECT_EQ(std::tuple(record->time_ns, record->pid, record->thread),
            std::tuple(123'456UL, 10U, 11U));
  const auto& code = std::get<MappedCode>(record->what);
  EXPECT_EQ(std::tuple(code.start.value, code.end.value, code.offset.value, code.inode),
            std::tuple(0x7000UL, 0x9000UL, 0x1000UL, 4242UL));
  EXPECT_EQ(code.path, "/lib/a b.so");
  for (size_t size = 0; size < bytes.size() - 16; ++size) {
    EXPECT_FALSE(parse_side_band_record(std::span(bytes).first(size))) << size;
  }
}

TEST(SideBandRecord, TheOtherKinds) {
  const auto parse = [](const std::vector<std::byte>& bytes) {
    return parse_side_band_record(bytes).value_or(SideBandRecord());
  };
  for (const bool by_exec : {false, true}) {
    const auto renamed = std::get<Renamed>(
        parse(perf_record(PERF_RECORD_COMM, by_exec ? PERF_RECORD_MISC_COMM_EXEC : 0, 10U, 11U,
                          "sqlite3"))
            .what);
    EXPECT_EQ(renamed.name, "sqlite3");
    EXPECT_EQ(renamed.by_exec, by_exec);
  }
  const SideBandRecord forked = parse(perf_record(PERF_RECORD_FORK, 0, 20U, 10U, 21U, 11U, 5UL));
  EXPECT_EQ(std::tuple(forked.pid, forked.thread, std::get<Forked>(forked.what).parent_pid),
            std::tuple(20U, 21U, 10U));
  const SideBandRecord exited = parse(perf_record(PERF_RECORD_EXIT, 0, 20U, 10U, 21U, 11U, 5UL));
  EXPECT_TRUE(std::holds_alternative<Exited>(exited.what));
  EXPECT_EQ(std::get<RecordsLost>(parse(perf_record(PERF_RECORD_LOST, 0, 1UL, 37UL)).what).count,
            37U);
  EXPECT_FALSE(parse_side_band_record(perf_record(PERF_RECORD_THROTTLE, 0, 1UL, 2UL, 3UL)));
}

using Bounds = std::vector<std::pair<uint64_t, uint64_t>>;

Bounds bounds_of(const auto& ranges) {
  Bounds bounds;
  for (const auto& range : ranges) bounds.emplace_back(range.start.value, range.end.value);
  return bounds;
}

TEST(Maps, AreSortedIntoCodeAllAndPrivateWritable) {
  const ProcessMaps maps = parse_maps(
      "1000-2000 r--p 00000000 fe:01 42        /opt/my app (deleted)\n"
      "2000-4000 r-xp 00001000 fe:01 42        /opt/my app (deleted)\n"
      "4000-5000 rw-p 00003000 fe:01 42        /opt/my app (deleted)\n"
      "5000-6000 rw-p 00000000 00:00 0         [heap]\n"
      "not a mapping\n"
      "8000-9000 rw-s 00000000 00:01 7         /dev/zero (deleted)\n"
      "a000-b000 rwxp 00000000 00:00 0 \n"
      "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]");
  EXPECT_EQ(bounds_of(maps.all), (Bounds{{0x1000, 0x6000}, {0x8000, 0x9000}, {0xa000, 0xb000}}));
  EXPECT_EQ(bounds_of(maps.private_writable), (Bounds{{0x4000, 0x6000}, {0xa000, 0xb000}}));
  ASSERT_EQ(bounds_of(maps.code),
            (Bounds{{0x2000, 0x4000}, {0xa000, 0xb000}, {0xffffffffff600000, 0xffffffffff601000}}));
  EXPECT_EQ(maps.code[0].path, "/opt/my app (deleted)");
  EXPECT_EQ(maps.code[0].offset.value, 0x1000U);
  EXPECT_EQ(maps.code[0].inode, 42U);
  EXPECT_EQ(maps.code[1].path, "");
}

TEST(Maps, CountARangeOnceThatAReadInPiecesRepeats) {
  const ProcessMaps maps = parse_maps(
      "1000-3000 rw-p 00000000 00:00 0\n"
      "1000-5000 rw-p 00000000 00:00 0\n"
      "4000-5000 rw-p 00000000 00:00 0\n");
  EXPECT_EQ(bounds_of(maps.all), (Bounds{{0x1000, 0x5000}}));
  EXPECT_EQ(bounds_of(maps.private_writable), (Bounds{{0x1000, 0x5000}}));
}

TEST(Placement, NamesTheUnitAndTheContainer) {
  const std::string id = "0123456789ab" + std::string(52, 'f');
  const std::vector<std::array<std::string, 3>> cases{
      {"", "", ""},
      {"0::/\n", "", ""},
      {"0::/system.slice/redis.service\n", "redis.service", ""},
      {"0::/user.slice/user@1000.service/app.slice/term.scope\n", "term.scope", ""},
      {"0::/system.slice/docker-" + id + ".scope\n", "docker-" + id + ".scope", "0123456789ab"},
      {"0::/kubepods/burstable/pod1/" + id + "\n", "", "0123456789ab"},
      {"0::/machine.slice/libpod-conmon-" + id + ".scope\n", "libpod-conmon-" + id + ".scope", ""},
      {"0::/lxc.payload.web/system.slice/nginx.service\n", "nginx.service", "web"},
      {"4:memory:/other\n1:name=systemd:/system.slice/old.service\n0::/\n", "old.service", ""}};
  for (const auto& [text, unit, container] : cases) {
    const Placement placement = parse_placement(text);
    EXPECT_EQ(placement.unit, unit) << text;
    EXPECT_EQ(placement.container, container) << text;
  }
  EXPECT_EQ(parse_placement("0::/a:b/c\n").cgroup, "/a:b/c");
}

}  // namespace
}  // namespace alloctrace::kernel
