#include "tests/e2e/attach/tracer.h"

#include <algorithm>
#include <cmath>

#include "engine/injected_copies.h"

namespace alloctrace::testing {
namespace {

constexpr std::string_view kRecordingName = "capture.alloctrace";

Words daemon_flags(const Words& flags) {
  return std::ranges::count(flags, "--socket") != 0 ? Words{} : Words{"--no-daemon"};
}

}  // namespace

std::string attach_fixture(std::string_view name) {
  return ATTACH_FIXTURE_DIR "/" + std::string(name);
}

Words service_command(std::string_view program) { return {attach_fixture(program), "serve"}; }

Words storm_command() { return {attach_fixture("storm"), "storm", PLUGIN_FILE}; }

void keep_busy(Drill& service) { service.child().send("unanswered churn_until_next_order 0\n"); }

Words by_pid(pid_t pid) { return {"--pid", std::to_string(pid)}; }

Tracer::Tracer(const Words& flags, const Words& launcher)
    : child_(launcher + Words{kCliProgram, "capture", "-o", scratch_.path(kRecordingName)} +
             daemon_flags(flags) + flags) {
  if (!child_.await("Capturing")) throw std::runtime_error("no capture: " + child_.err());
}

Traced Tracer::stop() {
  child_.signal(SIGINT);
  return finish();
}

Traced Tracer::finish(const Outcome& target) {
  if (!eventually([this] { return !child_.running(); }))
    throw std::runtime_error("the capture does not end: " + child_.err());
  return {child_.finish(), target, scratch_.path(kRecordingName)};
}

Traced capture_to_end(const Words& command, const Words& flags, const Words& launcher) {
  Child target(launcher + command);
  if (!target.await("ready")) throw std::runtime_error("the target failed: " + target.err());
  Tracer tracer(by_pid(target.pid()) + flags, launcher);
  return tracer.finish(target.finish());
}

// The socket serves only for a hint, and must not be that of the host's own daemon.
Words attach_command(const Words& flags) {
  return Words{kCliProgram, "attach", "--socket", attach_fixture("no-daemon.sock")} + flags;
}

Words detach_command(const Words& flags) { return Words{kCliProgram, "detach"} + flags; }

::testing::AssertionResult succeeds(const Words& command) {
  const Outcome outcome = run(command);
  if (outcome.status == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.err;
}

::testing::AssertionResult attach(pid_t pid, const Words& flags) {
  return succeeds(attach_command(by_pid(pid) + flags));
}

::testing::AssertionResult detach(pid_t pid) { return succeeds(detach_command(by_pid(pid))); }

bool is_being_recorded(pid_t pid) {
  const auto memory = os::ProcessMemory::open(pid);
  return memory && std::ranges::any_of(engine::find_injected_copies(pid), [&](const auto& copy) {
           return engine::is_being_recorded(copy, *memory) &&
                  memory->read_value<uint32_t>({copy.header.recorder_state}) == SESSION_RECORDING;
         });
}

void expect_in_process(const Traced& traced) {
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_GT(traced.recording.processes_size(), 0);
  for (const proto::Process& process : traced.recording.processes()) {
    EXPECT_EQ(process.heap_source(), proto::Process::HEAP_SOURCE_IN_PROCESS)
        << "PID " << process.pid() << ": " << process.probes_reason();
  }
}

uint64_t live_under(const Traced& traced, std::string_view function) {
  return traced.stacks().through(function).complete().sum("live").bytes;
}

::testing::Matcher<uint64_t> is_estimate_of(uint64_t truth, uint64_t interval) {
  const auto margin = static_cast<uint64_t>(5 * std::sqrt(static_cast<double>(truth * interval)));
  EXPECT_LT(margin, truth / 2) << "too few samples to tell anything";
  return ::testing::AllOf(::testing::Ge(truth - margin), ::testing::Le(truth + margin));
}

int count_from_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

}  // namespace alloctrace::testing
