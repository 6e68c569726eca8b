// Every format, and every chart, against the exact sums of a run that was played through the model.
#include "proto/gzip.h"
#include "proto/uint128.h"
#include "tests/report/charts/chart_readers.h"
#include "tests/report/charts/replayed_run.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using report::Format;

constexpr uint64_t kMonthNs = 31ULL * 24 * 3600 * 1'000'000'000;
constexpr Workload kMonthLongRun{.seed = 1,
                                 .duration_ns = kMonthNs,
                                 .largest_block = 8ULL << 30,
                                 .calls = 20'000,
                                 .stacks = 200};

// The area under the run's blocks within one range of time.
Value area_between(const std::vector<ReplayedRun::Block>& blocks, uint64_t from, uint64_t to) {
  Value area = 0;
  for (const ReplayedRun::Block& block : blocks) {
    if (block.start_ns >= to || block.end_ns <= from) continue;
    area += Value{block.bytes} * (std::min(to, block.end_ns) - std::max(from, block.start_ns));
  }
  return area;
}

void expect_tables_agree(const ReplayedRun& run, std::optional<uint32_t> pid) {
  const PageData page(rendered(run.recording, Format::kHtml));
  const auto snapshots =
      read_massif(rendered(run.recording, Format::kMassif, {.selection = {.pid = pid}}));
  for (const View view :
       {View::kLive, View::kPeak, View::kAllocated, View::kTemporary, View::kSpacetime}) {
    const char* name = kViewNames.at(static_cast<size_t>(view));
    SCOPED_TRACE(name);
    const Options options{.view = view, .selection = {.pid = pid}, .top = 1000, .details = true};
    const auto in = [&](Format format) { return rendered(run.recording, format, options); };
    const bool seconds = view == View::kSpacetime;
    const Ranking ranking = read_folded(in(Format::kFolded), seconds);
    const std::string by_stack = printed(SumsByStack(ranking.begin(), ranking.end()));

    // heap_peak_test.cc has the peak of several processes.
    if (view != View::kPeak || pid || run.recording.processes_size() == 1)
      expect_sums_agree(run.exact_sums(view, pid), ranking, seconds);
    expect_text_agrees(in(Format::kText), ranking, options);
    EXPECT_EQ(printed(read_json(in(Format::kJson), seconds)), printed(ranking));
    EXPECT_EQ(printed(page.ranking(name, pid)), printed(ranking));
    Profile profile;
    ASSERT_TRUE(profile.ParseFromString(proto::gunzip(in(Format::kPprof), SIZE_MAX).value_or("")));
    EXPECT_EQ(printed(read_pprof(profile)), by_stack);
    if (view != View::kLive && view != View::kPeak) continue;
    if (view == View::kPeak) {
      EXPECT_TRUE(uint64_t{page.scope(pid)["chart"]["peak"]["bytes"]} == sum_of(ranking));
    }

    const auto snapshot = view == View::kLive
                              ? snapshots.end() - 1
                              : std::ranges::find_if(snapshots, &MassifSnapshot::peak);
    ASSERT_NE(snapshot, snapshots.end());
    EXPECT_EQ(printed(snapshot->stacks), by_stack);
    EXPECT_TRUE(snapshot->bytes == sum_of(ranking));
  }
}

// `exact` is the run's true spacetime, and `table` the ranking that is reported for it.
void expect_bands_agree(const PageData& page, const json& chart, const SumsByStack& exact,
                        const Ranking& table) {
  const size_t bands = chart["bands"].size();
  ASSERT_EQ(bands, std::min<size_t>(10, table.size()));
  EXPECT_EQ(chart["balanced"], true);
  std::vector<Value> areas(bands + 1);
  for (const json& point : chart["points"]) {
    ASSERT_EQ(point["bands"].size(), bands + 1);
    Value sum = 0;
    for (size_t band = 0; band <= bands; ++band) {
      sum += area_of(point["bands"][band]);
      areas[band] += area_of(point["bands"][band]);
    }
    EXPECT_TRUE(sum == area_of(point["area"])) << point;
    Value within_other = 0;
    for (const json& slice : point["others"]) within_other += area_of(slice[1]);
    EXPECT_TRUE(within_other <= area_of(point["bands"][bands])) << point;
  }

  Ranking drawn;
  Ranking expected;
  for (size_t band = 0; band < bands; ++band) {
    drawn.emplace_back(page.folded(chart["bands"][band]), areas[band]);
    expected.emplace_back(table[band].first, exact.at(table[band].first));
  }
  drawn.emplace_back("other", areas[bands]);
  expected.emplace_back("other", sum_of(exact) - sum_of(expected));
  EXPECT_EQ(printed(drawn), printed(expected));
}

