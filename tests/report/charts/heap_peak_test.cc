// The peak of several processes, from timelines that the model wrote.
#include <gmock/gmock.h>

#include "model/heap_tracker.h"
#include "tests/report/charts/replayed_run.h"
#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr uint64_t kJobBytes = uint64_t{30} << 20;
constexpr uint64_t kPeakMsNs = 1'000'000;
const report::Options kPeakView{.view = report::View::kPeak};

struct HeldBlock {
  const char* function;
  uint64_t bytes;
  uint64_t from_ms;
  uint64_t to_ms;
};

struct Jobs : RecordingBuilder {
  Jobs() { recording.clear_processes(); }

  void add(uint64_t start_ms, uint64_t end_ms, const std::vector<HeldBlock>& blocks) {
    model::HeapTracker tracker(1, 0, start_ms * kPeakMsNs, {});
    std::multimap<uint64_t, size_t> calls;
    for (size_t i = 0; i < blocks.size(); ++i) {
      calls.emplace(blocks[i].from_ms, i);
      if (blocks[i].to_ms < end_ms) calls.emplace(blocks[i].to_ms, i);
    }
    std::set<size_t> made;
    for (const auto& [time_ms, i] : calls) {
      tracker.advance(time_ms * kPeakMsNs);
      const model::BlockKey key = 0x1000 + 16 * i;
      if (made.insert(i).second) {
        const auto [entry, added] = stacks.try_emplace(blocks[i].function);
        if (added) entry->second = stack_of({blocks[i].function});
        tracker.record_malloc(1, {key, blocks[i].bytes}, tracker.row_of(entry->second));
      } else {
        tracker.record_free(1, {key});
      }
    }
    tracker.advance(end_ms * kPeakMsNs);
    tracker.write({}, add_process(100 + recording.processes_size(), "job"));
  }

  std::string folded() const { return render(report::Format::kFolded, kPeakView); }

  std::map<std::string, uint32_t> stacks;
};

TEST(HeapPeak, OfRunsInTurnIsThatOfOne) {
  Jobs jobs;
  for (uint64_t i = 0; i < 5; ++i)
    jobs.add(i * 100, i * 100 + 100, {{"work", kJobBytes, i * 100, i * 100 + 100}});
  EXPECT_EQ(jobs.folded(), "work 31457280\n");
  expect_json(jobs, kPeakView, R"({"/totals/peak/bytes": 31457280, "/totals/peak/count": 1,
    "/peak/at_most_bytes": 31457280, "/processes/4/totals/peak/bytes": 31457280, "/warnings": []})");
}

TEST(HeapPeak, OfRunsThatOverlapIsTheirSum) {
  Jobs jobs;
  for (uint64_t i = 0; i < 5; ++i) jobs.add(i, 300, {{"work", kJobBytes, 10 + i * 7, 200}});
  expect_json(jobs, kPeakView, R"({"/total": 157286400, "/totals/peak/count": 5,
    "/peak/time_ns": 38000000, "/peak/processes/4/is_own_peak": true, "/warnings": []})");
  expect_json(jobs, {.view = report::View::kPeak, .selection = {.pid = 102}},
              R"({"/total": 31457280, "/peak/time_ns": 24000000})");
}

TEST(HeapPeak, DoesNotAddUpProcessesThatTakeTurnsWithinASpan) {
  Jobs jobs;
  for (const uint64_t turn : {0, 1}) {
    std::vector<HeldBlock> blocks;
    for (uint64_t ms = 0; ms < 10'000; ms += 10)
      blocks.push_back({"work", kJobBytes, ms + turn * 8, ms + 8 + turn * 2});
    jobs.add(0, 10'000, blocks);
  }
  expect_json(jobs, kPeakView, R"({"/total": 31457280, "/peak/at_most_bytes": 62914560})");
  EXPECT_THAT(warnings_of(jobs, "kind", kPeakView), ElementsAre("peak_uncertain"));
}

TEST(HeapPeak, NamesWhatAProcessHeldThenAndNotItsOwnPeak) {
  Jobs jobs;
  jobs.add(0, 1000, {{"load", 9000, 10, 100}, {"serve", 5000, 200, 1000}});
  jobs.add(300, 900, {{"spike", 20'000, 500, 500}});
  EXPECT_EQ(jobs.folded(), "spike 20000\nserve 5000\n");
  expect_json(jobs, kPeakView, R"({"/peak/time_ns": 500000000, "/peak/processes/0/pid": 101,
    "/peak/processes/1/is_own_peak": false, "/coverage/complete_share": 1})");
  EXPECT_THAT(warnings_of(jobs, "kind", kPeakView), IsEmpty());
}

TEST(HeapPeak, AdmitsStacksThatItDoesNotKnow) {
  Jobs jobs;
  jobs.add(0, 1000, {{"load", 9000, 10, 100}, {"serve", 5000, 200, 1000}});
  jobs.add(300, 900, {{"spike", 20'000, 500, 500}});
  for (proto::TimelineSpan& span : *jobs.process().mutable_timeline()) span.clear_bands();
  EXPECT_EQ(jobs.folded(), "spike 20000\n[truncated] 5000\n");
  expect_json(jobs, kPeakView, R"({"/total": 25000, "/peak/unknown_stack_bytes": 5000,
    "/stacks/1/end": "not_recorded", "/coverage/complete_share": 0.8})");
  EXPECT_THAT(warnings_of(jobs, "kind", kPeakView), ElementsAre("peak_stacks_unknown"));
  using report::Format;
  for (const Format format : {Format::kText, Format::kPprof, Format::kMassif, Format::kHtml})
    EXPECT_NE(jobs.render(format, kPeakView), "");
  expect_json(jobs, {.view = report::View::kPeak, .base = &jobs.recording},
              R"({"/total": 0, "/stack_count": 2, "/base/totals/peak/bytes": 25000})");
}

TEST(HeapPeak, BoundsTheTruePeakOfRandomPrograms) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const ReplayedRun run = replay({.seed = seed,
                                    .duration_ns = uint64_t{50'000'000} << (seed % 10),
                                    .largest_block = 1 << 20,
                                    .calls = 2000,
                                    .stacks = 20,
                                    .processes = 3});
    std::map<uint64_t, int64_t> changes;
    for (const ReplayedRun::Block& block : run.blocks) {
      changes[block.start_ns] += static_cast<int64_t>(block.bytes);
      changes[block.end_ns] -= static_cast<int64_t>(block.bytes);
    }
    int64_t level = 0;
    int64_t truth = 0;
    for (const auto& [time_ns, change] : changes) truth = std::max(truth, level += change);
    RecordingBuilder b;
    b.recording = run.recording;
    const nlohmann::json peak = json_of(b, kPeakView).at("peak");
    EXPECT_LE(peak.at("bytes").get<int64_t>(), truth) << seed;
    EXPECT_GE(peak.at("bytes").get<int64_t>(), truth / 10 * 8) << seed;
    EXPECT_GE(peak.at("at_most_bytes").get<int64_t>(), truth) << seed;
  }
}

}  // namespace
}  // namespace alloctrace::testing
