// JSON and pprof, and that every format agrees with sums kept by the test.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "base/units.h"
#include "proto/gzip.h"
#include "proto/pprof.pb.h"
#include "proto/uint128.h"
#include "report/json/writer.h"
#include "tests/report/format_readers.h"
#include "tests/report/json_report.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using report::Format;
using ::testing::AllOf;
using ::testing::ElementsAre;

Profile profile_of(const RecordingBuilder& b, const Options& options = {}) {
  Profile profile;
  EXPECT_TRUE(profile.ParseFromString(
      proto::gunzip(b.render(Format::kPprof, options), SIZE_MAX).value_or("not gzip")));
  return profile;
}

std::vector<std::string> types_of(const Profile& profile) {
  std::vector<std::string> types;
  for (const auto& type : profile.sample_type()) {
    types.push_back((type.type() == profile.default_sample_type() ? "*" : "") +
                    text_at(profile, type.type()) + "/" + text_at(profile, type.unit()));
  }
  return types;
}

RecordingBuilder small_program() {
  RecordingBuilder b;
  const uint32_t lib = b.add_module("/lib/libz.so", "bb02");
  const uint32_t inlined = b.frame({{"std::allocator<int>::allocate(unsigned long)", "a.h", 1},
                                    {"grow", "v.h", 3},
                                    {"load \"x\\y\"", "l.c", 9}});
  const uint32_t malloc = b.frame({{"malloc"}}, lib);
  proto::Usage& usage = b.leak(b.stack({malloc, b.unnamed_frame(lib, 0x20, 0x1020)}, 1), 500, 5);
  set(usage.mutable_allocated(), 900, 9);
  set(b.usage(b.stack({malloc, inlined}, 1)).mutable_allocated(), 70, 7);
  b.recording.mutable_losses()->set_events(3);
  return b;
}

TEST(Json, KeepsItsSchema) {
  RecordingBuilder b = small_program();
  proto::TimelineSpan& span = *b.process().add_timeline();
  span.set_end_ns(9);
  span.set_max_live_bytes(600);
  proto::Refusal& refusal = *b.process().add_refusals();
  refusal.set_stack(1);
  refusal.set_call(proto::Refusal::CALL_MMAP);
  refusal.set_error_number(ENOMEM);

  expect_json(b, {.view = View::kAllocated}, R"({
    "/schema_version": 1, "/view": "allocated", "/unit": "bytes", "/total": 970, "/stack_count": 2,
    "/window": {"origin": "run", "start_unix_ns": 1700000000000000000, "duration_ns": 4200000000,
                "ending": "target_exited"},
    "/source/heap": "exact", "/source/mappings": "syscalls",
    "/losses": {"events": 3, "processes": 0, "blocks": 0, "side_band_records": 0},
    "/warnings/0/kind": "events_lost",
    "/coverage/complete_share": 1, "/coverage/unnamed_modules/0/module": "/lib/libz.so",
    "/totals/live": {"bytes": 500, "count": 5},
    "/totals/spacetime": {"byte_nanoseconds": 0, "block_nanoseconds": 0},
    "/processes/0/fate": "exited", "/processes/0/exit_code": 0, "/processes/0/signal": null,
    "/processes/0/allocators/0/name": "glibc", "/processes/0/totals/allocated/count": 16,
    "/processes/0/timeline/0/max_live_bytes": 600, "/processes/0/refusals/0/call": "mmap",
    "/processes/0/refusals/0/error": "ENOMEM", "/processes/0/refusals/0/caller/name": "grow",
    "/stacks": [
      {"value": 900, "bytes": 900, "count": 9, "pids": [100], "via": ["malloc"],
       "truncated": false, "end": "root", "frames": [
        {"name": "libz.so+0x1020", "module": "/lib/libz.so", "unnamed": "no_symbol",
         "build_id": "bb02", "elf_address": "0x1020", "file_offset": "0x20"}]},
      {"value": 70, "bytes": 70, "count": 7, "pids": [100], "via": ["malloc"],
       "truncated": false, "end": "root", "frames": [
        {"name": "grow", "module": "/usr/bin/app", "file": "v.h", "line": 3, "inlined": true},
        {"name": "load \"x\\y\"", "module": "/usr/bin/app", "file": "l.c", "line": 9}]}]})");

  const json top = json_of(b, {.view = View::kAllocated, .top = 1});
  EXPECT_EQ(top["stacks"].size(), 1);
  EXPECT_EQ(top["total"], 970);
}