// A snapshot is the mean of its point, at its middle, in whole bytes.
void expect_massif_areas_agree(const std::string& massif, uint64_t start_ns,
                               const SumsByStack& exact, const Ranking& table) {
  std::vector<MassifSnapshot> snapshots = read_massif(massif);
  EXPECT_TRUE(std::ranges::is_sorted(snapshots, {}, &MassifSnapshot::time_ns));
  EXPECT_LE(snapshots.size(), 100);
  snapshots.pop_back();
  std::map<std::string, double> areas;
  auto edge_ns = static_cast<double>(start_ns);
  for (const MassifSnapshot& snapshot : snapshots) {
    EXPECT_TRUE(sum_of(snapshot.stacks) == snapshot.bytes);
    if (snapshot.peak) continue;
    const double length_ns = 2 * (snapshot.time_ns - edge_ns);
    edge_ns += length_ns;
    for (const auto& [stack, bytes] : snapshot.stacks) {
      areas[stack] += static_cast<double>(bytes) * length_ns;
    }
  }
  for (size_t band = 0; band < std::min<size_t>(10, table.size()); ++band) {
    const auto area = static_cast<double>(exact.at(table[band].first));
    EXPECT_NEAR(areas[table[band].first], area, area / 200) << table[band].first;
  }
}

void expect_charts_agree(const ReplayedRun& run, const Options& options, const SumsByStack& exact) {
  Options spacetime = options;
  spacetime.view = View::kSpacetime;
  const Ranking table = read_folded(rendered(run.recording, Format::kFolded, spacetime), true);
  const PageData page(rendered(run.recording, Format::kHtml, options));
  const json& chart = page.scope()["chart"];
  expect_bands_agree(page, chart, exact, table);
  expect_massif_areas_agree(rendered(run.recording, Format::kMassif, options),
                            chart["points"][0]["start_ns"], exact, table);
}

class Agreement : public ::testing::TestWithParam<Workload> {};

TEST_P(Agreement, HoldsAcrossFormatsAndCharts) {
  ReplayedRun run = replay(GetParam());
  std::vector<std::optional<uint32_t>> choices{std::nullopt};
  if (GetParam().processes > 1) choices.emplace_back(ReplayedRun::kFirstPid + 1);
  for (const std::optional<uint32_t> pid : choices) {
    SCOPED_TRACE(pid.value_or(0));
    expect_tables_agree(run, pid);
    expect_charts_agree(run, {.selection = {.pid = pid}}, run.exact_sums(View::kSpacetime, pid));
  }

  const SumsByStack whole = run.exact_sums(View::kSpacetime, {});
  SumsByStack focused = whole;
  std::erase_if(focused, [](const auto& row) { return row.first.find("step1") == row.first.npos; });
  expect_charts_agree(run, {.focus = "step1"}, focused);

  SumsByStack by_function;
  for (const auto& [stack, area] : whole) by_function[split(stack, ';').back()] += area;
  expect_charts_agree(run, {.grouping = report::Grouping::kFunction}, by_function);

  // As in recordings from before spans listed any stack.
  for (proto::Process& process : *run.recording.mutable_processes()) {
    for (proto::TimelineSpan& span : *process.mutable_timeline()) span.clear_bands();
  }
  expect_charts_agree(run, {}, whole);
}

