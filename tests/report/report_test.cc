#include "report/report.h"

#include <gmock/gmock.h>

#include "proto/uint128.h"
#include "report/function_names.h"
#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using proto::Process;
using report::Format;
using report::Unit;
using report::View;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr Format kFolded = Format::kFolded;

TEST(Options, AreReadInAnyCaseAndListTheChoices) {
  EXPECT_EQ(report::parse_view("SpaceTime"), View::kSpacetime);
  EXPECT_EQ(report::parse_view("failed\r"), View::kFailed);
  EXPECT_EQ(report::parse_format("JSON"), Format::kJson);
  EXPECT_EQ(report::parse_format("pprof"), Format::kPprof);
  EXPECT_EQ(report::parse_unit("Count"), Unit::kCount);
  EXPECT_THAT(report::parse_view("leaks").error().message,
              AllOf(HasSubstr("'leaks'"), HasSubstr("live, peak, allocated")));
  EXPECT_FALSE(report::parse_format(""));
}

TEST(Folded, ShowsInlinedCallsAddressesAndTruncation) {
  RecordingBuilder b;
  const uint32_t lib = b.add_module("/usr/lib/libz.so.1", "bb02");
  const uint32_t main = b.frame("main", "/src/m.c", 5);
  b.leak(b.stack({b.frame({{"grow", "/src/v.h", 3}, {"load", "/src/l.c", 9}}), main}), 400, 2);
  b.leak(b.stack({b.unnamed_frame(lib, 0x20, 0x1a20), b.unnamed_frame(lib, 0x30, {})}, 0,
                 proto::Stack::END_NO_RULE),
         300, 3);
  b.leak(b.stack({}, 0, proto::Stack::END_TABLE_FULL), 200, 4);
  b.leak(b.stack({b.frame("f<[u8; 4]>\nx", "a;b.rs", 1), main}), 0, 5);

  EXPECT_EQ(b.render(kFolded),
            "main;load;grow 400\n[truncated];libz.so.1+0x30;libz.so.1+0x1a20 300\n"
            "[truncated] 200\n");
  EXPECT_THAT(split(b.render(kFolded, {.unit = Unit::kCount, .lines = true})),
              ElementsAre("main (/src/m.c:5);f<[u8: 4]>\\x0ax (a:b.rs:1) 5", "[truncated] 4",
                          "[truncated];libz.so.1+0x30;libz.so.1+0x1a20 3",
                          "main (/src/m.c:5);load (/src/l.c:9);grow (/src/v.h:3) 2"));
}

TEST(Rows, MergeWhenTheyReadTheSame) {
  RecordingBuilder b;
  b.leak(b.stack({b.frame("malloc", "", 0), b.frame("f", "f.c", 1)}, 1), 10);
  b.leak(b.stack({b.frame("__libc_calloc", "", 0), b.frame("f", "f.c", 2)}, 1), 20);
  EXPECT_EQ(b.render(kFolded), "f 30\n");
  EXPECT_EQ(b.render(kFolded, {.lines = true}), "f (f.c:2) 20\nf (f.c:1) 10\n");
  expect_json(b, {}, R"({"/stacks/0/bytes": 30, "/stacks/0/count": 2,
    "/stacks/0/via": ["calloc", "malloc"], "/stacks/0/frames/0/line": 2,
    "/stacks/0/frames/0/other_places": true})");
  EXPECT_THAT(b.render(), HasSubstr("via calloc and malloc\n     0  f  f.c:2 and elsewhere"));
  EXPECT_THAT(b.render({.lines = true}), Not(HasSubstr("elsewhere")));
}

TEST(Rows, TieByTheOtherUnitAndThenByName) {
  RecordingBuilder b;
  for (const char* name : {"c", "a", "b"}) b.leak(b.stack_of({name}), 8);
  b.leak(b.stack_of({"z"}), 8, 2);
  EXPECT_EQ(b.render(kFolded), "z 8\na 8\nb 8\nc 8\n");
}

