// The agent's views, leak classes, comparisons and filters.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <random>

#include "tests/report/json_report.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using nlohmann::json;
using proto::HeapWindow;
using report::Format;
using report::Grouping;
using report::Options;
using report::View;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr uint64_t kMib = 1 << 20;
constexpr uint64_t kSecondNs = 1'000'000'000;

std::string error_of(const RecordingBuilder& b, const Options& options) {
  const auto rendered = report::render(b.recording, options);
  return rendered ? "no error" : rendered.error().message;
}

std::vector<std::string> stderr_warnings(const RecordingBuilder& b, Options options) {
  options.format = Format::kFolded;
  return report::render_with_warnings(b.recording, options).value().warnings;
}

// The samples as Go's pprof reads them.
std::string pprof_traces(const RecordingBuilder& b, const Options& options) {
  const ScratchDir dir;
  const Outcome traces = run({"/usr/bin/go", "tool", "pprof", "-traces", "-unit=B",
                              dir.write("p.pb.gz", b.render(Format::kPprof, options))});
  EXPECT_EQ(traces.status, 0) << traces.err;
  return prose(traces.out);
}

// A process of 100 MiB whose stack `stack` holds 80 MiB, with 5 MiB of live heap.
proto::Usage& watch(RecordingBuilder& b, int index, uint32_t stack, HeapWindow::State state) {
  b.recording.set_origin(proto::Recording::ORIGIN_AGENT);
  b.recording.set_resident_sample_pages(65);
  proto::Process& process = b.process(index);
  process.set_fate(proto::Process::FATE_RUNNING);
  process.set_end_ns(100 * kSecondNs);
  process.set_end_anonymous_bytes(90 * kMib);
  process.set_end_file_bytes(10 * kMib);
  HeapWindow& window = *process.mutable_heap_window();
  window.set_state(state);
  window.set_end_ns(58 * kSecondNs);
  window.set_sample_bytes(kMib);
  if (state != HeapWindow::STATE_CURRENT) window.set_reason("it calls malloc too often");
  if (state == HeapWindow::STATE_NEVER) process.clear_allocators();
  proto::Usage& usage =
      state == HeapWindow::STATE_NEVER ? b.usage(stack, index) : b.leak(stack, 5 * kMib, 5, index);
  set(usage.mutable_resident(), 80 * kMib, 80 * kMib / 4096);
  set(usage.mutable_mapped(), 1024 * kMib, 2);
  return usage;
}

TEST(Resident, SplitsRssAndShowsTheGap) {
  RecordingBuilder b;
  watch(b, 0, b.stack_of({"fill", "main"}), HeapWindow::STATE_CURRENT);
  b.process().set_end_swap_bytes(3 * kMib);
  // 20,480 pages at 1 in 65 have a standard deviation of sqrt(20480 * 64) pages, or 4.47 MiB.
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("RSS 100.0 MiB: 80.0 MiB explained (+/- 8.8 MiB), 10.0 MiB "
                              "file-backed, 10.0 MiB unexplained; 3.0 MiB more is in swap"),
                    HasSubstr("5.0 MiB live, 80.0 MiB resident: a gap of 75.0 MiB"),
                    HasSubstr("Reserved 1.0 GiB"), HasSubstr("Resident ("),
                    HasSubstr("--view live|peak|allocated|mapped"), Not(HasSubstr("Warning"))));
  EXPECT_EQ(json_of(b)["processes"][0]["memory"], json::parse(R"({
    "rss_bytes": 104857600, "explained_bytes": 83886080, "explained_standard_error_bytes": 4689374,
    "file_bytes": 10485760, "unexplained_bytes": 10485760, "swap_bytes": 3145728,
    "live_bytes": 5242880, "gap_bytes": 78643200, "reserved_bytes": 1073741824, "confirmed": true})"));
  EXPECT_EQ(b.render(Format::kFolded), "main;fill 5242880\n");
  EXPECT_EQ(b.render(Format::kFolded, {.view = View::kResident}), "main;fill 83886080\n");

  b.process().set_end_anonymous_bytes(79 * kMib);
  b.process().set_resident_unconfirmed(true);
  b.process().mutable_heap_window()->set_start_ns(70 * kSecondNs);
  b.recording.set_ending(proto::Recording::ENDING_OVER_BUDGET);
  expect_json(b, {}, R"({"/processes/0/memory/unexplained_bytes": 0,
    "/processes/0/memory/confirmed": false, "/processes/0/heap_window/began_late": true})");
  EXPECT_THAT(warnings_of(b, "kind", {.view = View::kResident}),
              ElementsAre("over_budget", "resident_unconfirmed"));
  EXPECT_THAT(warnings_of(b, "kind", {.view = View::kLive}),
              ElementsAre("over_budget", "heap_began_late"));
  EXPECT_THAT(prose(b.render()), HasSubstr("no heap block older than 30.0 s"));
}

