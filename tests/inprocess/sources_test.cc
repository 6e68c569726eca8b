// Which source `run`, `capture` and the agent choose, and what they say of it.
#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "tests/daemon/http/harness.h"
#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

using proto::WatchedProcess;

constexpr uint64_t kKeptBytes = 20 << 20;

// Its blocks of a mebibyte are then sure to be sampled.
const Words kSampledEnvironment{kPreload, "ALLOCTRACE_SAMPLE_BYTES=16K"};

class Service {
 public:
  explicit Service(const Words& environment, const Words& command = {fixture("c_only"), "serve"})
      : child_(command, environment) {
    EXPECT_TRUE(child_.await("ready"));
  }

  pid_t pid() const { return child_.pid(); }

  // Returns what it has printed so far.
  std::string call(const char* letter) {
    child_.send(letter);
    EXPECT_TRUE(child_.await(fmt::format("done {}.", ++calls_))) << child_.err();
    return child_.out();
  }

 private:
  Child child_;
  int calls_ = 0;
};

Traced dump(const Daemon& daemon, pid_t pid) {
  const ScratchDir scratch;
  const std::string file = scratch.path("dump.alloctrace");
  return {daemon.cli({"dump", "--pid", std::to_string(pid), "-o", file}), {}, file};
}

uint64_t kept_bytes(const Traced& traced) {
  return traced.stacks().through("keep_more").complete().sum("live").bytes;
}

TEST(Run, NamesTheSamplerAndItsInterval) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("c_only"), "crowd"}, {"--sampler"});
  EXPECT_THAT(rendered(traced),
              HasSubstr("the sampler in liballoctrace.so, sampled once per 512.0 KiB"));
  const nlohmann::json source = json_report(traced).at("source");
  EXPECT_EQ(source.at("heap_from"), "sampler");
  EXPECT_EQ(source.at("sample_bytes"), 512 << 10);
  EXPECT_THAT(warning_kinds(traced, report::View::kFailed), Contains("sampler_blind"));
}

TEST(Run, PrefersALinkedSamplerOnlyWhenSampling) {
  REQUIRE_ROOT();
  const Words command{fixture("linked"), "operators"};
  const Traced exact = trace_run(command);
  expect_ledger(exact);
  EXPECT_FALSE(exact.allocator("sampler"));
  EXPECT_EQ(json_report(exact).at("source").at("heap"), "exact");
  EXPECT_TRUE(exact.allocator("glibc").value_or(proto::Allocator()).covered());
  EXPECT_THAT(rendered(exact, {.format = report::Format::kFolded}),
              HasSubstr("::aligned_array() 384\n"));

  // Both would see every block.
  const Traced sampled = trace_run(command, {"--sample-bytes", "1"}, {"ALLOCTRACE_SAMPLE_BYTES=1"});
  expect_ledger(sampled);
  EXPECT_TRUE(sampled.allocator("sampler"));
  EXPECT_EQ(json_report(sampled).at("source").at("heap_from"), "mixed");
}

TEST(Run, SaysWhatTheSamplerCannotSee) {
  REQUIRE_ROOT();
  EXPECT_THAT(allocator_problems(trace_run({fixture("built_in"), "thread_exit"}, {"--sampler"})),
              Contains(HasSubstr("where the sampler cannot stand in front of it")));
  EXPECT_THAT(
      allocator_problems(trace_run({fixture("c_only"), "thread_exit"}, {"--sampler"}, {"-i"})),
      Contains("the process has not loaded the sampler"));
}

TEST(Run, FindsTheLibraryUnderAnyPrefixAndKeepsOtherPreloads) {
  REQUIRE_ROOT();
  const ScratchDir prefix;
  std::filesystem::create_directories(prefix.path("bin"));
  std::filesystem::create_directories(prefix.path("lib/alloctrace"));
  std::filesystem::copy_file(kCliProgram, prefix.path("bin/alloctrace"));
  const Words command{prefix.path("bin/alloctrace"), "run", "--sampler", "printenv", "LD_PRELOAD"};
  const Outcome missing = run(command);
  EXPECT_EQ(missing.status, 1);
  EXPECT_THAT(missing.err, HasSubstr("liballoctrace.so is not installed"));

  const std::string library = prefix.path("lib/alloctrace/liballoctrace.so");
  std::filesystem::copy_file(SAMPLER_LIBRARY, library);
  EXPECT_EQ(run(command, {}, {"LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verify_asan_link_order=0"}).out,
            library + ":libm.so.6\n");
}

TEST(Run, RefusesWhatNeedsEveryCall) {
  for (const std::string flag : {"--leaks", "--pool=alloc=f"}) {
    const Outcome outcome = run({kCliProgram, "run", "--sampler", flag, "true"});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("cannot be used with --sampler"));
  }
}