TEST(AllocatorFrames, AreLeftOutWithTheirWrappers) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"operator new(unsigned long)",
        "std::__new_allocator<int>::allocate(unsigned long, void const*)",
        "std::allocator_traits<std::allocator<int> >::allocate(std::allocator<int>&, unsigned "
        "long)",
        "f"},
       "f"},
      {{"void* std::__1::__libcpp_operator_new[abi:v15006]<unsigned long>(unsigned long)",
        "std::__1::allocator<char>::allocate[abi:v15006](unsigned long)", "f"},
       "f"},
      {{"__rdl_alloc", "__rustc::__rust_alloc_zeroed", "alloc::alloc::Global::alloc_impl",
        "<alloc::alloc::Global as core::alloc::Allocator>::allocate", "f"},
       "f"},
      {{"Pool::operator new(unsigned long)", "f"}, "f;Pool::operator new(unsigned long)"},
      {{"std::allocator<T>::construct()", "f"}, "f;std::allocator<T>::construct()"},
      {{"handler", "operator new(unsigned long)"}, "operator new(unsigned long);handler"},
      {{"operator new[](unsigned long)"}, "operator new[](unsigned long)"},
      {{}, "malloc"}};
  for (auto [callers, shown] : cases) {
    RecordingBuilder b;
    callers.insert(callers.begin(), "malloc");
    b.leak(b.stack_of(callers, 1), 1);
    EXPECT_EQ(b.render(kFolded), shown + " 1\n");
    EXPECT_EQ(split(b.render(kFolded, {.allocator_frames = true}), ';').size(), callers.size());
  }
}

TEST(AllocatorFrames, IncludeLibcMappingWrappers) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"__brk", "__GI___sbrk", "grow"})).mutable_mapped(), 8192, 1);
  set(b.usage(b.stack_of({"mmap64", "sysmalloc", "malloc", "big"}, 3)).mutable_mapped(), 4096, 1);
  EXPECT_EQ(b.render(kFolded, {.view = View::kMapped}), "grow 8192\nbig 4096\n");
  expect_json(b, {.view = View::kMapped}, R"({
    "/stacks/0/bytes": 8192, "/stacks/0/count": 1, "/stacks/0/via": ["sbrk"],
    "/stacks/1/bytes": 4096, "/stacks/1/count": 1, "/stacks/1/via": ["malloc"]})");
}

TEST(Processes, AreSummedOrSelectedAndAnExecRetiresWhatWasHeld) {
  RecordingBuilder b;
  b.process().set_fate(Process::FATE_REPLACED);
  b.add_process(100, "next");
  b.add_process(101, "child").set_namespace_pid(7);
  const uint32_t stack = b.stack_of({"f"});
  for (const auto& [index, bytes] : {std::pair{0, 1}, {1, 20}, {2, 300}}) {
    set(b.leak(stack, bytes, 1, index).mutable_mapped(), bytes, 1);
  }
  EXPECT_EQ(b.render(kFolded), "f 320\n");
  EXPECT_EQ(b.render(kFolded, {.view = View::kMapped}), "f 320\n");
  EXPECT_EQ(b.render(kFolded, {.view = View::kPeak}), "f 300\n");
  EXPECT_EQ(b.render(kFolded, {.selection = {.pid = 100}}), "f 20\n");
  EXPECT_EQ(b.render(kFolded, {.view = View::kAllocated, .selection = {.pid = 100}}), "f 21\n");
  expect_json(b, {}, R"({"/totals/live/bytes": 320, "/processes/0/totals/live/bytes": 0,
    "/processes/1/name": "next", "/processes/1/exit_code": 0,
    "/processes/2/namespace_pid": 7, "/processes/2/totals/live/bytes": 300})");
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("Process next (PID 100) exited with status 0"),
                    HasSubstr("2 processes running 3 programs"),
                    HasSubstr("93.8% of live: child (PID 101, 7 in its namespace)")));
  EXPECT_EQ(report::render(b.recording, {.selection = {.pid = 7}}).error().message,
            "PID 7 is not in the recording, which has 100 (next), 101 (child); the process that "
            "saw itself as 7 is 101");
}

TEST(Processes, AreSelectedByTheirProgramsNameOrPath) {
  RecordingBuilder b;
  b.process().set_executable("/src/test/bin/sh");
  b.add_process(101, "renamed").set_executable("/src/build/test[1] (deleted)");
  const uint32_t stack = b.stack_of({"f"});
  b.leak(stack, 1, 1, 0);
  b.leak(stack, 20, 1, 1);
  for (const char* pattern : {"test*", "test[1]", "build/*", "./build/test*", "/src/b*"})
    EXPECT_EQ(b.render(kFolded, {.selection = {.executable = pattern}}), "f 20\n") << pattern;
  EXPECT_EQ(report::render(b.recording, {.selection = {.executable = "renamed"}}).error().message,
            "no process matches --exe renamed in the recording, which has "
            "/src/build/test[1] (deleted), /src/test/bin/sh");
}

