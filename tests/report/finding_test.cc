// The opening view, the finding, and the frames that an abridged report keeps.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using report::View;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr uint64_t kMebibyte = 1 << 20;

std::string opening_of(const RecordingBuilder& b, const report::Options& options = {}) {
  std::vector<std::string> lines = split(b.render(options));
  lines.erase(std::find(lines.begin(), lines.end(), ""), lines.end());
  EXPECT_LE(lines.size(), 10);
  return prose(fmt::format("{}", fmt::join(lines, " ")));
}

// `toucher` touched 80 MiB first. `holder` holds `live_mib` of heap.
RecordingBuilder dump_with_heap(uint64_t live_mib) {
  RecordingBuilder b;
  b.recording.set_origin(proto::Recording::ORIGIN_AGENT);
  b.recording.set_resident_sample_pages(64);
  b.process().set_fate(proto::Process::FATE_RUNNING);
  b.process().mutable_heap_window()->set_state(proto::HeapWindow::STATE_CURRENT);
  b.process().mutable_heap_window()->set_sample_bytes(kMebibyte);
  set(b.usage(b.stack_of({"toucher"})).mutable_resident(), 80 * kMebibyte, 20480);
  if (live_mib != 0) b.leak(b.stack_of({"holder"}), live_mib * kMebibyte);
  return b;
}

TEST(OpeningView, OfACommandIsItsLeaksOrItsPeakOrWhatItDiedWith) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"spike", "main"})).mutable_peak(), 26 * kMebibyte, 1);
  proto::Usage& rest = b.leak(b.stack_of({"leftover", "main"}), 9000);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("peaked at 26.0 MiB"), HasSubstr("from spike"),
                                   HasSubstr("8.8 KiB was not freed")));
  EXPECT_EQ(json_of(b)["view"], "live");

  b.process().set_fate(proto::Process::FATE_KILLED);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("at death"), HasSubstr("from leftover")));

  b.process().set_fate(proto::Process::FATE_EXITED);
  set(rest.mutable_live(), 20 * kMebibyte, 1);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("20.0 MiB of heap not freed"),
                                   HasSubstr("from leftover"), HasSubstr("run --leaks")));
}

TEST(OpeningView, OfADumpNamesTheHolderIfTheHeapExplainsTheMemoryOrItsGrowth) {
  EXPECT_THAT(opening_of(dump_with_heap(70)),
              AllOf(HasSubstr("about 70.0 MiB"), HasSubstr("from holder"), HasSubstr("estimates")));

  RecordingBuilder b = dump_with_heap(5);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("touched by toucher"), HasSubstr("--view live")));
  b.process().mutable_growth()->set_rising(true);
  b.process().mutable_growth()->set_bytes_per_second(kMebibyte);
  b.process().mutable_usage(0)->set_grown_bytes(6 * kMebibyte);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("from holder"), HasSubstr("60.0 MiB a minute")));

  b.process().mutable_heap_window()->set_state(proto::HeapWindow::STATE_DATED);
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("grew by about 6.0 MiB"), HasSubstr("by toucher"),
                                   HasSubstr("`alloctrace capture --pid 100`")));
}

TEST(OpeningView, OfARisingProcessIsNotItsBallast) {
  constexpr uint64_t kSpanNs = 1'000'000'000;
  RecordingBuilder b = dump_with_heap(10);
  const uint32_t ballast = b.leak(b.stack_of({"ballast"}), 60 * kMebibyte).stack();
  b.process().mutable_usage(0)->set_grown_bytes(10 * kMebibyte);
  b.process().mutable_growth()->set_rising(true);
  b.process().mutable_growth()->set_since_ns(kSpanNs / 2);
  proto::TimelineSpan& span = *b.process().add_timeline();
  span.set_end_ns(kSpanNs);
  span.add_bands()->set_stack(ballast);
  for (auto* area :
       {span.mutable_byte_nanoseconds(), span.mutable_bands(0)->mutable_byte_nanoseconds()}) {
    area->set_low(60 * kMebibyte * kSpanNs);
  }
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("grew by about 10.0 MiB"), Not(HasSubstr("ballast")),
                                   HasSubstr("the heap grew most in holder")));
}

