// Hooks beside the daemon: its captures, the sampler that `attach` leaves it, and its own
// attaching.
#include "engine/injected_copies.h"
#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

constexpr uint64_t kInterval = 16 << 10;
constexpr uint64_t kManyBlocks = 16'000;
const Words kAtInterval{"--sample-bytes", std::to_string(kInterval)};

// More keys of [agent] may follow either.
const std::string kOneTryOfProbes = kEagerProbes + "retry_after = '1h'\n";
const std::string kLateProbes =
    fmt::format("[agent]\nprobe_after = '1h'\nsample_bytes = '{}K'\n", kInterval >> 10);

Words through(const Daemon& daemon, pid_t pid) {
  return by_pid(pid) + Words{"--socket", daemon.socket()};
}

void await_sampler(const Daemon& daemon, pid_t pid) {
  daemon.await_watched(pid, WatchedProcess::SOURCE_SAMPLER);
}

void await_no_sampler(const Daemon& daemon, pid_t pid) {
  EXPECT_TRUE(eventually(
      [&] { return daemon.processes()[pid].source() != WatchedProcess::SOURCE_SAMPLER; }));
}

bool churn_until_probes_are_out(const Daemon& daemon, Drill& service) {
  keep_busy(service);
  return eventually([&] { return daemon.processes()[service.pid()].sampler_advised(); }) &&
         service.order("total_churned") > 0;
}

// All that is live in the agent's figures is `leaked`. On a busy machine, a burst of samples can
// outrun a process's first unwind rules, and some then have no stack.
void expect_agent_sees(const Daemon& daemon, pid_t pid, uint64_t leaked) {
  const Traced dump = dump_of(daemon, pid);
  EXPECT_TRUE(dump.recording.processes(0).has_sampler());
  EXPECT_EQ(dump.recording.processes(0).heap_window().state(), HeapWindow::STATE_CURRENT);
  const auto is_cut = [](const auto& row) {
    return row.stack->end() == proto::Stack::END_OVERLOAD && row.stack->frames().empty();
  };
  const uint64_t live = live_under(dump, "leak") + dump.stacks().where(is_cut).sum("live").bytes;
  SCOPED_TRACE(dump.stacks().describe());
  EXPECT_GT(live_under(dump, "leak"), 0);
  EXPECT_THAT(live, is_estimate_of(leaked, kInterval));
  EXPECT_EQ(dump.stacks().sum("live").bytes, live);
}

TEST(DaemonsCaptures, AreInProcessAndMayOverlap) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const MappedCode code(service.pid());
  const Daemon daemon(service.pid());
  Tracer sampled(through(daemon, service.pid()) + kAtAnyCost + kAtInterval);
  const uint64_t before = service.order("leak", kManyBlocks);
  Tracer exact(through(daemon, service.pid()) + kAtAnyCost);
  const uint64_t during = service.order("leak", kManyBlocks);
  const uint64_t cached = service.order("fill_cache", kManyBlocks);
  const Traced inner = exact.stop();
  service.order("empty_cache");
  const uint64_t after = service.order("leak", kManyBlocks);
  const Traced outer = sampled.stop();

  expect_in_process(inner);
  EXPECT_EQ(live_under(inner, "leak"), during);
  EXPECT_EQ(live_under(inner, "fill_cache"), cached);
  expect_in_process(outer);
  EXPECT_THAT(live_under(outer, "leak"), is_estimate_of(before + during + after, kInterval));
  EXPECT_EQ(live_under(outer, "fill_cache"), 0);
  EXPECT_TRUE(eventually([&] { return code.changed_bytes() == 0; }));
}

class AttachedSampler : public ::testing::TestWithParam<std::string> {};