TEST(Resident, ListsTheLargestOfManyProcessesOnOneScreen) {
  RecordingBuilder b;
  for (int index = 0; index < 500; ++index) {
    if (index > 0) b.add_process(100 + index, "worker");
    watch(b, index, b.stack_of({fmt::format("f{}", index)}), HeapWindow::State(index % 3));
  }
  b.process(77).set_end_anonymous_bytes(190 * kMib);
  EXPECT_LE(split(b.render()).size(), 40) << b.render();
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("RESERVED worker 177 200.0 MiB 80.0 MiB 10.0 MiB 110.0 MiB "
                              "5.0 MiB (42.0 s old) 1.0 GiB"),
                    HasSubstr("495 smaller processes")));
}

TEST(Times, OfAnAgentsDumpCountFromTheProcessNotTheDaemon) {
  RecordingBuilder b;
  watch(b, 0, b.stack_of({"fill", "main"}), HeapWindow::STATE_CURRENT);
  b.recording.set_duration_ns(100 * kSecondNs);
  b.process().set_start_ns(90 * kSecondNs);
  b.process().set_peak_ns(97 * kSecondNs);
  b.process().add_refusals()->set_time_ns(92 * kSecondNs);
  b.process().add_timeline()->set_end_ns(100 * kSecondNs);
  EXPECT_THAT(prose(b.render({.details = true})), HasSubstr("at 7.0 s"));
  EXPECT_THAT(b.render(Format::kMassif), HasSubstr("time=10000\n"));
  EXPECT_THAT(b.render(Format::kHtml),
              AllOf(HasSubstr(R"("time_ns":2000000000)"), HasSubstr(R"("end_ns":10000000000,)"),
                    HasSubstr("10.0 s from 2023-11-14 22:14:50 UTC")));
}

TEST(HeapWindows, ThatNeverOpenedGiveNoFiguresAndSayWhy) {
  RecordingBuilder b;
  watch(b, 0, b.stack_of({"fill"}), HeapWindow::STATE_NEVER);
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("Heap no figures: it calls malloc too often"),
                    Not(HasSubstr("No supported")), Not(HasSubstr("live"))));
  EXPECT_THAT(stderr_warnings(b, {}),
              ElementsAre(AllOf(HasSubstr("too often"), HasSubstr("--view resident"))));
  const json report = json_of(b);
  EXPECT_EQ(report["totals"]["live"], nullptr);
  EXPECT_EQ(report["source"]["heap"], "none");
  EXPECT_EQ(report["processes"][0]["memory"]["gap_bytes"], nullptr);
}

TEST(HeapWindows, ThatAreStaleCarryTheirAgeAndAreNotAddedToCurrentOnes) {
  RecordingBuilder b;
  watch(b, 0, b.stack_of({"old"}), HeapWindow::STATE_DATED);
  b.add_process(101, "calm");
  watch(b, 1, b.stack_of({"fresh"}), HeapWindow::STATE_CURRENT);
  EXPECT_EQ(b.render(Format::kFolded), "fresh 5242880\n");
  EXPECT_EQ(json_of(b)["totals"]["live"]["bytes"], 5 * kMib);
  EXPECT_EQ(json_of(b)["totals"]["resident"]["bytes"], 160 * kMib);
  EXPECT_THAT(stderr_warnings(b, {}),
              Contains(AllOf(HasSubstr("42.0 s old"), HasSubstr("left out"))));

  const Options alone{.view = View::kLive, .selection = {.pid = 100}};
  EXPECT_EQ(b.render(Format::kFolded, alone), "[dated: 42.0 s old];old 5242880\n");
  EXPECT_THAT(pprof_traces(b, alone), HasSubstr("5242880B old [dated: 42.0 s old]"));
  const json report = json_of(b, alone);
  for (const char* figure : {"", "/totals/live", "/stacks/0", "/processes/0/totals/peak"}) {
    EXPECT_EQ(report.at(json::json_pointer(figure))["age_ns"], 42 * kSecondNs) << figure;
  }
  EXPECT_EQ(report["processes"][0]["memory"]["live_bytes"], nullptr);
  for (const std::string& line : split(b.render(alone))) {
    if (line.find("5.0 MiB") == std::string::npos) continue;
    EXPECT_THAT(line, HasSubstr("42.0 s"));
  }
}

