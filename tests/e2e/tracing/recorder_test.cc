// The recorder counts every call on its whole stack, with BPF beside it and without.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <map>

#include "base/files.h"
#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

using proto::Process;
using proto::Recording;

// Whether its heartbeat has slept again, and so has beaten, since this call.
std::function<bool()> heartbeat_moves(const Child& tracer) {
  const auto sleeps = [tasks = "/proc/" + std::to_string(tracer.pid()) + "/task"] {
    for (const auto& task : std::filesystem::directory_iterator(tasks)) {
      const std::string status = read_file(task.path() / "status", 1 << 16).value_or("");
      const std::string_view label = "\nvoluntary_ctxt_switches:";
      if (status.starts_with("Name:\theartbeat"))
        return std::stol(status.substr(status.find(label) + label.size()));
    }
    return 0L;
  };
  return [sleeps, before = sleeps()] { return sleeps() > before + 2; };
}

class Recorder : public ::testing::TestWithParam<Source> {
 protected:
  void SetUp() override {
    if (GetParam() == Source::kUnprivileged) return;
    REQUIRE_ROOT();
  }

  static Traced trace(const Words& command, const Words& flags = {},
                      const Words& environment = {}) {
    return trace_run(command, flags, environment, GetParam());
  }

  static void expect_recorded(const Traced& traced, Stacks stacks = Stacks::kComplete) {
    expect_ledger(traced, stacks);
    const nlohmann::json report = json_of(traced);
    EXPECT_EQ(report.at("source").at("heap_from"), "in_process");
    EXPECT_EQ(report.at("warnings"), nlohmann::json::array());
    EXPECT_EQ(traced.report("folded").find("liballoctrace"), std::string::npos);
  }

  Words tracer_command(const Words& command, const Words& flags = {}) const {
    return run_command(command, file_, flags, GetParam());
  }
  Traced finish(Child& tracer) const {
    const Outcome outcome = tracer.finish();
    return {outcome, outcome, file_};
  }

  ScratchDir scratch_;
  std::string file_ = scratch_.path("a.alloctrace");
};

INSTANTIATE_TEST_SUITE_P(By, Recorder, ::testing::Values(Source::kDefault, Source::kUnprivileged));

TEST_P(Recorder, GivesEveryHeapView) {
  for (const char* name : {"standard_calls", "whole_pages", "zero_sizes", "heap_refusals", "peak",
                           "temporaries", "spacetime", "trading_threads"}) {
    SCOPED_TRACE(name);
    expect_recorded(trace(scenario({name})));
  }
  expect_recorded(trace(scenario({"realloc_race"}), {},
                        {"GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"}));
}

TEST_P(Recorder, CountsEachCallOfEachSharedAllocatorOnce) {
  for (const std::string name : {"glibc", "jemalloc", "tcmalloc", "mimalloc"}) {
    SCOPED_TRACE(name);
    const Traced traced = trace({fixture(name + "_shared"), "every_call", name});
    expect_recorded(traced);
    EXPECT_TRUE(traced.allocator(name).value().covered());
  }
  expect_recorded(trace({fixture("glibc_shared"), "every_call", "jemalloc"}, {},
                        {"LD_PRELOAD=libjemalloc.so.2"}));
  expect_recorded(trace({fixture("musl_shared"), "standard_calls"}));
}

TEST_P(Recorder, WalksAwkwardStacksToTheirRoots) {
  for (const Words& command :
       {scenario({"awkward_frames"}), scenario({"constructor"}), scenario({"recursion", "128"}),
        hooked({"small_stacks"}), hooked({"signals_inside_hooks"}),
        scenario({"jump_out_of_allocator"})}) {
    SCOPED_TRACE(command.at(1));
    expect_recorded(trace(command));
  }
}

TEST_P(Recorder, SurvivesStacksThatItCannotWalk) {
  for (const Words& command : {scenario({"switch_stacks"}), scenario({"recursion", "1000"}),
                               hooked({"junk_frame_pointers"})}) {
    SCOPED_TRACE(command.at(1));
    expect_recorded(trace(command), Stacks::kMayBeTruncated);
  }
}

