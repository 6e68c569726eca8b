// Which processes, programs and allocators one command takes in.
#include <filesystem>

#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

using LeaksByPid = std::map<pid_t, uint64_t>;

LeaksByPid leaks_by_pid(const Traced& traced) {
  LeaksByPid leaks;
  for (const proto::Process& process : traced.recording.processes()) {
    leaks[static_cast<pid_t>(process.pid())] +=
        traced.stacks().of(process).through("leak").complete().sum("live").bytes;
  }
  return leaks;
}

// Two services whose names no other process on the host has, and one that no name selects.
class ByName : public ::testing::Test {
 protected:
  Words copy_named(const std::string& name) const {
    std::filesystem::copy_file(attach_fixture("service"), scratch_.path(name));
    return {scratch_.path(name), "serve"};
  }

  const ScratchDir scratch_;
  const std::string stem_ = fmt::format("at{}-", getpid());
  const Words both_{"--name", stem_ + "*"};
  Drill first_{copy_named(stem_ + "a")};
  Drill second_{copy_named(stem_ + "b")};
  Drill bystander_{service_command()};
};

TEST_F(ByName, CaptureTakesEachMatchAndReportPicksOne) {
  Tracer tracer(both_);
  const LeaksByPid leaks{{first_.pid(), first_.order("leak", 100)},
                         {second_.pid(), second_.order("leak", 200)}};
  bystander_.order("leak", 400);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(leaks_by_pid(traced), leaks);

  const Outcome report = run({kCliProgram, "report", scratch_.write("file", traced.encoded),
                              "--format", "json", "--name", stem_ + "b"});
  ASSERT_EQ(report.status, 0) << report.err;
  EXPECT_EQ(nlohmann::json::parse(report.out)["totals"]["live"]["bytes"], leaks.at(second_.pid()));
}

TEST_F(ByName, AttachAndDetachTakeEachMatch) {
  const MappedCode first(first_.pid()), second(second_.pid()), bystander(bystander_.pid());
  ASSERT_TRUE(succeeds(attach_command(both_)));
  EXPECT_GT(first.changed_bytes(), 0);
  EXPECT_GT(second.changed_bytes(), 0);
  EXPECT_EQ(bystander.changed_bytes(), 0);
  ASSERT_TRUE(succeeds(detach_command(both_)));
  EXPECT_EQ(first.changed_bytes() + second.changed_bytes(), 0);

  const Outcome none = run(attach_command({"--name", stem_ + "c"}));
  EXPECT_EQ(none.status, 1);
  EXPECT_THAT(none.err, HasSubstr(stem_ + "c"));
}

TEST_F(ByName, DumpTakesEachMatch) {
  REQUIRE_ROOT();
  const Daemon daemon;
  for (const Drill* one : {&first_, &second_, &bystander_}) daemon.await_watched(one->pid());
  const std::string file = scratch_.path("file");
  const Traced dump(daemon.cli(Words{"dump", "-o", file} + both_), {}, file);
  using ::testing::Key;
  EXPECT_THAT(leaks_by_pid(dump),
              ::testing::UnorderedElementsAre(Key(first_.pid()), Key(second_.pid())));
}

class Following : public ::testing::TestWithParam<bool> {
 protected:
  static Words launcher() { return GetParam() ? Words{} : without_privileges(); }
};

TEST_P(Following, TakesInExistingAndLaterWorkers) {
  Drill service(launcher() + service_command());
  const auto existing = static_cast<pid_t>(service.order("start_worker"));
  const MappedCode code(existing);
  Tracer tracer(by_pid(service.pid()) + Words{"--children"}, launcher());
  const uint64_t early = service.order("leak_in_workers", 10);
  const auto later = static_cast<pid_t>(service.order("start_worker"));
  ASSERT_TRUE(eventually([&] { return is_being_recorded(later); }));
  const uint64_t late = service.order("leak_in_workers", 200);
  const uint64_t own = service.order("leak", 3000);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(leaks_by_pid(traced),
            (LeaksByPid{{service.pid(), own}, {existing, early + late}, {later, late}}));
  EXPECT_EQ(code.changed_bytes(), 0);
}

TEST_P(Following, LeavesWorkersOutUnlessAsked) {
  Drill service(launcher() + service_command());
  service.order("start_worker");
  Tracer tracer(by_pid(service.pid()), launcher());
  service.order("start_worker");
  service.order("leak_in_workers", 200);
  const uint64_t own = service.order("leak", 10);
  EXPECT_EQ(leaks_by_pid(tracer.stop()), (LeaksByPid{{service.pid(), own}}));
}

TEST_P(Following, GoesOnAfterAnExec) {
  Drill service(launcher() + service_command());
  Tracer tracer(by_pid(service.pid()), launcher());
  const uint64_t before = service.order("leak", 100);
  service.child().send("unanswered exec_again 0\n");
  service.order("total_churned");
  ASSERT_TRUE(eventually([&] { return is_being_recorded(service.pid()); }));
  const uint64_t after = service.order("leak", 200);
  const Traced traced = tracer.stop();

  expect_in_process(traced);
  const auto& images = traced.recording.processes();
  ASSERT_EQ(images.size(), 2);
  EXPECT_EQ(images[0].fate(), proto::Process::FATE_REPLACED);
  EXPECT_EQ(traced.stacks().of(images[0]).through("leak").sum("live").bytes, before);
  EXPECT_EQ(traced.stacks().of(images[1]).through("leak").sum("live").bytes, after);
}

TEST_P(Following, ListsAnAllocatorThatIsLoadedLaterAsNotCovered) {
  Drill service(launcher() + service_command());
  Tracer tracer(by_pid(service.pid()), launcher());
  service.order("load_mimalloc");
  const uint64_t leaked = service.order("leak", 100);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked);
  EXPECT_TRUE(traced.allocator("glibc").value().covered());
  const proto::Allocator plugin = traced.allocator("mimalloc").value_or(proto::Allocator());
  EXPECT_FALSE(plugin.covered());
  EXPECT_THAT(plugin.problem(), HasSubstr("loaded after the hooks went in"));
}

INSTANTIATE_TEST_SUITE_P(Capabilities, Following, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "kept" : "dropped"; });

}  // namespace
}  // namespace alloctrace::testing