TEST(Growth, IsSignedInEveryFormatAndFlagsARisingProcess) {
  RecordingBuilder b;
  watch(b, 0, b.stack_of({"cache", "main"}), HeapWindow::STATE_NEVER)
      .set_grown_bytes(-2 * int64_t{kMib});
  proto::Usage& leak = b.usage(b.stack_of({"leak", "main"}));
  set(leak.mutable_resident(), 8 * kMib, 2048);
  leak.set_grown_bytes(6 * kMib);
  proto::Growth& growth = *b.process().mutable_growth();
  growth.set_rising(true);
  growth.set_bytes_per_second(100 << 10);
  growth.set_since_ns(60 * kSecondNs);
  EXPECT_THAT(prose(b.render({.view = View::kResident, .details = true})),
              HasSubstr("Rising app (PID 100): +100.0 KiB/s, +4.0 MiB in the last "
                        "40.0 s; see --view growth +6.0 MiB leak < main"));
  const Options options{.view = View::kGrowth};
  expect_json(b, options, R"({"/stack_count": 2, "/stacks/0/frames/0/name": "leak",
    "/stacks/0/bytes": 6291456, "/stacks/0/before/bytes": 2097152, "/stacks/0/after/bytes": 8388608,
    "/processes/0/growth/bytes_per_second": 102400, "/processes/0/growth/rising": true})");
  EXPECT_THAT(
      prose(b.render(options)),
      AllOf(HasSubstr("Grew: +6.0 MiB in 1 stack #1 100% +6.0 MiB (2.0 MiB to 8.0 MiB) 0 leak"),
            HasSubstr("Shrank: -2.0 MiB in 1 stack")));
  EXPECT_EQ(b.render(Format::kFolded, options),
            "main;leak 2097152 8388608\nmain;cache 85983232 83886080\n");
  EXPECT_THAT(pprof_traces(b, options),
              AllOf(HasSubstr(" 6291456B leak"), HasSubstr("-2097152B cache")));
  const json report = json_of(b, options);
  EXPECT_EQ(report["total"], 4 * kMib);
  EXPECT_EQ(report["totals"]["growth"]["bytes"], 4 * kMib);
  EXPECT_EQ(report["stacks"][1]["bytes"], -2097152);
  EXPECT_EQ(report["processes"][0]["growth"]["stacks"].size(), 1);
  EXPECT_EQ(report["processes"][0]["growth"]["stacks"][0]["frames"][0]["name"], "leak");
}

TEST(Views, ThatARecordingLacksAreErrors) {
  RecordingBuilder b;
  EXPECT_THAT(error_of(b, {.view = View::kLost}), HasSubstr("run --leaks"));
  EXPECT_THAT(error_of(b, {.view = View::kResident}), HasSubstr("no resident view"));
  EXPECT_THAT(error_of(b, {.view = View::kGrowth}), HasSubstr("--base"));
  b.leak(b.stack_of({"f"}), 1);
  b.process().mutable_leak_scan()->set_problem("it was killed");
  EXPECT_THAT(error_of(b, {.view = View::kLost}), HasSubstr("no leak scan: it was killed"));
  EXPECT_THAT(prose(b.render()),
              AllOf(HasSubstr("was not made: it was killed"), Not(HasSubstr("is lost"))));
}

TEST(PageStacks, AreCutWhereTheProgramCalledTheAllocator) {
  RecordingBuilder b;
  b.recording.set_resident_sample_pages(1);
  const std::vector<uint32_t> stacks{
      b.stack_of(
          {"sysmalloc", "_int_malloc", "__GI___libc_malloc", "operator new(unsigned long)", "a"}),
      b.stack({b.unnamed_frame(0, 1, 1), b.frame("calloc", "", 0), b.frame("b", "", 0)}),
      b.stack_of({"runtime.memclrNoHeapPointers", "runtime.mallocgc", "runtime.makeslice", "c"}),
      b.stack_of({"__memset_avx2_unaligned_erms", "memset", "__GI___strdup"})};
  uint64_t bytes = 4;
  for (const uint32_t stack : stacks) set(b.usage(stack).mutable_resident(), bytes--, 1);
  EXPECT_EQ(b.render(Format::kFolded, {.view = View::kResident}), "a 4\nb 3\nc 2\nstrdup 1\n");
  expect_json(b, {.view = View::kResident},
              R"({"/stacks/2/via": ["runtime.makeslice"], "/stacks/3/via": ["memset"]})");
}

