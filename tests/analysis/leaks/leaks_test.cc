#include <gmock/gmock.h>
#include <sys/personality.h>

#include <csignal>
#include <map>
#include <regex>
#include <sstream>

#include "base/files.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/support/eventually.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;

// Bytes and blocks.
using Figure = std::pair<uint64_t, uint64_t>;
using Classes = std::map<std::string, Figure>;

Classes classes_of(const Selection& selection) {
  Classes classes{{"definitely lost", {}},
                  {"indirectly lost", {}},
                  {"possibly lost", {}},
                  {"still reachable", {}}};
  const auto add = [&](const char* name, const proto::Amount& amount) {
    classes[name].first += amount.bytes();
    classes[name].second += amount.count();
  };
  for (const Selection::Row& row : selection.rows()) {
    add("definitely lost", row.usage->definitely_lost());
    add("indirectly lost", row.usage->indirectly_lost());
    add("possibly lost", row.usage->possibly_lost());
    add("still reachable", row.usage->still_reachable());
  }
  return classes;
}

Figure figure(const Traced& traced, const char* name) { return classes_of(traced.stacks())[name]; }

Figure suppressed(const Traced& traced) {
  const proto::Amount& amount = traced.recording.processes(0).leak_scan().suppressed();
  return {amount.bytes(), amount.count()};
}

std::string memcheck(const Words& command, const Words& flags = {}) {
  const Outcome outcome = run(Words{"/usr/bin/valgrind", "--leak-check=full", "--fair-sched=yes",
                                    "--run-libc-freeres=no", "--run-cxx-freeres=no"} +
                              flags + command);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.err;
}

Classes classes_in(std::string log) {
  std::erase(log, ',');
  const std::regex line(R"((\w+ lost|still reachable): (\d+) bytes in (\d+) blocks)");
  Classes classes;
  for (std::sregex_iterator at(log.begin(), log.end(), line), end; at != end; ++at) {
    classes[(*at)[1]] = {std::stoull((*at)[2]), std::stoull((*at)[3])};
  }
  return classes;
}

// A pointer whose lower half was overwritten by a small number points just past a multiple of
// 4 GiB. With random addresses, a large heap now and then has a block there.
Traced check(const Words& command, const Words& flags = {}, Source source = Source::kDefault) {
  const int before = personality(ADDR_NO_RANDOMIZE);
  EXPECT_NE(before, -1);
  Traced traced = trace_run(command, Words{"--leaks"} + flags, {}, source);
  personality(before);
  return traced;
}

Words heaps(const Words& words) { return Words{fixture("heaps")} + words; }

// The loader's table for each thread has an entry of 16 bytes for the recorder's own variables.
Classes classes_without_recorder(const Traced& traced) {
  Classes classes = classes_of(traced.stacks());
  if (traced.recording.processes(0).heap_source() != proto::Process::HEAP_SOURCE_IN_PROCESS)
    return classes;
  for (const auto& [name, tables] : classes_of(traced.stacks().through("_dl_allocate_tls")))
    classes[name].first -= 16 * tables.second;
  return classes;
}

void expect_as_memcheck(const Words& command) {
  const std::string log = memcheck(command);
  for (const Source source : {Source::kDefault, Source::kProbes, Source::kUnprivileged}) {
    SCOPED_TRACE(::testing::PrintToString(source));
    const Traced traced = check(command, {}, source);
    EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
    EXPECT_EQ(traced.recording.processes(0).leak_scan().problem(), "");
    EXPECT_EQ(classes_without_recorder(traced), classes_in(log))
        << log << traced.stacks().describe();
  }
}

class AsMemcheck : public ::testing::TestWithParam<const char*> {};

TEST_P(AsMemcheck, InBytesAndBlocks) {
  REQUIRE_ROOT();
  expect_as_memcheck(heaps({GetParam(), "1048576"}));
}

INSTANTIATE_TEST_SUITE_P(Classes, AsMemcheck,
                         ::testing::Values("lists", "cycles", "interior_pointers", "thread_locals",
                                           "running_threads", "stale_pointers", "stack_left_overs",
                                           "exit_while_holding", "own_mappings"),
                         [](const auto& test) { return test.param; });

TEST(Classes, OfCxxObjectsAreMemchecks) {
  REQUIRE_ROOT();
  expect_as_memcheck({fixture("objects"), "objects"});
}