TEST(OpeningView, IsWhatPinsThePagesWhereTheyOutweighThePeak) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"buffer"})).mutable_peak(), 2 * kMebibyte, 1);
  set(b.leak(b.stack_of({"header"}), 50'000, 2000).mutable_pinned(), 7 * kMebibyte, 2000);
  b.process().mutable_heap_pages();
  b.process().mutable_resident_parts()->set_polled_anonymous_bytes(64 * kMebibyte);
  for (const auto fate : {proto::Process::FATE_EXITED, proto::Process::FATE_KILLED}) {
    b.process().set_fate(fate);
    EXPECT_THAT(opening_of(b), AllOf(HasSubstr("from header"), HasSubstr("RSS was 64.0 MiB")));
  }
}

TEST(Finding, TellsTheLinesOfOneFunctionApartAndNamesOnlyThoseThatHold) {
  RecordingBuilder b;
  for (const uint32_t line : {1, 2, 3, 4}) b.leak(b.stack({b.frame("setup", "a.c", line)}), 3);
  b.leak(b.stack({b.frame("real", "a.c", 8)}), 10);
  b.add_process(101, "idle");
  EXPECT_THAT(opening_of(b), AllOf(HasSubstr("app (PID 100) ended with 22 B"),
                                   HasSubstr("45.5% of it comes from real at a.c:8,")));
}

TEST(Finding, SumsTheStacksThroughOneLineAndSkipsTheRuntime) {
  RecordingBuilder b;
  const uint32_t strdup = b.frame({{"strdup"}}, b.add_module("/lib/libc.so.6", "bb02"));
  const uint32_t shared = b.frame("copy_key", "/src/keys.c", 7);
  b.leak(b.stack({b.frame("single", "/src/one.c", 3)}), 400);
  for (const char* caller : {"get", "put"})
    b.leak(b.stack({strdup, shared, b.frame(caller, "/src/api.c", 9)}), 300);
  EXPECT_THAT(opening_of(b), HasSubstr("60.0% of it comes from copy_key at keys.c:7. "));
}

TEST(Finding, NamesTheLineThatManySmallStacksShare) {
  RecordingBuilder b;
  const uint32_t shared = b.frame("grow", "a.c", 3);
  for (int row = 0; row < 6000; ++row)
    b.leak(b.stack({shared, b.frame(fmt::format("caller{}", row), "", 0)}), 10);
  EXPECT_THAT(opening_of(b), HasSubstr("100% of the 1,000 largest comes from grow at a.c:3."));
}

TEST(Finding, CopesWithABaseThatAloneHasProcesses) {
  RecordingBuilder base;
  base.leak(base.stack_of({"gone"}), 10);
  RecordingBuilder b;
  b.recording.clear_processes();
  EXPECT_EQ(json_of(b, {.base = &base.recording})["total"], -10);
}

TEST(Finding, IsOnTheFirstScreenHoweverManyTheWarnings) {
  RecordingBuilder b;
  b.leak(b.stack_of({"culprit"}), 10);
  for (int index = 0; index < 8; ++index) {
    proto::Allocator& missed = *b.process().add_allocators();
    missed = proto::make_allocator(proto::Allocator::KIND_JEMALLOC);
    missed.set_problem(fmt::format("reason {}", index));
  }
  const std::string text = b.render();
  EXPECT_TRUE(text.starts_with("Warning: "));
  EXPECT_LT(std::count(text.begin(), text.begin() + text.find("culprit"), '\n'), 5) << text;
  EXPECT_THAT(prose(text), AllOf(HasSubstr("may be incomplete"), Not(HasSubstr("are exact"))));
}

TEST(Finding, GivesABoundWhereThereIsNoSample) {
  RecordingBuilder b = dump_with_heap(0);
  // Three intervals go without a sample with a chance of exp(-3), which is 5%.
  EXPECT_EQ(json_of(b)["totals"]["live"]["less_than_bytes"], 3 * kMebibyte);
  EXPECT_THAT(opening_of(b, {.view = View::kLive}), HasSubstr("less than 3.0 MiB"));
  EXPECT_THAT(b.render(), HasSubstr("live less than 3.0 MiB"));
  EXPECT_FALSE(json_of(RecordingBuilder())["totals"]["live"].contains("less_than_bytes"));

  b.process().set_predates_window(true);
  b.process().set_start_anonymous_bytes(500 * kMebibyte);
  b.process().clear_usage();
  EXPECT_THAT(opening_of(b), HasSubstr("500.0 MiB was in RAM before the window"));
  EXPECT_THAT(b.render(), HasSubstr("of new blocks: live less than 3.0 MiB"));
}

TEST(ThinWrappers, GiveWayToTheirCallers) {
  const auto folded = [](const std::vector<std::vector<std::string>>& stacks,
                         const report::Options& options = {}) {
    RecordingBuilder b;
    for (const auto& functions : stacks) b.leak(b.stack_of(functions, 1), 1);
    return split(b.render(report::Format::kFolded, options));
  };
  EXPECT_THAT(folded({{"malloc", "ztrymalloc_usable", "zmalloc", "create"},
                      {"malloc", "strdup", "xstrdup", "create"}}),
              ElementsAre("create 2"));
  EXPECT_THAT(folded({{"malloc", "my_malloc", "a"}, {"malloc", "my_malloc", "b"}}),
              ElementsAre("a 1", "b 1"));
  EXPECT_THAT(folded({{"malloc", "leak_by_malloc", "a"}}), ElementsAre("a;leak_by_malloc 1"));
  EXPECT_THAT(folded({{"malloc", "evict", "xmalloc", "a"}}), ElementsAre("a;xmalloc;evict 1"));
  EXPECT_THAT(folded({{"malloc", "xmalloc"}}), ElementsAre("xmalloc 1"));
  EXPECT_THAT(folded({{"malloc", "xmalloc", "a"}}, {.focus = "xmalloc"}),
              ElementsAre("a;xmalloc 1"));
  EXPECT_THAT(folded({{"malloc", "xmalloc", "a"}}, {.allocator_frames = true}),
              ElementsAre("a;xmalloc;malloc 1"));
}

TEST(AllocatorFrames, StayOutOfResidentAfterATailCall) {
  RecordingBuilder b;
  b.recording.set_resident_sample_pages(64);
  const uint32_t caller = b.frame("fill", "", 0);
  const uint32_t stripped = b.unnamed_frame(b.add_module("/lib/libjemalloc.so.2", "cc"), 1, 1);
  for (const uint32_t inner : {stripped, b.frame("je_malloc_default", "", 0)})
    set(b.usage(b.stack({b.frame("extent_alloc", "", 0), inner, caller})).mutable_resident(), 1, 1);
  EXPECT_EQ(b.render(report::Format::kFolded, {.view = View::kResident}), "fill 2\n");
}

TEST(Abridging, KeepsTheProgramsFramesAndThoseInFocus) {
  RecordingBuilder b;
  const uint32_t library = b.add_module("/usr/lib/libdeep.so.1", "dd");
  for (int row = 0; row < 30; ++row) {
    std::vector<uint32_t> frames;
    for (int depth = 0; depth < 60; ++depth) {
      const bool is_own = depth % 5 == 4;
      frames.push_back(b.frame({{fmt::format("{}_{}_{}", is_own ? "own" : "deep", row, depth)}},
                               is_own ? 0 : library));
    }
    b.leak(b.stack(frames), 1000 - row);
  }
  const std::string text = prose(b.render({.focus = "^deep_.*_47$"}));
  for (int depth = 4; depth < 60; depth += 5)
    EXPECT_THAT(text, HasSubstr(fmt::format("own_1_{} ", depth)));
  EXPECT_THAT(text, AllOf(HasSubstr("47 deep_1_47"), Not(HasSubstr("deep_1_46"))));
}

}  // namespace
}  // namespace alloctrace::testing