TEST(PageStacks, AreCutThereWhenAProbeMarkedOnlyLibcsMappingCall) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"mmap", "sysmalloc", "malloc", "grow", "main"}, 1)).mutable_mapped(), 9,
      1);
  EXPECT_EQ(b.render(Format::kFolded, {.view = View::kMapped}), "main;grow 9\n");
}

TEST(Lost, IsTheFirstTwoClassesAndNamesThemAll) {
  RecordingBuilder b;
  set(b.process().mutable_leak_scan()->mutable_suppressed(), 7, 1);
  proto::Usage& list = b.leak(b.stack_of({"list"}), 1048, 4);
  set(list.mutable_definitely_lost(), 16, 1);
  set(list.mutable_indirectly_lost(), 32, 2);
  set(list.mutable_still_reachable(), 1000, 1);
  set(b.leak(b.stack_of({"inner"}), 64).mutable_possibly_lost(), 64, 1);
  b.leak(b.stack_of({"known"}), 7);
  EXPECT_EQ(b.render(Format::kFolded, {.view = View::kLost}), "list 48\n");
  expect_json(b, {.view = View::kLost}, R"({"/leaks": {
      "definitely_lost": {"bytes": 16, "count": 1}, "indirectly_lost": {"bytes": 32, "count": 2},
      "possibly_lost": {"bytes": 64, "count": 1}, "still_reachable": {"bytes": 1000, "count": 1},
      "suppressed": {"bytes": 7, "count": 1}},
    "/stacks/0/bytes": 48, "/stacks/0/count": 3, "/stacks/0/leaks/definitely_lost/bytes": 16,
    "/stacks/0/leaks/indirectly_lost/bytes": 32, "/stacks/0/leaks/still_reachable/bytes": 0})");
  expect_json(b, {.view = View::kLive}, R"({"/stacks/0/leaks/still_reachable/bytes": 1000,
    "/stacks/1/leaks/possibly_lost": {"bytes": 64, "count": 1}})");
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("still reachable: 1,000 bytes in 1 block suppressed: 7 bytes"),
                    HasSubstr("(16 B definitely lost, 32 B indirectly lost)")));
  EXPECT_THAT(b.render({.view = View::kLive}), HasSubstr("block, possibly lost"));
}

TEST(Lost, SaysPlainlyWhenAllIsReachable) {
  RecordingBuilder b;
  b.process().mutable_leak_scan();
  set(b.leak(b.stack_of({"owner"}), kMib, 9).mutable_still_reachable(), kMib, 9);
  EXPECT_THAT(prose(b.render()), AllOf(HasSubstr("1.0 MiB in 9 blocks, is all still reachable"),
                                       HasSubstr("9 blocks, still reachable 0 owner")));
}

TEST(Base, MatchesByNameAcrossRebuilds) {
  RecordingBuilder before;
  before.process().set_pid(55);
  before.leak(before.stack({before.frame("grows", "a.c", 1)}), 100);
  before.leak(before.stack_of({"gone"}), 30);
  before.leak(before.stack({before.unnamed_frame(0, 5, 0x50)}), 7);
  before.recording.mutable_losses()->set_blocks(2);
  RecordingBuilder b;
  b.recording.mutable_modules(0)->set_path("/opt/v2/app");
  b.leak(b.stack({b.unnamed_frame(0, 5, 0x50)}), 7);
  b.leak(b.stack_of({"added"}), 20);
  b.leak(b.stack({b.frame("grows", "b.c", 9)}), 500);

  const Options options{.selection = {.pid = 100}, .base = &before.recording};
  EXPECT_EQ(b.render(Format::kFolded, options),
            "grows 100 500\nadded 0 20\napp+0x50 7 7\ngone 30 0\n");
  expect_json(b, options, R"({"/total": 390, "/totals/live/bytes": 527, "/base/pids": [55],
    "/base/totals/live/bytes": 137, "/warnings/0/kind": "blocks_lost",
    "/stacks/0/before/bytes": 100, "/stacks/0/after/bytes": 500, "/stacks/0/frames/0/file": "b.c",
    "/stacks/0/frames/0/line": 9, "/stacks/1/bytes": 20, "/stacks/3/bytes": -30})");
  EXPECT_THAT(
      prose(b.render(options)),
      AllOf(HasSubstr("In the base: The heap tracker was full"), HasSubstr("Base app (PID 55"),
            HasSubstr("+390 B against the base, from 137 B to 527 B"), HasSubstr("+20 B (new)"),
            HasSubstr("-30 B (gone) 0 gone")));
  EXPECT_THAT(pprof_traces(b, options),
              AllOf(HasSubstr(" 500B grows"), HasSubstr("-100B grows"), HasSubstr("-30B gone")));

  before.process().set_name("other");
  EXPECT_THAT(error_of(b, options), HasSubstr("--base-pid"));
  before.process().mutable_heap_window();
  EXPECT_THAT(error_of(b, {.base = &before.recording}), HasSubstr("the base has no heap figures"));
  before.usage(99);
  EXPECT_THAT(error_of(b, options), HasSubstr("the base is damaged"));
}