TEST_P(AttachedSampler, GivesTheAgentTheLiveHeapEachTime) {
  REQUIRE_ROOT();
  Drill service(service_command(GetParam()));
  const pid_t pid = service.pid();
  const MappedCode code(pid);
  const Daemon daemon(pid, kLateProbes);
  daemon.await_watched(pid);
  for (int round = 0; round < 2 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    ASSERT_TRUE(attach(pid, kAtInterval));
    await_sampler(daemon, pid);
    const uint64_t leaked = service.order("leak", kManyBlocks);
    service.order("fill_cache", kManyBlocks);
    service.order("empty_cache");
    ASSERT_TRUE(attach(pid, kAtInterval)) << "which changes nothing";
    expect_agent_sees(daemon, pid, leaked);
    EXPECT_THAT(daemon.processes()[pid].live_heap_bytes(), is_estimate_of(leaked, kInterval));

    // The frees of these go unseen, so the next round must not count them.
    service.order("fill_cache", kManyBlocks);
    ASSERT_TRUE(detach(pid));
    await_no_sampler(daemon, pid);
    EXPECT_EQ(code.changed_bytes(), 0);
    service.order("empty_cache");
  }
}

INSTANTIATE_TEST_SUITE_P(In, AttachedSampler, ::testing::Values("service", "jemalloc_service"),
                         [](const auto& test) { return test.param; });

TEST(Attach, TakesOverFromTheAgentsProbes) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const Daemon daemon(service.pid(), kUnboundedProbes);
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_PROBES);
  service.order("fill_cache", 2000);
  ASSERT_TRUE(attach(service.pid(), kAtInterval));
  await_sampler(daemon, service.pid());
  service.order("empty_cache");
  expect_agent_sees(daemon, service.pid(), service.order("leak", kManyBlocks));
}

TEST(Attach, IsWhatPsOffersForAProcessTooBusyForProbes) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const Daemon daemon(service.pid(), kOneTryOfProbes);
  ASSERT_TRUE(churn_until_probes_are_out(daemon, service));
  const std::string offer = fmt::format("alloctrace attach --pid {}\n", service.pid());
  EXPECT_THAT(daemon.cli({"ps"}).out, HasSubstr(offer));

  ASSERT_TRUE(attach(service.pid(), kAtInterval));
  await_sampler(daemon, service.pid());
  expect_agent_sees(daemon, service.pid(), service.order("leak", kManyBlocks));
  EXPECT_THAT(daemon.cli({"ps"}).out, ::testing::Not(HasSubstr(offer)));
}

TEST(Attach, PassesToAForkedChild) {
  REQUIRE_ROOT();
  Drill service(service_command());
  ASSERT_TRUE(attach(service.pid(), kAtInterval));
  const Daemon daemon(service.pid(), kLateProbes);
  await_sampler(daemon, service.pid());
  const auto worker = static_cast<pid_t>(service.order("start_worker"));
  await_sampler(daemon, worker);
  const uint64_t in_worker = service.order("leak_in_workers", 2 * kManyBlocks);
  const uint64_t in_parent = service.order("leak", kManyBlocks);
  expect_agent_sees(daemon, worker, in_worker);
  expect_agent_sees(daemon, service.pid(), in_parent);
}

TEST(Attach, KeepsTheAgentsFiguresThroughCaptures) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const pid_t pid = service.pid();
  ASSERT_TRUE(attach(pid, kAtInterval));
  const Daemon daemon(pid, kLateProbes);
  await_sampler(daemon, pid);
  uint64_t leaked = service.order("leak", kManyBlocks);
  for (const Words& flags : {through(daemon, pid), by_pid(pid)}) {
    SCOPED_TRACE(::testing::PrintToString(flags));
    service.order("fill_cache", kManyBlocks);
    Tracer tracer(flags + kAtAnyCost);
    service.order("empty_cache");
    const uint64_t during = service.order("leak", kManyBlocks);
    service.order("fill_cache", kManyBlocks);
    const Traced traced = tracer.stop();
    expect_in_process(traced);
    EXPECT_EQ(live_under(traced, "leak"), during);
    service.order("empty_cache");
    leaked += during + service.order("leak", kManyBlocks);
    expect_agent_sees(daemon, pid, leaked);
  }
}