TEST(Classes, ABlockLostInAClosedDriverIsNamed) {
  REQUIRE_ROOT();
  const Words command = heaps({"closed_driver", fixture("libdriver.so")});
  const Traced traced = check(command);
  // Whether memcheck finds ld.so's own table reachable or possibly lost changes with the paths.
  auto expected = classes_in(memcheck(command));
  for (const char* name : {"definitely lost", "indirectly lost"}) {
    EXPECT_EQ(classes_of(traced.stacks())[name], expected[name]) << name;
  }
  EXPECT_EQ(classes_of(traced.stacks().through("open_device"))["definitely lost"], Figure(72, 1));
}

TEST(Classes, AreTheSameWithAStaticGlibc) {
  REQUIRE_ROOT();
  for (const char* name : {"stale_pointers", "thread_locals"}) {
    const Traced traced = check({fixture("heaps_static"), name});
    EXPECT_EQ(figure(traced, "definitely lost"),
              classes_of(traced.stacks().through("block"))["definitely lost"]);
    EXPECT_EQ(classes_of(traced.stacks().through("block")),
              classes_of(check(heaps({name})).stacks().through("block")))
        << name;
  }
}

TEST(Classes, ALargeReachableHeapIsReportedAsThatWithItsOwner) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"long_lists", "200000", "0"}), {"--error-exitcode", "23"});
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_EQ(figure(traced, "still reachable"), Figure(200000 * 24, 200000));
  EXPECT_THAT(traced.tracer.err, HasSubstr("reachable"));
  EXPECT_THAT(traced.tracer.err, HasSubstr("long_lists"));
}

TEST(Classes, ALongLostListHasOneHead) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"long_lists", "0", "200000"}));
  EXPECT_EQ(figure(traced, "definitely lost"), Figure(32, 1));
  EXPECT_EQ(figure(traced, "indirectly lost"), Figure(199999 * 32, 199999));
}

TEST(Classes, AHugeReservationIsReadOnlyWhereItWasTouched) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"own_mappings", std::to_string(uint64_t{256} << 30)}));
  EXPECT_EQ(figure(traced, "still reachable"), Figure(77, 1));
  EXPECT_EQ(figure(traced, "definitely lost"), Figure(88, 1));
}

TEST(Processes, AChildsBlockMayHangFromAnInheritedOne) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"forked_child"}));
  ASSERT_EQ(traced.recording.processes_size(), 2);
  Classes child = classes_of(traced.stacks().of(traced.recording.processes(1)));
  EXPECT_EQ(child["still reachable"], Figure(1111, 1));
  EXPECT_EQ(child["definitely lost"], Figure(2222, 1));
  EXPECT_EQ(figure(traced, "still reachable"), Figure(1111 + 24, 2));
}

TEST(Processes, AThreadsExecIsNoExit) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"exec_from_thread"}));
  ASSERT_EQ(traced.recording.processes_size(), 2);
  EXPECT_FALSE(traced.recording.processes(0).has_leak_scan());
  EXPECT_EQ(classes_of(traced.stacks()), classes_of(check(heaps({"lists"})).stacks()));
}

TEST(Processes, TheLastThreadNeedNotBeTheMainOne) {
  REQUIRE_ROOT();
  EXPECT_EQ(figure(check(heaps({"main_thread_first"})), "definitely lost"), Figure(55, 1));
}

TEST(Processes, ThreadsThatAllExitAtOnceKeepTheirStatus) {
  REQUIRE_ROOT();
  const Traced traced = check(
      {"sh", "-c", "for i in 1 2 3 4 5; do $0 racing_exits; done; exit $?", fixture("heaps")});
  EXPECT_EQ(traced.tracer.status, 7) << traced.tracer.err;
  EXPECT_EQ(classes_of(traced.stacks().through("block"))["definitely lost"], Figure(5 * 66, 5));
}

TEST(Processes, SignalsArriveAndAKilledProcessIsScannedWithAWarning) {
  REQUIRE_ROOT();
  const Traced traced = check(heaps({"signalled"}));
  EXPECT_EQ(traced.tracer.status, 128 + SIGTERM);
  EXPECT_EQ(traced.target.out, fmt::format("handled {}\n", SIGUSR1));
  EXPECT_EQ(figure(traced, "definitely lost"), Figure(66, 1));
  EXPECT_THAT(traced.recording.processes(0).leak_scan().problem(), HasSubstr("signal 15"));
}