TEST(Base, WarnsWhenTheAgentBeganAgainInBetween) {
  RecordingBuilder before;
  watch(before, 0, before.stack_of({"fill", "main"}), HeapWindow::STATE_CURRENT);
  RecordingBuilder b = before;
  const auto warns = [&](View view) {
    return std::ranges::count(warnings_of(b, "kind", {.view = view, .base = &before.recording}),
                              "began_again") == 1;
  };
  EXPECT_FALSE(warns(View::kLive) || warns(View::kResident));
  b.process().mutable_heap_window()->set_start_ns(kSecondNs);
  EXPECT_TRUE(warns(View::kLive));
  EXPECT_FALSE(warns(View::kResident));
  b.recording.set_start_unix_ns(b.recording.start_unix_ns() + 200 * kSecondNs);
  EXPECT_TRUE(warns(View::kResident));
  b.process().set_pid(101);
  EXPECT_FALSE(warns(View::kResident));
}

TEST(Base, ListsAModuleWithUnnamedFramesOnce) {
  RecordingBuilder before;
  before.leak(before.stack({before.unnamed_frame(0, 5, 0x50)}), 7);
  RecordingBuilder b;
  b.leak(b.stack({b.unnamed_frame(0, 6, 0x60)}), 9);
  const auto listed = [&] {
    return json_of(b, {.base = &before.recording})["coverage"]["unnamed_modules"].size();
  };
  EXPECT_EQ(listed(), 1);
  b.recording.mutable_modules(0)->set_build_id("bb02");
  EXPECT_EQ(listed(), 2);
}

TEST(Base, AgreesWithTheTestsOwnSumsUnderAnyFilter) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const bool filtered = seed % 2 == 0;
    const bool grouped = seed % 4 < 2;
    std::array<RecordingBuilder, 2> sides;
    std::map<std::string, std::array<int64_t, 2>> sums;
    int64_t left_out = 0;
    for (size_t turn = 0; turn < 60; ++turn) {
      const std::string inner(1, static_cast<char>('a' + random() % 5));
      const std::string outer(1, static_cast<char>('a' + random() % 5));
      const auto bytes = static_cast<int64_t>(1 + random() % 1000);
      RecordingBuilder& side = sides.at(turn % 2);
      side.leak(side.stack_of({inner, outer}), bytes);
      const std::string stack = fmt::format("{};{}", outer, inner);
      if (filtered &&
          (stack.find_first_of("ab") == std::string::npos || inner == "e" || outer == "e")) {
        left_out += turn % 2 == 1 ? bytes : -bytes;
      } else {
        sums[grouped ? inner : stack].at(turn % 2) += bytes;
      }
    }
    Options options{.base = &sides[0].recording,
                    .grouping = grouped ? Grouping::kFunction : Grouping::kStack};
    if (filtered) {
      options.focus = "^[ab]$";
      options.ignore = "e";
    }
    const json report = json_of(sides[1], options);
    const auto lines = split(sides[1].render(Format::kFolded, options));
    ASSERT_EQ(lines.size(), sums.size()) << seed;
    int64_t total = 0;
    int64_t last = INT64_MAX;
    for (size_t rank = 0; rank < lines.size(); ++rank) {
      const std::string stack = split(lines[rank], ' ')[0];
      const auto [was, is] = sums.at(stack);
      EXPECT_EQ(lines[rank], fmt::format("{} {} {}", stack, was, is));
      EXPECT_EQ(report["stacks"][rank]["value"], is - was);
      EXPECT_EQ(report["stacks"][rank]["before"]["bytes"], was);
      EXPECT_LE(is - was, last);
      total += last = is - was;
    }
    EXPECT_EQ(report["total"], total);
    EXPECT_EQ(filtered ? report["left_out"]["bytes"] : json(0), left_out);
  }
}

