#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "proto/recording_file.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/report/recording_builder.h"
#include "tests/support/programs.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;

constexpr int kThirtyMib = 30 << 20;

class Check : public ::testing::Test {
 protected:
  // Without privileges, as in most CI.
  std::string record(const Words& words) {
    std::string file = next_file();
    const Outcome outcome =
        run(without_privileges() + Words{kCliProgram, "run", "-o", file} + words);
    EXPECT_THAT(outcome.err, HasSubstr("wrote"));
    return file;
  }

  std::string save(const RecordingBuilder& b) {
    return scratch.write(std::to_string(++files_), proto::encode_recording(b.recording).value());
  }

  static Words job(int bytes, int leaked = 0, int copies = 0) {
    return {"--", fixture("job"), std::to_string(bytes), std::to_string(leaked),
            std::to_string(copies)};
  }

  static Outcome check(const Words& words) { return run(Words{kCliProgram, "check"} + words); }

  static nlohmann::json expect_status(int status, const Words& words) {
    const Outcome outcome = check(words + Words{"--format", "json"});
    EXPECT_EQ(outcome.status, status)
        << ::testing::PrintToString(words) << outcome.out << outcome.err;
    return nlohmann::json::parse(outcome.out, nullptr, false);
  }

  static void expect_gap(const std::string& kind, const Words& words) {
    const nlohmann::json report = expect_status(3, words);
    Words kinds;
    for (const auto& gap : report.at("incomplete")) kinds.push_back(gap.at("kind"));
    EXPECT_THAT(kinds, Contains(kind));
  }

  static RecordingBuilder small_leak() {
    RecordingBuilder b;
    b.leak(b.stack_of({"f", "main"}), 1000);
    return b;
  }

  ScratchDir scratch;

 private:
  std::string next_file() { return scratch.path(std::to_string(++files_)); }

  int files_ = 0;
};

TEST_F(Check, PassesAtEachLimitAndFailsOneBelow) {
  const std::string file = record(job(kThirtyMib, 5000));
  expect_status(0, {file, "--max-peak", "30MiB", "--max-leaked", "5100", "--max-allocations", "3"});
  const auto peak = expect_status(4, {file, "--max-peak", std::to_string(kThirtyMib - 1)});
  EXPECT_EQ(peak["limits"][0]["value"], kThirtyMib);
  EXPECT_EQ(peak["limits"][0]["stacks"][0]["frames"][0]["name"], "load_table");
  const auto calls =
      expect_status(4, {file, "--max-allocations", "2", "--max-peak", "1g", "--top", "2"});
  EXPECT_EQ(calls["limits"][1]["stacks"].size(), 2U);
  const Outcome text = check({file, "--max-leaked", "5099"});
  EXPECT_EQ(text.status, 4);
  EXPECT_THAT(text.out, AllOf(HasSubstr("FAIL"), HasSubstr("lose_entry  job.c:")));
}

TEST_F(Check, CountsOnlyLostBlocksAfterAScan) {
  expect_status(0, {record(Words{"--leaks"} + job(1)), "--max-leaked", "0"});
  const std::string leaky = record(Words{"--leaks"} + job(1, 5000));
  EXPECT_EQ(expect_status(4, {leaky, "--max-leaked", "0"})["limits"][0]["value"], 5000);
  // Against a base without a scan, both sides count all that was not freed.
  const auto report =
      expect_status(0, {leaky, "--base", record(job(1, 5000)), "--max-growth", "0"});
  EXPECT_EQ(report["limits"][1]["base"], 5100);
}