TEST(Spacetime, KeepsItsPrecisionOnShortRunsAndItsSizeOnLongOnes) {
  const auto folded = [](__uint128_t first, __uint128_t second) {
    RecordingBuilder b;
    proto::store(first, b.usage(b.stack_of({"a"})).mutable_byte_nanoseconds());
    proto::store(second, b.usage(b.stack_of({"b"})).mutable_byte_nanoseconds());
    return b.render(kFolded, {.view = View::kSpacetime});
  };
  constexpr __uint128_t kSecond = 1'000'000'000;
  EXPECT_EQ(folded(2'000'000 * kSecond, 5), "a 2000000\nb 1\n");
  EXPECT_EQ(folded(12'345'678, 1500), "a 0.012346\nb 0.000002\n");
  EXPECT_EQ(folded(72, 3), "a 0.000000072\nb 0.000000003\n");
  // 100 TB for 10,000,000 seconds.
  EXPECT_EQ(folded(kSecond * 100'000'000'000'000 * 10'000'000, 5000 * kSecond),
            "a 1000000000000000000000\nb 5000\n");
}

TEST(Text, ReadsAsDocumented) {
  RecordingBuilder b;
  b.process().add_arguments("app");
  b.process().add_arguments("--load");
  b.process().set_peak_ns(3'000'000'000);
  const uint32_t libc = b.add_module("/lib/libc.so.6", "bb02");
  const uint32_t start = b.unnamed_frame(libc, 0x249, 0x27249);
  const uint32_t malloc = b.frame({{"malloc"}}, libc);
  const uint32_t main = b.frame("main", "/src/main.c", 40);
  const uint32_t load = b.frame({{"grow", "/src/table.h", 12}, {"load", "/src/load.c", 88}});
  b.leak(b.stack({malloc, load, main, start}, 1), 3 << 20, 1500);
  b.leak(b.stack({malloc, b.frame({{"strdup"}}, libc), main, start}, 1), 1 << 20, 20);
  EXPECT_THAT(b.render({.details = true}), HasSubstr(R"(
Process    app (PID 100) exited with status 0
Command    app --load
Source     exact: every call to glibc; every mapping system call
Window     4.2 s, from the command's start at 2023-11-14 22:13:20 UTC until the target ended
Coverage   100% of bytes on complete stacks, 100% from named functions; 3 of 4 frames named
Totals     live      4.0 MiB in 1,520 blocks   peak      4.0 MiB in 1,520 blocks at 3.0 s
           allocated 4.0 MiB in 1,520 blocks   temporary none
           spacetime none                      mapped    none
           failed    none
)"));
  EXPECT_EQ("\n" + b.render(), R"(
app (PID 100) ended with 4.0 MiB of heap not freed. 75.0% of it comes from grow at table.h:12,
called by load at load.c:88.
The figures are exact. `alloctrace run --leaks` tells whether it was still reachable.

Process    app (PID 100) exited with status 0
Source     exact: every call to glibc
Window     4.2 s, from the command's start at 2023-11-14 22:13:20 UTC until the target ended
Totals     live 4.0 MiB, peak 4.0 MiB, allocated 4.0 MiB

Live heap (not freed at exit): 2 stacks
#1   75.0%  3.0 MiB in 1,500 blocks, via malloc
     0  grow  table.h:12 (inlined)
     1  load  load.c:88
     2  main  main.c:40
#2   25.0%  1.0 MiB in 20 blocks, via malloc
     0  strdup  libc.so.6
     1  main  main.c:40

More: alloctrace report --details, --view peak|allocated
)");
}

TEST(Text, FitsAScreenUnlessWholeStacksAreAskedFor) {
  RecordingBuilder b;
  const std::string arguments = "<std::pair<" + std::string(300, 'T') + ", int> >";
  const std::string name = "Caché::insert" + arguments + "(Key" + arguments + " const&)";
  for (int row = 0; row < 200; ++row) {
    std::vector<std::string> functions{"std::_Vector_base<int>::_M_allocate()",
                                       "std::vector<int>::push_back(int)", name};
    for (int depth = 0; depth < 60; ++depth) functions.push_back("step" + std::to_string(depth));
    functions[40] = "caller" + std::to_string(row);
    b.leak(b.stack_of(functions), 1000 - row);
  }
  b.recording.mutable_modules(0)->set_path("/usr/lib/libcache.so");
  b.process().add_arguments(std::string(500, 'x'));
  for (const size_t columns : {80, 100, 160}) {
    const std::string text = b.render({.columns = columns});
    EXPECT_LE(split(text).size(), 40) << text;
    EXPECT_GE(split(text).size(), 34) << text;
    for (const std::string& line : split(text)) EXPECT_LE(report::width(line), columns) << line;
    EXPECT_THAT(text, AllOf(HasSubstr("Caché::insert<...>(Key<...> const&)"),
                            HasSubstr("push_back"), Not(HasSubstr("_M_allocate")),
                            HasSubstr("40  caller0"), HasSubstr("more stacks")));
  }
  EXPECT_THAT(b.render({.top = 2}),
              AllOf(HasSubstr(name), HasSubstr("62  step59"), HasSubstr("caller1"),
                    Not(HasSubstr("caller2")), HasSubstr("198 more stacks")));
}

TEST(Text, LeavesAnonymousNamespacesOutOfBareNames) {
  EXPECT_EQ(report::without_signature("void shop::(anonymous namespace)::fill<int>(int)"),
            "shop::fill");
  EXPECT_EQ(report::without_signature("(anonymous namespace)::fill()"), "fill");
}

TEST(Text, ShortensNamesAtTheirBrackets) {
  EXPECT_EQ(report::shorten_function("Tree<Alpha, Beta>::operator<<(Stream<char>&, int)", 30),
            "Tree<...>::operator<<(...)");
  EXPECT_EQ(report::shorten_function("(anonymous namespace)::f(int, long, char)", 30),
            "(anonymous namespace)::f(...)");
  EXPECT_EQ(report::shorten_function("<Vec<LongTypeName> as Clone>::clone", 30),
            "<Vec<...> as Clone>::clone");
  EXPECT_EQ(report::shorten_function("αβγδεζηθικλμνξοπ", 9), "αβ...νξοπ");
}

TEST(Text, SaysFirstWhatMakesTheFiguresDoubtful) {
  RecordingBuilder b;
  b.leak(b.stack_of({"f"}), 10);
  EXPECT_THAT(warnings_of(b, "kind"), ElementsAre());

  proto::Allocator& jemalloc = *b.process().add_allocators();
  jemalloc = proto::make_allocator(proto::Allocator::KIND_JEMALLOC);
  jemalloc.set_problem("it has no symbols");
  b.process().mutable_allocators(0)->set_late_ns(30'000'000);
  *b.add_process(101, "server").add_allocators() = proto::make_allocator(proto::Allocator::KIND_GO);
  b.add_process(102, "static").clear_allocators();
  b.add_process(103, "static").clear_allocators();
  b.process().set_lost_events(1200);
  b.recording.mutable_losses()->set_events(1200);
  b.recording.mutable_losses()->set_side_band_records(1);
  EXPECT_THAT(warnings_of(b, "kind"),
              ElementsAre("allocator_not_covered", "go_heap", "no_allocator", "probes_late",
                          "events_lost", "side_band_lost"));
  expect_json(b, {}, R"({"/losses/events": 1200, "/losses/side_band_records": 1,
    "/processes/0/allocators/0/late_ns": 30000000})");
  const std::vector<std::string> warnings = warnings_of(b, "message");
  EXPECT_THAT(
      warnings,
      ElementsAre(StartsWith("jemalloc is not covered in app (PID 100): it has no symbols."),
                  StartsWith("The Go heap of server (PID 101) is seen only as mappings"),
                  HasSubstr("found in static (PID 102) and 1 other process"),
                  HasSubstr("30 ms late"), HasSubstr("lost 1,200 events"),
                  HasSubstr("lost 1 record of code")));
  const std::string text = prose(b.render());
  EXPECT_THAT(text, AllOf(StartsWith("Warning: " + warnings[0]), Not(HasSubstr("not freed")),
                          HasSubstr("not seen to be freed")));
  for (const std::string& warning : warnings)
    EXPECT_LT(text.find("Warning: " + warning), text.find("Process ")) << warning;
  EXPECT_THAT(warnings_of(b, "kind", {.selection = {.pid = 101}}),
              ElementsAre("go_heap", "side_band_lost"));

  b.recording.mutable_losses()->set_events(1205);
  expect_json(b, {.selection = {.pid = 101}},
              R"({"/losses/events": 5, "/warnings/1/kind": "events_lost"})");
}

TEST(Text, StatesWhatASampledCaptureCannotKnow) {
  RecordingBuilder b;
  b.recording.set_origin(proto::Recording::ORIGIN_CAPTURE);
  b.recording.set_sample_bytes(512 << 10);
  b.process().set_predates_window(true);
  b.process().set_start_anonymous_bytes(1 << 30);
  b.process().set_unmatched_frees(42);
  b.process().set_fate(Process::FATE_KILLED);
  b.process().set_signal(9);
  b.leak(b.stack_of({"f"}), 3000).set_live_variance(300 * 300);
  b.leak(b.stack({b.unnamed_frame(0, 1, 1)}, 0, proto::Stack::END_DEPTH_LIMIT), 1000)
      .set_live_variance(400 * 400);
  expect_json(b, {}, R"({"/processes/0/signal": 9, "/source/sample_bytes": 524288,
    "/totals/live/standard_error_bytes": 500, "/coverage/earlier_anonymous_bytes": 1073741824,
    "/coverage/unmatched_frees": 42, "/coverage/complete_share": 0.75,
    "/coverage/named_share": 0.75, "/stacks/1/end": "depth_limit"})");
  EXPECT_THAT(prose(b.render({.details = true})),
              AllOf(HasSubstr("killed by SIGKILL"), HasSubstr("sampled once per 512.0 KiB"),
                    HasSubstr("(+/- 980 B)"), HasSubstr("1.0 GiB of anonymous memory"),
                    HasSubstr("42 frees of older blocks"),
                    HasSubstr("75.0% of bytes on complete stacks, 75.0% from named"),
                    HasSubstr("[truncated] at the depth limit")));
}