TEST(Agent, TakesTheSamplerAtOnceAndKeepsItWhenTheProcessIsHot) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  const Daemon daemon(service.pid(), "[agent]\nprobe_after = '1h'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.call("k");
  service.call("c");
  EXPECT_EQ(kept_bytes(dump(daemon, service.pid())), kKeptBytes);
  EXPECT_EQ(daemon.processes()[service.pid()].live_heap_bytes(), kKeptBytes);
  EXPECT_THAT(daemon.cli({"ps"}).out, HasSubstr("%  sampler"));
  EXPECT_EQ(daemon.status().agent().sheds(), 0);
}

TEST(Agent, SharesAProcessWithCapturesOfBothKinds) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  const Daemon daemon(service.pid(), "[agent]\nbudget = '1000%'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  const std::string exact = daemon.start(service.pid());
  const std::string sampled = daemon.start(service.pid(), R"("sample_bytes": 1)");
  for (const char* letter : {"k", "f", "k"}) service.call(letter);
  for (const std::string& id : {exact, sampled}) {
    daemon.stop(id);
    const proto::Recording recording = daemon.recording(id);
    EXPECT_EQ(recording.processes(0).has_sampler(), id == sampled);
    EXPECT_EQ(recording.processes(0).unmatched_frees(), 0);
    EXPECT_EQ(Selection(recording).sum("live").bytes, kKeptBytes);
    EXPECT_EQ(Selection(recording).sum("allocated").bytes, 2 * kKeptBytes);
  }
  const Traced continuous = dump(daemon, service.pid());
  EXPECT_EQ(continuous.stacks().sum("allocated").bytes, 2 * kKeptBytes);
  EXPECT_EQ(kept_bytes(continuous), kKeptBytes);
}

TEST(Agent, BeginsAfreshAfterItIsKilled) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  service.call("k");
  Daemon daemon(service.pid(), "");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.call("k");
  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  service.call("k");
  daemon.launch();
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.call("k");
  EXPECT_EQ(kept_bytes(dump(daemon, service.pid())), kKeptBytes);
  service.call("f");  // most are of blocks that this daemon never saw
  EXPECT_EQ(kept_bytes(dump(daemon, service.pid())), 0);
}

std::string ps_once_detached(Service& service, WatchedProcess::Source source) {
  const Daemon daemon(service.pid(),
                      "[agent]\nprobe_after = '100ms'\nretry_after = '1h'\nbudget = '0.1%'\n");
  daemon.await_watched(service.pid(), source);
  EXPECT_THAT(daemon.cli({"ps"}).out, Not(HasSubstr("alloctrace attach")));
  EXPECT_TRUE(eventually([&] {
    service.call("c");
    return daemon.processes()[service.pid()].source() == WatchedProcess::SOURCE_PAGES;
  }));
  return daemon.cli({"ps"}).out;
}

TEST(Agent, AdvisesTheSamplerOnlyWhereItWouldServe) {
  REQUIRE_ROOT();
  const auto advises_attaching = [](const Service& service) {
    return HasSubstr("alloctrace attach --pid " + std::to_string(service.pid()) + "\n");
  };
  Service plain({});
  EXPECT_THAT(ps_once_detached(plain, WatchedProcess::SOURCE_PROBES), advises_attaching(plain));
  // Hooks reach a linked-in allocator, which the preloaded sampler cannot.
  Service built_in(kSampledEnvironment, {fixture("built_in"), "serve"});
  EXPECT_THAT(ps_once_detached(built_in, WatchedProcess::SOURCE_PROBES),
              advises_attaching(built_in));
  Service runaway({kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"});
  EXPECT_THAT(
      ps_once_detached(runaway, WatchedProcess::SOURCE_SAMPLER),
      ::testing::AllOf(HasSubstr("a longer interval"), Not(HasSubstr("alloctrace attach"))));
}

TEST(Agent, TakesAForeignSamplerAndLowersItsSemaphoreOnDeath) {
  REQUIRE_ROOT();
  Service service({}, {fixture("foreign"), "tell_semaphore"});
  Daemon daemon(service.pid(), "[agent]\nprobe_after = '100ms'\nbudget = '1000%'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  EXPECT_THAT(service.call("k"), HasSubstr("semaphore 1 done"));
  EXPECT_EQ(dump(daemon, service.pid()).stacks().sum("live").bytes, 300 * 24);
  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  EXPECT_THAT(service.call("-"), HasSubstr("semaphore 0 done"));
  daemon.launch();
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  EXPECT_THAT(service.call("-"), HasSubstr("semaphore 1 done 3"));
}

}  // namespace
}  // namespace alloctrace::testing