TEST(Json, IsExactIn128BitsAndEscapesText) {
  using report::Json;
  const Json written =
      Json::object({{"most", ~__uint128_t{0}},
                    {"least", -(__int128_t{1} << 100)},
                    {"text", "a\"\\\n\x01é"},
                    {"list", Json::array({true, std::optional<int>(), 0.5, Json::object()})}});
  EXPECT_EQ(written.text(), R"({"most":340282366920938463463374607431768211455,)"
                            R"("least":-1267650600228229401496703205376,)"
                            R"("text":"a\"\\\u000a\u0001é","list":[true,null,0.5,{}]})");
}

TEST(Pprof, FollowsTheScrapersConventions) {
  const RecordingBuilder b = small_program();
  const Profile profile = profile_of(b);
  EXPECT_THAT(types_of(profile), ElementsAre("alloc_objects/count", "alloc_space/bytes",
                                             "inuse_objects/count", "*inuse_space/bytes"));
  EXPECT_EQ(types_of(profile_of(b, {.view = View::kAllocated, .unit = Unit::kCount}))[0],
            "*alloc_objects/count");
  EXPECT_THAT(types_of(profile_of(b, {.view = View::kPeak})),
              ElementsAre("peak_objects/count", "*peak_space/bytes"));
  EXPECT_EQ(text_at(profile, profile.period_type().type()), "space");
  ASSERT_EQ(profile.comment_size(), 1);
  EXPECT_THAT(text_at(profile, profile.comment(0)), HasSubstr("lost 3 events"));

  ASSERT_EQ(profile.mapping_size(), 2);
  EXPECT_EQ(text_at(profile, profile.mapping(0).filename()), "/usr/bin/app");
  EXPECT_EQ(text_at(profile, profile.mapping(1).build_id()), "bb02");
  EXPECT_TRUE(profile.mapping(1).has_functions());
  const auto expect_sequential = [](const auto& items) {
    for (int i = 0; i < items.size(); ++i) EXPECT_EQ(items[i].id(), i + 1);
  };
  expect_sequential(profile.mapping());
  expect_sequential(profile.location());
  expect_sequential(profile.function());

  ASSERT_EQ(profile.sample_size(), 2);
  EXPECT_THAT(profile.sample(0).value(), ElementsAre(9, 900, 5, 500));
  EXPECT_THAT(profile.sample(1).value(), ElementsAre(7, 70, 0, 0));
  const ScratchDir dir;
  const Outcome raw = run(
      {"/usr/bin/go", "tool", "pprof", "-raw", dir.write("heap.pb.gz", b.render(Format::kPprof))});
  EXPECT_THAT(raw.out, AllOf(HasSubstr("pid:[100] process:[app]"), HasSubstr("M=1 grow v.h:3"),
                             HasSubstr("load \"x\\y\" l.c:9"), HasSubstr("M=2 libz.so+0x1020"),
                             HasSubstr("/usr/bin/app aa01 [FN]")))
      << raw.err;
}