INSTANTIATE_TEST_SUITE_P(Runs, Agreement,
                         ::testing::Values(kMonthLongRun,
                                           Workload{2, kMonthNs, 1ULL << 34, 6000, 120, 4},
                                           Workload{3, 900'000'000, 100'000, 3000, 60, 3},
                                           Workload{4, 3'000'000'000, 1 << 20, 400, 7, 1}),
                         [](const auto& run) { return fmt::format("Seed{}", run.param.seed); });

TEST(MonthLongRun, IsDrawnWhereAndWhenItHappened) {
  const ReplayedRun run = replay(kMonthLongRun);
  ASSERT_TRUE(sum_of(run.exact_sums(View::kAllocated, {})) > Value{10} << 40);
  ASSERT_TRUE(sum_of(run.exact_sums(View::kSpacetime, {})) > UINT64_MAX);
  const PageData page(rendered(run.recording, Format::kHtml));
  const json& chart = page.scope()["chart"];
  ASSERT_GE(chart["points"].size(), 64);
  EXPECT_EQ(chart["points"].back()["end_ns"], kMonthNs);
  EXPECT_TRUE(uint64_t{chart["peak"]["bytes"]} == sum_of(run.exact_sums(View::kPeak, {})));

  const std::string largest = page.folded(chart["bands"][0]);
  std::vector<ReplayedRun::Block> of_largest = run.blocks;
  std::erase_if(of_largest, [&](const auto& block) { return block.stack != largest; });
  Value misplaced = 0;
  for (const json& point : chart["points"]) {
    EXPECT_TRUE(area_of(point["area"]) ==
                area_between(run.blocks, point["start_ns"], point["end_ns"]));
    const Value truth = area_between(of_largest, point["start_ns"], point["end_ns"]);
    misplaced += truth - std::min(truth, area_of(point["bands"][0]));
  }
  // The page owns up to all that it may have put in the wrong place.
  EXPECT_TRUE(misplaced <= area_of(chart["placed_area"]));
  EXPECT_LT(static_cast<double>(misplaced),
            0.1 * static_cast<double>(area_between(of_largest, 0, kMonthNs)));
}

TEST(Massif, IsReadByMsPrint) {
  ReplayedRun run = replay(
      {.seed = 5, .duration_ns = 40'000'000, .largest_block = 1 << 20, .calls = 500, .stacks = 30});
  for (std::string& text : *run.recording.mutable_strings()) {
    if (text.starts_with("step")) text += "::{lambda()#1}";
  }
  const ScratchDir dir;
  const std::string file = dir.write("massif.out", rendered(run.recording, Format::kMassif));
  const Outcome printout = testing::run({"/usr/bin/ms_print", file}, {}, {"TMPDIR=" + dir.path()});
  ASSERT_EQ(printout.status, 0) << printout.err;
  EXPECT_EQ(printout.err, "");
  const std::string peak =
      format_count(static_cast<uint64_t>(sum_of(run.exact_sums(View::kPeak, {}))));
  EXPECT_THAT(printout.out, HasSubstr(" (peak)"));
  EXPECT_THAT(printout.out, HasSubstr(fmt::format("100.00% ({}B) (heap allocation", peak)));
  EXPECT_THAT(printout.out, HasSubstr("(int)::{lambda()_1} (app.c:"));
}

TEST(Massif, RefusesWhatItCannotShow) {
  const RecordingBuilder b;
  const auto refusal = [&](Options options) {
    options.format = Format::kMassif;
    const auto text = report::render(b.recording, options);
    return text ? "" : text.error().message;
  };
  EXPECT_THAT(refusal({.view = View::kMapped}), HasSubstr("massif has no mapped view"));
  EXPECT_THAT(refusal({.unit = Unit::kCount}), HasSubstr("only bytes"));
  EXPECT_THAT(refusal({.base = &b.recording}), HasSubstr("cannot show a comparison"));
  EXPECT_EQ(refusal({}), "");
}

TEST(Chart, OwnsUpToATimelineThatContradictsItsStacks) {
  RecordingBuilder b;
  const uint32_t stack = b.stack_of({"f"});
  proto::store(5000, b.leak(stack, 10).mutable_byte_nanoseconds());
  for (const uint64_t end_ns : {0, 10, 10, 20}) {
    proto::TimelineSpan& span = *b.process().add_timeline();
    span.set_end_ns(end_ns);
    proto::store(100, span.mutable_byte_nanoseconds());
    span.add_bands()->set_stack(stack);
    proto::store(100, span.mutable_bands(0)->mutable_byte_nanoseconds());
  }
  const PageData page(b.render(Format::kHtml));
  EXPECT_EQ(page.scope()["chart"]["balanced"], false);
  EXPECT_EQ(page.scope()["chart"]["points"].size(), 2);
}

}  // namespace
}  // namespace alloctrace::testing