TEST(Filters, SeeThroughWrappersGroupAndSayWhatTheyLeftOut) {
  RecordingBuilder b;
  const uint32_t lib = b.add_module("/lib/libx.so", "");
  const uint32_t malloc = b.frame({{"malloc"}}, lib);
  const uint32_t xmalloc = b.frame({{"util::xmalloc(unsigned long)"}}, lib);
  const uint32_t main = b.frame("main", "m.c", 1);
  b.leak(b.stack({malloc, xmalloc, b.frame({{"parse", "p.c", 7}, {"load", "l.c", 2}}), main}, 1),
         600);
  b.leak(b.stack({malloc, xmalloc, b.frame("parse", "p.c", 9), main}, 1), 300);
  b.leak(b.stack({malloc, b.frame("draw", "d.c", 3), main}, 1, proto::Stack::END_NO_RULE), 100);
  const auto folded = [&](const Options& options) { return b.render(Format::kFolded, options); };
  Options options{.allocator_functions = {"util::xmalloc", "absent"},
                  .grouping = Grouping::kFunction};
  EXPECT_EQ(folded(options), "parse 900\ndraw 100\n");
  EXPECT_THAT(pprof_traces(b, options), AllOf(HasSubstr("600B parse"), Not(HasSubstr("load"))));
  expect_json(b, options, R"json({"/group_by": "function", "/stack_count": 2,
    "/stacks/0/via": ["util::xmalloc(unsigned long)"], "/coverage/complete_share": 0.9})json");
  EXPECT_THAT(warnings_of(b, "message", options),
              ElementsAre(HasSubstr("--alloc-fn absent has no effect")));
  options.grouping = Grouping::kLine;
  EXPECT_EQ(folded(options), "parse (p.c:7) 600\nparse (p.c:9) 300\ndraw (d.c:3) 100\n");
  EXPECT_EQ(folded({.grouping = Grouping::kModule}), "libx.so 900\napp 100\n");

  EXPECT_EQ(folded({.ignore = "alloc"}), "[truncated];main;draw 100\n");
  expect_json(b, {.focus = "^load$"},
              R"({"/left_out": {"bytes": 400, "count": 2}, "/total": 600})");
  EXPECT_THAT(prose(b.render({.focus = "^load$"})), HasSubstr("(40.0% of live)"));
  EXPECT_THAT(b.render({.focus = "nothing"}), HasSubstr("No stack passes the filters"));
  EXPECT_THAT(error_of(b, {.focus = "f("}), AllOf(HasSubstr("--focus"), HasSubstr("missing )")));
  EXPECT_THAT(error_of(b, {.ignore = "(.{999}x|.{998}y)"}), HasSubstr("--ignore is too complex"));
  EXPECT_THAT(error_of(b, {.focus = std::string(5000, 'a')}), HasSubstr("limit of 4096"));
}

TEST(Text, PrefersTheProgramsFrames) {
  RecordingBuilder b;
  const uint32_t libc = b.add_module("/lib/libc.so.6", "bb02");
  std::vector<uint32_t> frames;
  frames.reserve(33);
  for (int depth = 0; depth < 30; ++depth)
    frames.push_back(b.frame({{fmt::format("io{}", depth)}}, libc));
  frames.push_back(b.frame("greet", "a.c", 1));
  frames.push_back(b.frame("run", "a.c", 2));
  frames.push_back(b.unnamed_frame(b.add_module("/lib/ld-linux-x86-64.so.2", "cc03"), 1, 1));
  set(b.leak(b.stack(frames), 4096).mutable_peak(), kMib, 256);
  EXPECT_THAT(prose(b.render()),
              AllOf(HasSubstr("29 io29 libc.so.6 30 greet"), Not(HasSubstr("io0")),
                    Not(HasSubstr("Unnamed frames")), HasSubstr("peaked at 1.0 MiB")));
}

}  // namespace
}  // namespace alloctrace::testing