TEST_F(Check, LimitsTheGrowthOfThePeakAndOfTheLeaks) {
  const std::string base = record(job(1'000'000, 900));
  const std::string larger = record(job(1'050'000, 900));
  expect_status(0, {larger, "--base", base, "--max-growth", "5%"});
  expect_status(0, {larger, "--base", base, "--max-growth", "49 KiB"});
  expect_status(0, {base, "--base", larger, "--max-growth", "0%"});
  expect_status(4, {larger, "--base", base, "--max-growth", "48k"});
  const auto grown = expect_status(4, {larger, "--base", base, "--max-growth", "4.99 %"});
  EXPECT_EQ(grown["limits"][0]["stacks"][0]["value"], 50'000);
  const auto leakier =
      expect_status(4, {record(job(1'000'000, 951)), "--base", base, "--max-growth", "5%"});
  EXPECT_EQ(leakier["limits"][0]["verdict"], "passed");
  EXPECT_EQ(leakier["limits"][1]["stacks"][0]["frames"][0]["name"], "lose_entry");
}

TEST_F(Check, TakesThePeakOfSeveralProcessesAtOneMoment) {
  const std::string in_turn = record({"--", "sh", "-c", R"(for i in 1 2 3 4 5; do "$0" 1 $1; done)",
                                      fixture("job"), std::to_string(kThirtyMib)});
  expect_status(0, {in_turn, "--max-peak", "31M"});
  const auto jobs =
      expect_status(0, {in_turn, "--exe", "jo?", "--max-peak", "31M", "--max-allocations", "15"});
  EXPECT_EQ(jobs["limits"][0]["value"], kThirtyMib + 100);
  const auto at_once = expect_status(4, {record(job(kThirtyMib, 0, 5)), "--max-peak", "149M"});
  EXPECT_EQ(at_once["limits"][0]["value"], 5 * kThirtyMib);
}

TEST_F(Check, NeverPassesARunThatWasSampledKilledOrUnseen) {
  expect_gap("sampled", {record(Words{"--sample-bytes", "1M"} + job(1)), "--max-peak", "1G"});
  const std::string killed = record({"--", "sh", "-c", R"("$0" 1; kill -9 $$)", fixture("job")});
  expect_gap("killed", {killed, "--max-peak", "1G", "--exe", "job"});
  expect_status(4, {killed, "--max-allocations", "0"});
  EXPECT_NE(check({record({"--", fixture("subject_without_symbols")}), "--max-peak", "1G"}).status,
            0);
}

TEST_F(Check, NeverPassesAnIncompleteRecordingOrBase) {
  using proto::Process;
  using proto::Recording;
  using Damage = void (*)(Recording&, Process&);
  const std::pair<const char*, Damage> cases[] = {
      {"events_lost", [](Recording& r, Process&) { r.mutable_losses()->set_events(1); }},
      {"blocks_lost", [](Recording& r, Process&) { r.mutable_losses()->set_blocks(1); }},
      {"processes_lost", [](Recording& r, Process&) { r.mutable_losses()->set_processes(1); }},
      {"no_process", [](Recording& r, Process&) { r.clear_processes(); }},
      {"began_late", [](Recording& r, Process&) { r.set_origin(Recording::ORIGIN_CAPTURE); }},
      {"began_late", [](Recording& r, Process&) { r.set_origin(Recording::ORIGIN_AGENT); }},
      {"ended_early", [](Recording& r, Process&) { r.set_ending(Recording::ENDING_STOPPED); }},
      {"ended_early", [](Recording&, Process& p) { p.set_fate(Process::FATE_RUNNING); }},
      {"sampled", [](Recording&, Process& p) { p.mutable_sampler(); }},
      {"no_allocator", [](Recording&, Process& p) { p.clear_allocators(); }},
      {"allocator_not_covered",
       [](Recording&, Process& p) { p.mutable_allocators(0)->set_covered(false); }},
      {"allocator_partly_covered",
       [](Recording&, Process& p) { p.mutable_allocators(0)->set_problem("no free"); }},
      {"probes_late", [](Recording&, Process& p) { p.mutable_allocators(0)->set_late_ns(1); }},
      {"memory_not_followed", [](Recording&, Process& p) {
         p.set_peak_anonymous_bytes(kThirtyMib);
         p.add_outside_heap()->set_peak_bytes(kThirtyMib);
       }}};
  const std::string whole = save(small_leak());
  expect_status(0, {whole, "--base", whole, "--max-growth", "0"});
  for (const auto& [kind, damage] : cases) {
    SCOPED_TRACE(kind);
    RecordingBuilder b = small_leak();
    damage(b.recording, b.process());
    const std::string file = save(b);
    expect_gap(kind, {file, "--max-allocations", "1,000"});
    expect_gap(kind, {whole, "--base", file, "--max-growth", "1M"});
  }
}

TEST_F(Check, NeverPassesARuntimesHeapThatIsTooSmallForAWarning) {
  RecordingBuilder b = small_leak();
  b.process().set_peak_anonymous_bytes(2 * kThirtyMib);
  proto::OutsideHeap& arenas = *b.process().add_outside_heap();
  arenas.set_module("/usr/bin/python3.11");
  arenas.set_peak_bytes(kThirtyMib);
  expect_gap("outside_heap", {save(b), "--max-peak", "1M"});
  arenas.set_kind(proto::OutsideHeap::KIND_STATIC_DATA);
  expect_status(0, {save(b), "--max-peak", "1M"});
}

TEST_F(Check, IsHeldUpOnlyByWhatAffectsItsFigure) {
  RecordingBuilder b = small_leak();
  b.recording.mutable_losses()->set_side_band_records(1);
  b.process().mutable_leak_scan()->set_problem("it could not be stopped at its exit");
  b.process().set_peak_anonymous_bytes(100 << 20);
  proto::OutsideHeap& data = *b.process().add_outside_heap();
  data.set_kind(proto::OutsideHeap::KIND_STATIC_DATA);
  data.set_peak_bytes(99 << 20);
  b.add_process(101, "static").clear_allocators();
  const std::string file = save(b);
  expect_status(0, {file, "--exe", "app", "--max-peak", "1k"});
  expect_gap("no_allocator", {file, "--max-peak", "1k"});
  expect_gap("leak_scan", {file, "--exe", "app", "--max-leaked", "1k"});
}

TEST_F(Check, CannotPassALimitBetweenTheBoundsOfAPeak) {
  RecordingBuilder b = small_leak();
  b.add_process(101, "other");
  b.leak(0, 1000, 1, 1);
  for (const int index : {0, 1}) b.process(index).set_end_ns(1'000'000);
  const std::string file = save(b);
  expect_status(4, {file, "--max-peak", "999"});
  expect_gap("peak_uncertain", {file, "--max-peak", "1999"});
  expect_status(0, {file, "--max-peak", "2000"});
}

TEST_F(Check, NamesWhatIsWrongWithItsInput) {
  const std::string file = save(small_leak());
  const std::string bytes = read_file(file, 1 << 20).value();
  const std::string cut = scratch.write("cut", bytes.substr(0, bytes.size() - 1));
  const std::tuple<Words, int, const char*> cases[] = {
      {{file}, 2, "give a limit"},
      {{file, "--max-growth", "5%"}, 2, "--base"},
      {{file, "--base", file, "--max-peak", "1M"}, 2, "--max-growth"},
      {{file, "--base", file, "--max-growth", "0.05"}, 2, "percentage"},
      {{file, "--max-allocations", "1,5"}, 2, "whole number"},
      {{file, "--max-allocations", "18446744073709552k"}, 2, "whole number"},
      {{file, "--max-peak", "1M", "--exe", "ap"}, 1, "which has /usr/bin/app"},
      {{cut, "--max-peak", "1M"}, 1, "cut"},
      {{file, "--base", cut, "--max-growth", "5%"}, 1, "cut"}};
  for (const auto& [words, status, message] : cases) {
    const Outcome outcome = check(words);
    EXPECT_EQ(outcome.status, status) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(Check, TheManualsCTestExamplePassesAndFails) {
  const std::string manual = read_file(ALLOCTRACE_SOURCE_DIR "/docs/ci.md", 1 << 20).value();
  const size_t start = manual.find('\n', manual.find("```cmake"));
  scratch.write("CMakeLists.txt", manual.substr(start, manual.find("```", start) - start));
  const std::string script =
      "cd \"$0\" && cmake -B build -DALLOCTRACE=\"$1\" && "
      "cmake --build build --clean-first && "
      "ctest --test-dir build -R indexer.memory$ --output-on-failure";
  const auto ctest_with = [&](const std::string& body) {
    scratch.write("indexer.c",
                  "#include <stdlib.h>\nvoid* volatile table;\n"
                  "void build_index(void) { " +
                      body +
                      " }\n"
                      "int main(void) { build_index(); }\n");
    return run({"sh", "-c", script, scratch.path(), kCliProgram});
  };
  const Outcome lean = ctest_with("table = malloc(1 << 20); free(table);");
  EXPECT_EQ(lean.status, 0) << lean.out << lean.err;
  EXPECT_THAT(lean.out, HasSubstr("0 tests failed out of 2"));
  const Outcome greedy = ctest_with("table = malloc(100 << 20); free(table);");
  EXPECT_NE(greedy.status, 0);
  EXPECT_THAT(greedy.out, AllOf(HasSubstr("1 tests failed out of 2"), HasSubstr("build_index")));
}

}  // namespace
}  // namespace alloctrace::testing