TEST(Pprof, NeverOverflowsSilently) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"f"})).mutable_failed(), UINT64_MAX, 1);
  const auto bytes = report::render(b.recording, {.view = View::kFailed, .format = Format::kPprof});
  ASSERT_FALSE(bytes);
  EXPECT_THAT(bytes.error().message,
              AllOf(HasSubstr("18446744073709551615"), HasSubstr("--unit count")));
  const Profile counts = profile_of(b, {.view = View::kFailed, .unit = Unit::kCount});
  EXPECT_THAT(types_of(counts), ElementsAre("*failed_objects/count"));
  EXPECT_THAT(text_at(counts, counts.comment(0)), HasSubstr("failed_space is left out"));
}

// A recording of few names, so that many stacks merge and tie, with what it should report.
struct RandomProgram {
  RecordingBuilder b;
  std::array<std::array<SumsByStack, 2>, kViewNames.size()> sums;  // by view and unit

  explicit RandomProgram(uint32_t seed) : random_(seed) {
    const std::vector<std::pair<std::string, std::string>> names{
        {"main", "main"},
        {"f(int, char) const", "f(int, char) const"},
        {"a;b", "a:b"},
        {"a:b", "a:b"},
        {"two\nlines 7", "two\\x0alines 7"},
        {"\"quoted\\\"", "\"quoted\\\""},
        {"\xff\x1b[2J", "\\xff\\x1b[2J"},
        {"函数<T>::{lambda()#1}", "函数<T>::{lambda()#1}"}};
    std::vector<std::pair<uint32_t, std::string>> frames{{b.unnamed_frame(0, 1, 2), "app+0x2"}};
    for (uint32_t line = 1; line < 12; ++line) {
      const auto& [inner, inner_shown] = names[below(names.size())];
      const auto& [outer, outer_shown] = names[below(names.size())];
      frames.emplace_back(b.frame(inner, "a.c", line), inner_shown);
      frames.emplace_back(b.frame({{inner, "a.h", line}, {outer, "a.c", line}}),
                          fmt::format("{};{}", outer_shown, inner_shown));
    }
    b.add_process(101, "child");
    b.add_process(102, "shell").set_fate(proto::Process::FATE_REPLACED);
    const uint32_t malloc = b.frame("malloc", "", 0);
    for (int i = 0; i < 40; ++i) {
      const bool truncated = below(5) == 0;
      std::string shown = truncated ? "[truncated]" : "";
      std::vector<uint32_t> stack{malloc};
      for (uint64_t depth = 1 + below(2); depth > 0; --depth) {
        const auto& [frame, text] = frames[below(frames.size())];
        stack.insert(stack.begin() + 1, frame);
        shown += (shown.empty() ? "" : ";") + text;
      }
      const uint32_t index =
          b.stack(stack, 1, truncated ? proto::Stack::END_NO_RULE : proto::Stack::END_ROOT);
      for (int process = 0; process < 3; ++process) {
        if (below(2) == 0) use(index, process, shown, seed);
      }
    }
    for (int process = 0; process < 3; ++process) hold_peak_throughout(b.process(process));
  }

 private:
  // So the peak of them all is the sum of their own.
  static void hold_peak_throughout(proto::Process& process) {
    proto::TimelineSpan& span = *process.add_timeline();
    for (const proto::Usage& usage : process.usage())
      span.set_live_bytes(span.live_bytes() + usage.peak().bytes());
    span.set_max_live_bytes(span.live_bytes());
    span.set_end_ns(1);
    process.set_end_ns(1);
    proto::store(span.live_bytes(), span.mutable_byte_nanoseconds());
  }

  uint64_t below(uint64_t limit) { return random_() % limit; }