TEST(Processes, OutliveAKilledTracer) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  Child tracer(run_command({"sh", "-c", "echo ready; read word; echo $word"},
                           scratch.path("a.alloctrace"), {"--leaks"}));
  ASSERT_TRUE(tracer.await("ready")) << tracer.err();
  tracer.signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return !tracer.running(); }));
  tracer.send("alive\n");
  ASSERT_TRUE(eventually([&] { return tracer.out() != "ready\n"; }));
  EXPECT_EQ(tracer.out(), "ready\nalive\n");
}

TEST(Processes, AnAllocatorWhoseMemoryIsNotKnownIsScannedWithAWarning) {
  REQUIRE_ROOT();
  const Traced traced = check({fixture("heaps_jemalloc"), "long_lists", "1000", "0"});
  EXPECT_EQ(classes_of(traced.stacks().through("list"))["still reachable"], Figure(24000, 1000));
  EXPECT_EQ(traced.recording.processes(0).leak_scan().problem(), "");
  const Traced other =
      check(Words{"env", "LD_PRELOAD=libmimalloc.so.2"} + heaps({"long_lists", "1000", "0"}));
  EXPECT_THAT(other.recording.processes(1).leak_scan().problem(), HasSubstr("mimalloc"));
}

TEST(Processes, JemallocsBlocksAreScannedUpToTheirUsableSize) {
  REQUIRE_ROOT();
  const Traced traced =
      check({fixture("heaps_jemalloc"), "pointers_in_slack"}, {"--error-exitcode", "23"});
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_GT(traced.stacks().through("pointers_in_slack").sum("live").count, 1 + 4100 / 8U);
}

TEST(ErrorExitcode, IsForLostBlocksAlone) {
  REQUIRE_ROOT();
  EXPECT_EQ(check(heaps({"cycles"}), {"--error-exitcode", "23"}).tracer.status, 23);
  EXPECT_EQ(check(heaps({"exit_while_holding"}), {"--error-exitcode", "23"}).tracer.status, 0);
  EXPECT_EQ(check(heaps({"no_such_scenario"}), {"--error-exitcode", "23"}).tracer.status, 64);
}

TEST(ErrorExitcode, IsAlsoForAProcessThatWasNotScanned) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("a.alloctrace");
  const Outcome outcome =
      run(run_command({"sh", "-c", "sleep 600 &"}, file,
                      {"--leaks", "--no-wait", "--error-exitcode", "23", "--suppressions",
                       scratch.write("all.supp", "leak:*\n")}));
  EXPECT_EQ(outcome.status, 23);
  EXPECT_THAT(outcome.err, HasSubstr("still running"));
}

Traced check_with(const Words& command, const Words& files) {
  const ScratchDir scratch;
  Words flags{"--error-exitcode", "23"};
  for (const std::string& text : files) {
    flags = flags + Words{"--suppressions", scratch.write(std::to_string(flags.size()), text)};
  }
  return check(command, flags);
}

TEST(Suppressions, ThatValgrindGeneratedMatchHere) {
  REQUIRE_ROOT();
  for (const Words& command : {Words{fixture("objects"), "objects"}, heaps({"running_threads"})}) {
    std::istringstream log(memcheck(command, {"--gen-suppressions=all"}));
    std::string rules;
    for (std::string line; std::getline(log, line);) {
      if (!line.starts_with("==")) rules += line + "\n";
    }
    const Traced traced = check_with(command, {rules});
    EXPECT_EQ(traced.tracer.status, 0) << rules << traced.tracer.err;
    EXPECT_EQ(figure(traced, "possibly lost"), Figure()) << rules << traced.stacks().describe();
    EXPECT_NE(figure(traced, "still reachable"), Figure());
  }
}