TEST(AttachSetting, AlwaysAttachesWhatARuleNamesAndLetsADetachStand) {
  REQUIRE_ROOT();
  Drill chosen(service_command("jemalloc_service")), other(service_command());
  const MappedCode other_code(other.pid());
  const Daemon daemon(getpid(), kEagerProbes +
                                    "sample_bytes = '16K'\ntreatment = 'pages'\n[[rule]]\n"
                                    "executable = 'jemalloc_service'\ntreatment = 'auto'\n"
                                    "attach = 'always'\n");
  await_sampler(daemon, chosen.pid());
  expect_agent_sees(daemon, chosen.pid(), chosen.order("leak", kManyBlocks));
  daemon.await_watched(other.pid());
  EXPECT_EQ(other_code.changed_bytes(), 0);

  ASSERT_TRUE(detach(chosen.pid()));
  // By the time that it has attached to a newcomer, the agent has looked at the first again.
  const Drill newcomer(service_command("jemalloc_service"));
  await_sampler(daemon, newcomer.pid());
  EXPECT_THAT(run(detach_command(by_pid(chosen.pid()))).out, HasSubstr("was not attached"));
}

TEST(AttachSetting, RisingAttachesOnceAProcessGrows) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const pid_t pid = service.pid();
  const Daemon daemon(pid, kOneTryOfProbes +
                               "attach = 'rising'\ngrowth_window = '2s'\n"
                               "growth_bytes = '1M'\nsample_bytes = '16K'\n");
  ASSERT_TRUE(churn_until_probes_are_out(daemon, service));
  EXPECT_THAT(engine::find_injected_copies(pid), ::testing::IsEmpty());
  ASSERT_TRUE(eventually([&] {
    service.order("fill_cache", 100);
    return daemon.processes()[pid].source() == WatchedProcess::SOURCE_SAMPLER;
  })) << daemon.processes()[pid].ShortDebugString();
  service.order("empty_cache");
  expect_agent_sees(daemon, pid, service.order("leak", kManyBlocks));
}

// Makes each copy of the injected code look like that of another release.
void age_injected_copies(pid_t pid) {
  const auto memory = os::ProcessMemory::open(pid);
  const std::vector<engine::InjectedCopy> copies = engine::find_injected_copies(pid);
  ASSERT_FALSE(copies.empty());
  for (const engine::InjectedCopy& copy : copies) {
    ASSERT_TRUE(memory.value().write_value(copy.header_address + offsetof(injected_header, build),
                                           uint64_t{1}));
  }
}

TEST(OlderLibrary, IsReadReplacedAndDetached) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const pid_t pid = service.pid();
  const MappedCode code(pid);
  ASSERT_TRUE(attach(pid, kAtInterval));
  age_injected_copies(pid);
  const Daemon daemon(pid, kLateProbes);
  await_sampler(daemon, pid);
  expect_agent_sees(daemon, pid, service.order("leak", kManyBlocks));

  // The capture brings a copy of its own, whose sampler takes over.
  Tracer tracer(through(daemon, pid));
  const uint64_t cached = service.order("fill_cache", 100);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "fill_cache"), cached);
  EXPECT_EQ(engine::find_injected_copies(pid).size(), 2);
  EXPECT_TRUE(eventually([&] {
    service.order("fill_cache", 1000);
    return live_under(dump_of(daemon, pid), "fill_cache") > 10 * cached;
  }));

  age_injected_copies(pid);
  ASSERT_TRUE(attach(pid, kAtInterval));
  service.order("empty_cache");
  age_injected_copies(pid);
  ASSERT_TRUE(detach(pid));
  await_no_sampler(daemon, pid);
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_EQ(service.child().finish().status, 0);
}

}  // namespace
}  // namespace alloctrace::testing