TEST_P(Recorder, NeverTakesOneStackForAnother) {
  expect_recorded(trace(hooked({"one_stack_pointer"})));
  expect_recorded(trace(scenario({"two_plugins", fixture("plugin_a.so"), fixture("plugin_b.so")})));
}

TEST(RecorderAlone, KeepsMoreStacksThanItHasIdsFor) {
  const Traced traced = trace_run(hooked({"many_stacks"}), {}, {}, Source::kUnprivileged);
  expect_nothing_lost(traced);
  // A ledger's usual check would take long over so many.
  std::map<std::string, Sum> sums;
  const Selection all = traced.stacks();
  for (const Selection::Row& row : all.rows()) {
    const Words functions = all.functions(row);
    const auto walker = std::ranges::find(functions, "walk_every_path");
    if (walker == functions.end() || walker == functions.begin()) continue;
    sums[*std::prev(walker)].bytes += row.usage->allocated().bytes();
    ++sums[*std::prev(walker)].count;
  }
  for (const LedgerEntry& entry : traced.ledger()) {
    EXPECT_EQ(sums[entry.function].bytes, entry.least_bytes);
    EXPECT_EQ(sums[entry.function].count, 1U << 15) << "one stack for each path";
  }
}

TEST_P(Recorder, KeepsUpWithAThousandThreadsThatStartAtOnce) {
  expect_recorded(trace(hooked({"threads_at_once", "1000"})));
}

TEST_P(Recorder, SeesCallsThatPreloadingAloneWouldMiss) {
  expect_recorded(trace(hooked({"malloc_by_handle"})));
  expect_recorded(trace(hooked({"deep_bound", fixture("plugin_a.so")})));
}

TEST_P(Recorder, KeepsChildrenApart) {
  for (const Words& command :
       {scenario({"forked_child"}), hooked({"fork_without_handlers"}), hooked({"fork_undumpable"}),
        scenario({"replaced_by_exec", fixture("fixed_address")}),
        scenario({"spawned_children", fixture("fixed_address")}),
        scenario({"process_storm", fixture("fixed_address"), fixture("scenarios")})}) {
    SCOPED_TRACE(command.at(1));
    expect_recorded(trace(command));
  }
}

TEST_P(Recorder, FollowsEveryKindOfExecWithAClearedEnvironment) {
  const Traced traced = trace(hooked({"every_exec", fixture("fixed_address")}));
  expect_recorded(traced);
  EXPECT_EQ(std::ranges::count(traced.recording.processes(), "fixed_address", &Process::name), 16);
}

TEST_P(Recorder, IsNotInTheEnvironmentOrAmongTheLibraries) {
  for (const Words& command :
       {Words{"env", "-i", "A=b", "env"}, Words{"env", "-i", "LD_PRELOAD=libm.so.6", "env"},
        Words{"printenv", "LD_PRELOAD", "ALLOCTRACE_RECORDER"},
        Words{"sh", "-c", "ldd /bin/sh | cut -d '(' -f 1"}}) {
    EXPECT_EQ(trace(command).target.out, run(command).out) << command.back();
  }
  expect_recorded(trace(hooked({"environment_in_place"}), {}, {"LD_PRELOAD=libm.so.6"}));
}

TEST_P(Recorder, GoesOnUnderASeccompAllowlist) {
  expect_recorded(trace(scenario({"under_allowlist"})));
}

TEST_P(Recorder, TakesNothingOfALimitThatTheProgramSets) {
  ASSERT_EQ(run(hooked({"near_address_limit"})).status, 0);
  expect_recorded(trace(hooked({"near_address_limit"})));
}