// Only half of the rules are given at a time, so one that matched too much would show.
TEST(Suppressions, ThatValgrindGeneratedForInlinedCallsMatchTheirOwnBlocks) {
  REQUIRE_ROOT();
  std::istringstream log(memcheck({fixture("inlined")}, {"--gen-suppressions=all"}));
  std::map<uint64_t, std::string> rules;  // by the size of the block
  uint64_t bytes = 0;
  for (std::string line; std::getline(log, line);) {
    if (!line.starts_with("==")) {
      rules[bytes] += line + "\n";
    } else if (line.find(" in loss record ") != std::string::npos) {
      std::erase(line, ',');
      bytes = std::stoull(line.substr(line.find(' ')));
    }
  }
  // The lambda and Crate::operator() have the same rule, as valgrind names them alike.
  ASSERT_EQ(rules[4], rules[256]);
  constexpr uint64_t kSome = 1 + 4 + 16 + 64 + 256 + 1024;
  for (const auto& [sizes, source] :
       {std::pair{kSome, Source::kProbes}, {2047 - kSome, Source::kDefault}}) {
    std::string chosen;
    for (const auto& [size, rule] : rules) chosen += (size & sizes) != 0 ? rule : "";
    const ScratchDir scratch;
    const Traced traced =
        check({fixture("inlined")}, {"--suppressions", scratch.write("rules", chosen)}, source);
    EXPECT_EQ(suppressed(traced).first, sizes) << chosen << traced.stacks().describe();
  }
}

TEST(Suppressions, MatchWhatTheySayAndNoMore) {
  REQUIRE_ROOT();
  const auto rule = [](const std::string& body) {
    return "{\nname\nMemcheck:Leak\n" + body + "\n}\n";
  };
  constexpr Figure kRingUp(8, 1);
  constexpr Figure kConstructor(10, 1);
  const std::vector<std::pair<Words, Figure>> cases{
      {{rule("fun:_Znw*\nfun:_ZN4shop4Till7ring_up*")}, kRingUp},
      {{rule("obj:*/vgpreload_memcheck*\nfun:_ZN4shop4TillC*\nobj:*/objec?s")}, kConstructor},
      {{rule("fun:_Znwm\nfun:main"), rule("match-leak-kinds: possible\n...\nfun:*ring_up*"),
        rule("...\nfun:_ZN4shop4Till4ringE*"), rule("fun:_ZneRK4ItemS1_"),
        "leak:^Till\nleak:ring_up$\n"},
       {}},
      {{"\xef\xbb\xbf# notes\r\n{\r\n a\r\n Memcheck:Param\r\n write(buf)\r\n fun:*\r\n}\r\n",
        "{\r\n b\r\n memcheck:leak\r\n ...\r\n fun:shop::Till::Till()\r\n}", "leak:Till::ring*p"},
       {18, 2}}};
  for (const auto& [files, expected] : cases) {
    const Traced traced = check_with({fixture("objects"), "objects"}, files);
    EXPECT_EQ(suppressed(traced), expected) << files[0] << traced.stacks().describe();
    EXPECT_EQ(traced.tracer.status, expected.second == 2 ? 0 : 23) << files[0];
  }
}

TEST(Suppressions, AreCheckedBeforeTheCommandRuns) {
  const ScratchDir scratch;
  const std::vector<std::pair<std::string, const char*>> cases{
      {"leak:a\n\nrace:b\n", "bad.supp:3: expected '{' or 'leak:PATTERN', but found 'race:b'"},
      {"{\r\nname\r\nMemcheck:Leak\r\nfun:a\r\n", "bad.supp:4: expected"},
      {"{\nMemcheck:Leak\nfun:a\n}\n", "bad.supp:3: expected a tool and a kind"},
      {"{\nname\nMemcheck:Leak\nmatch-leak-kinds: lost\n...\n}\n", "bad.supp:4: expected a list"},
      {"{\nname\nMemcheck:Leak\n}\n", "bad.supp:4: expected 'fun:'"},
      {std::string("\xff\xfel\0e\0", 6), "UTF-16"},
      {std::string((16 << 20) + 1, '#'), "16"}};
  for (const auto& [text, message] : cases) {
    const Outcome outcome =
        run(run_command({"echo", "ran"}, scratch.path("a.alloctrace"),
                        {"--leaks", "--suppressions", scratch.write("bad.supp", text)}));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST(Flags, ThatCannotWorkAreUsageErrors) {
  for (const Words& flags :
       {Words{"--leaks", "--sample-bytes", "512K"}, Words{"--error-exitcode", "1"},
        Words{"--suppressions", "/dev/null"}, Words{"--leaks", "--error-exitcode", "256"}}) {
    const Outcome outcome = run(run_command({"echo", "ran"}, "/dev/null", flags));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(flags[flags.size() - 2]));
  }
}

}  // namespace
}  // namespace alloctrace::testing