TEST(Text, ShowsMappingsWhenThereIsNoHeapToShow) {
  RecordingBuilder b;
  set(b.usage(b.stack_of({"runtime.sysMap"})).mutable_mapped(), 1 << 20, 1);
  EXPECT_THAT(b.render(), AllOf(HasSubstr("of address space mapped"), HasSubstr("sysMap")));
  EXPECT_THAT(b.render({.view = View::kLive}),
              HasSubstr("No heap allocation was seen in the window. Try --view mapped."));
  EXPECT_EQ(b.render(kFolded), "");

  set(b.usage(b.stack_of({"f"})).mutable_allocated(), 10, 1);
  EXPECT_THAT(prose(b.render()), AllOf(HasSubstr("was freed"), HasSubstr("Try --view allocated")));
  EXPECT_THAT(*report::render({}, {}), HasSubstr("none was recorded"));
}

TEST(Text, ListsTheLatestRefusals) {
  RecordingBuilder b;
  const uint32_t stack = b.stack_of({"calloc", "reserve"}, 1);
  set(b.usage(stack).mutable_failed(), UINT64_MAX, 9);
  set(b.usage(stack).mutable_failed(), UINT64_MAX, 1);
  for (uint64_t second = 1; second <= 9; ++second) {
    proto::Refusal& refusal = *b.process().add_refusals();
    refusal.set_time_ns(second * 1'000'000'000);
    refusal.set_bytes(second == 9 ? UINT64_MAX : second << 30);
    refusal.set_call(proto::Refusal::CALL_HEAP);
    refusal.set_error_number(ENOMEM);
  }
  expect_json(b, {.view = View::kFailed}, R"({"/totals/failed/count": 10,
    "/processes/0/refusals/7/time_ns": 8000000000, "/processes/0/refusals/7/bytes": 8589934592,
    "/processes/0/refusals/7/error": "ENOMEM", "/processes/0/refusals/7/caller/name": "reserve"})");
  EXPECT_THAT(b.render({.view = View::kFailed}),
              AllOf(HasSubstr("32.0 EiB in 10 requests"), Not(HasSubstr("at 1.0 s")),
                    HasSubstr("at 8.0 s: calloc of 8.0 GiB, ENOMEM, from reserve"),
                    HasSubstr("calloc of an impossible size")));
  EXPECT_EQ(b.render(kFolded, {.view = View::kFailed}), "reserve 36893488147419103230\n");
}

TEST(Text, EndsWithHowToGetMoreNames) {
  RecordingBuilder b;
  const uint32_t lib = b.add_module("/usr/lib/libsqlite3.so.0", "cc03");
  b.recording.mutable_modules(1)->set_package("libsqlite3-0:amd64");
  b.recording.mutable_modules(1)->set_problem("its debug file is of another build");
  const uint32_t jit = b.add_module("[anon]", "");
  b.recording.mutable_modules(2)->set_kind(proto::Module::KIND_ANONYMOUS);
  b.leak(b.stack({b.unnamed_frame(lib, 1, 0x51),
                  b.unnamed_frame(jit, 0x7f00, {}, proto::Frame::UNNAMED_GENERATED_CODE)}),
         1);
  EXPECT_THAT(prose(b.render()),
              AllOf(HasSubstr("libsqlite3.so.0+0x51"), HasSubstr("[anon]+0x7f00"),
                    HasSubstr("(build ID cc03): stripped: its debug file is of another build"),
                    HasSubstr("install libsqlite3-0-dbgsym"), HasSubstr("write a perf map")));
}

}  // namespace
}  // namespace alloctrace::testing