TEST_P(Recorder, SamplesWithinTheStatedError) {
  const Traced traced = trace(scenario({"tiny_and_huge"}), {"--sampler", "--sample-bytes", "4096",
                                                            "--heap-source", "in-process"});
  expect_nothing_lost(traced);
  const LedgerEntry truth = traced.ledger().at(0);
  const Selection stacks = traced.stacks().through(truth.function);
  double variance = 0;
  for (const Selection::Row& row : stacks.rows()) variance += row.usage->live_variance();
  const auto bytes = static_cast<double>(truth.least_bytes);
  EXPECT_GT(variance, 0);
  EXPECT_LT(std::sqrt(variance), 0.02 * bytes);
  EXPECT_NEAR(static_cast<double>(stacks.sum("live").bytes), bytes, 5 * std::sqrt(variance));
  EXPECT_EQ(trace(scenario({"temporaries"}), {"--sample-bytes", "1"}).stacks().sum("live").bytes,
            trace(scenario({"temporaries"})).stacks().sum("live").bytes);
}

TEST_P(Recorder, LeavesAWholeRecordingOfAKilledProgram) {
  const Traced traced = trace(hooked({"killed_at_once"}));
  EXPECT_EQ(traced.tracer.status, 128 + SIGKILL);
  expect_nothing_lost(traced);
  expect_entry(traced, traced.ledger().at(0));
  EXPECT_EQ(traced.recording.processes(0).signal(), uint32_t{SIGKILL});
}

TEST_P(Recorder, FollowsADaemonToItsEnd) {
  Child tracer(tracer_command(hooked({"daemonise"})));
  ASSERT_TRUE(tracer.await("serving") && tracer.await("waiting for hooked (PID")) << tracer.err();
  const Traced traced = finish(tracer);
  expect_recorded(traced);
  EXPECT_EQ(traced.recording.ending(), Recording::ENDING_TARGET_EXITED);
}

TEST_P(Recorder, SavesADaemonsFiguresOnInterrupt) {
  Child tracer(tracer_command(hooked({"daemonise"})));
  ASSERT_TRUE(tracer.await("serving") && tracer.await("waiting for")) << tracer.err();
  tracer.signal(SIGINT);
  ASSERT_TRUE(eventually([&] { return !tracer.running(); }));
  const Traced traced = finish(tracer);
  expect_recorded(traced);
  EXPECT_EQ(traced.recording.ending(), Recording::ENDING_STOPPED);
  EXPECT_EQ(traced.recording.processes().rbegin()->fate(), Process::FATE_RUNNING);
}

TEST_P(Recorder, LeavesADaemonBehindOnRequest) {
  Child tracer(tracer_command(hooked({"daemonise"}), {"--no-wait"}));
  ASSERT_TRUE(eventually([&] { return !tracer.running(); }));
  EXPECT_TRUE(eventually([&] { return tracer.out().find("serving") != std::string::npos; }));
  EXPECT_EQ(finish(tracer).tracer.status, 0);
}

TEST_P(Recorder, WaitsForATracerThatIsBehind) {
  expect_recorded(trace(hooked({"flood_on_request"})));
}

TEST_P(Recorder, RunsOnWhileTheTracerIsStoppedAndCountsWhatThatLoses) {
  Child tracer(tracer_command(hooked({"flood_on_request"})));
  ASSERT_TRUE(tracer.await("ready") && tracer.pause());
  tracer.send("\n");
  ASSERT_TRUE(tracer.await("flooded"));
  tracer.signal(SIGCONT);
  ASSERT_TRUE(eventually(heartbeat_moves(tracer)));
  const Traced traced = finish(tracer);
  EXPECT_EQ(traced.tracer.status, 0);
  expect_entry(traced, traced.ledger().at(0));
  // Each pair that is missing is two events, but for one that the gap may have split.
  const auto missing = static_cast<uint64_t>(traced.ledger().at(2).count) -
                       traced.stacks().through("flood").sum("allocated").count;
  EXPECT_GT(missing, 0U);
  EXPECT_NEAR(traced.recording.losses().events(), 2 * missing, 1);
  EXPECT_EQ(json_of(traced).at("warnings").at(0).at("kind"), "events_lost");
}

TEST_P(Recorder, RunsOnWhenTheTracerIsKilled) {
  Child tracer(tracer_command(Words{"sh", "-c", R"("$@" && /bin/echo finished)", "sh"} +
                              hooked({"flood_on_request"})));
  ASSERT_TRUE(tracer.await("ready"));
  tracer.signal(SIGKILL);
  tracer.finish();
  EXPECT_TRUE(eventually([&] { return tracer.out().ends_with("finished\n"); })) << tracer.out();
}