  void use(uint32_t stack, int process, const std::string& shown, uint32_t seed) {
    // From a few bytes for microseconds to terabytes for a year.
    const uint64_t most_bytes = std::array{4ULL, 1ULL << 20, 1ULL << 44}[seed % 3];
    const uint64_t most_ns = std::array{1ULL << 12, 1ULL << 30, 1ULL << 55, 1ULL << 22}[seed % 4];
    proto::Usage& usage = b.usage(stack, process);
    const std::array<proto::Amount*, kViewNames.size()> amounts{usage.mutable_live(),
                                                                usage.mutable_peak(),
                                                                usage.mutable_allocated(),
                                                                usage.mutable_temporary(),
                                                                nullptr,
                                                                usage.mutable_mapped(),
                                                                usage.mutable_failed()};
    for (size_t view = 0; view < amounts.size(); ++view) {
      if (below(4) == 0) continue;
      Value bytes = 1 + below(most_bytes);
      Value count = 1 + below(3);
      if (amounts[view] != nullptr) {
        set(amounts[view], bytes, count);
      } else {
        const uint64_t ns = 1 + below(most_ns);
        proto::store(bytes *= ns, usage.mutable_byte_nanoseconds());
        proto::store(count *= ns, usage.mutable_block_nanoseconds());
      }
      const bool held = View(view) == View::kLive || View(view) == View::kMapped;
      if (held && process == 2) continue;
      sums[view][0][shown] += bytes;
      sums[view][1][shown] += count;
    }
  }

  std::mt19937_64 random_;
};

TEST(Formats, AgreeOnTotalsAndRanking) {
  for (uint32_t seed = 0; seed < 12; ++seed) {
    const RandomProgram program(seed);
    for (size_t view = 0; view < kViewNames.size(); ++view) {
      for (size_t unit = 0; unit < 2; ++unit) {
        SCOPED_TRACE(fmt::format("seed {}, view {}, unit {}", seed, kViewNames[view], unit));
        const Options options{.view = View(view), .unit = Unit(unit), .top = 1000, .details = true};
        const bool seconds = options.view == View::kSpacetime;
        const Ranking ranking = read_folded(program.b.render(Format::kFolded, options), seconds);
        expect_sums_agree(program.sums[view][unit], ranking, seconds);
        EXPECT_EQ(printed(read_json(program.b.render(Format::kJson, options), seconds)),
                  printed(ranking));
        EXPECT_EQ(printed(read_pprof(profile_of(program.b, options))),
                  printed(SumsByStack(ranking.begin(), ranking.end())));
        expect_text_agrees(program.b.render(options), ranking, options);
      }
    }
  }
}

TEST(Formats, AgreeWithGoToolPprof) {
  const RandomProgram program(5);
  const ScratchDir dir;
  for (size_t view = 0; view < kViewNames.size(); ++view) {
    for (size_t unit = 0; unit < 2; ++unit) {
      SCOPED_TRACE(fmt::format("view {}, unit {}", kViewNames[view], unit));
      const Options options{.view = View(view), .unit = Unit(unit)};
      const bool seconds = options.view == View::kSpacetime;
      const Profile profile = profile_of(program.b, options);
      const Outcome top =
          run({"/usr/bin/go", "tool", "pprof", "-top", "-nodefraction=0",
               "-unit=" + text_at(profile, profile.sample_type(default_column(profile)).unit()),
               dir.write("profile.pb.gz", program.b.render(Format::kPprof, options))});
      ASSERT_EQ(top.status, 0) << top.err;

      const Ranking ranking = read_folded(program.b.render(Format::kFolded, options), seconds);
      SumsByStack expected;  // by innermost function
      for (const auto& [stack, value] : ranking) expected[split(stack, ';').back()] += value;
      SumsByStack flat;
      for (std::string line : split(top.out.substr(top.out.find("cum%\n") + 5))) {
        if (line.ends_with("inline)")) line.erase(line.rfind(" ("));
        const Value value = parse_value(line.substr(line.find_first_not_of(' ')), false);
        if (value == 0) continue;
        flat[folded_name(line.substr(line.rfind("%  ") + 3))] += value * pprof_step(profile);
      }
      EXPECT_EQ(printed(flat), printed(expected)) << top.out;
      EXPECT_THAT(top.out,
                  HasSubstr(fmt::format("100% of {}", sum_of(ranking) / pprof_step(profile))));
    }
  }
}

}  // namespace
}  // namespace alloctrace::testing