TEST_P(Recorder, ReportsARingThatTheProgramHasOverwritten) {
  const Traced traced = trace(hooked({"overwrite_ring"}));
  EXPECT_EQ(traced.target.out, "finished\n");
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_GT(traced.recording.losses().events(), 0U);
}

TEST(RecorderWithBpf, FollowsAProgramThatGivesUpRoot) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(hooked({"change_user"}), {}, {}, Source::kDefault);
  expect_ledger(traced);
  EXPECT_EQ(json_of(traced).at("source").at("heap_from"), "in_process");
}

// BPF sees the recorder's frames, mappings and pages too.
TEST(RecorderWithBpf, LeavesTheOtherViewsAsTheyAreWithProbes) {
  REQUIRE_ROOT();
  for (const char* name : {"wrapped_mappings", "pages_without_faults", "refusals"}) {
    SCOPED_TRACE(name);
    const Traced traced = trace_run(scenario({name}), {}, {}, Source::kDefault);
    expect_ledger(traced);
    for (const proto::Module& module : traced.recording.modules())
      EXPECT_FALSE(module.path().ends_with("liballoctrace.so"));
  }
  const auto mapped_by_malloc = [](Source source) {
    return trace_run(scenario({"tiny_and_huge"}), {}, {}, source)
        .stacks()
        .through("tiny_and_huge")
        .where([](const Selection::Row& row) { return row.stack->allocator_frames() > 1; })
        .sum("mapped")
        .bytes;
  };
  EXPECT_GT(mapped_by_malloc(Source::kDefault), 5U << 20);
  EXPECT_EQ(mapped_by_malloc(Source::kDefault), mapped_by_malloc(Source::kProbes));
}

TEST(RecorderAlone, SaysWhichViewsNeedBpf) {
  const Traced traced = trace_run(scenario({"one_leak"}), {}, {}, Source::kUnprivileged);
  const nlohmann::json report = json_of(traced);
  EXPECT_EQ(report.at("source").at("mappings"), "none");
  const ScratchDir scratch;
  for (const char* view : {"mapped", "resident"}) {
    EXPECT_TRUE(report.at("totals").at(view).is_null());
    const Outcome refused =
        run({kCliProgram, "report", scratch.write("a", traced.encoded), "--view", view});
    EXPECT_EQ(refused.status, 1);
    EXPECT_NE(refused.err.find("needs BPF"), std::string::npos) << refused.err;
  }
}

// The container has namespaces of its own and no real root, and the loader takes no such path.
TEST(RecorderAlone, WorksForNobodyInAContainerFromAFolderWithASpace) {
  REQUIRE_ROOT();
  namespace fs = std::filesystem;
  const ScratchDir scratch;
  const fs::path prefix = scratch.path("my tools");
  for (const char* folder : {"bin", "lib"}) fs::create_directories(prefix / folder);
  fs::copy_file(kCliProgram, prefix / "bin/alloctrace");
  fs::copy_file(ALLOCTRACE_BIN_DIR "/../lib/liballoctrace.so", prefix / "lib/liballoctrace.so");
  fs::copy_file(fixture("scenarios"), prefix / "scenarios");
  fs::permissions(scratch.path(), fs::perms::all);
  const Words nobody{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"};
  const Words container{"unshare", "--map-root-user", "--pid", "--net", "--fork", "--mount-proc"};
  for (const Words& before : {nobody, nobody + container}) {
    const std::string file = scratch.path(std::to_string(before.size()));
    const Outcome outcome =
        run(before + Words{prefix / "bin/alloctrace", "run", "--leaks", "-o", file, "--", "env",
                           prefix / "scenarios", "forked_child"});
    const Traced traced(outcome, outcome, file);
    expect_ledger(traced);
    EXPECT_EQ(json_of(traced).at("warnings"), nlohmann::json::array());
  }
}

}  // namespace
}  // namespace alloctrace::testing
