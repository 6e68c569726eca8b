#include "tests/e2e/transparency/observe.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>
#include <stdexcept>

#include "base/files.h"
#include "tests/support/child.h"
#include "tests/support/eventually.h"
#include "tests/support/programs.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kReadyPattern = R"(ready ([0-9]+)\.)";

constexpr int kNoAllocatorStatus = 3;  // of `capture`

// The budgets keep the probes in however busy the program is.
constexpr const char* kAgentConfig =
    "[agent]\nprobe_after = '0s'\nbudget = '1000%'\nhost_budget = '1000%'\n";

std::string contents_of(const std::string& path) { return read_file(path, 64 << 20).value(); }

// `run` writes its summary to standard error, so the program gets one of its own.
Words in_folder(const Words& command, const std::string& folder, const std::string& error_file) {
  return Words{"sh", "-c",   R"(cd "$1" && exec 2>"$2" && shift 2 && exec "$@")",
               "sh", folder, error_file} +
         command;
}

// Nothing if the program ended first.
std::optional<std::string> await_ready_pid(Child& program) {
  if (!program.await("ready ") || !program.await(".\n")) return std::nullopt;
  const std::string out = program.out();
  std::smatch match;
  if (!std::regex_search(out, match, std::regex(kReadyPattern))) return std::nullopt;
  return match[1];
}

Outcome await_end(Child& child, const std::string& name) {
  if (!eventually([&] { return !child.running(); })) {
    throw std::runtime_error(name + " hangs, having written:\n" + child.out() + child.err());
  }
  return child.finish();
}

// The agent gives no sign that it has decided against probes, so this allows it twice the second in
// which it looks at a new process. Too short a wait could only hide a fault, never invent one.
bool agent_has_settled(const std::string& socket, const std::string& pid, Heap heap) {
  constexpr uint64_t kSettledNs = 2'000'000'000;
  const Outcome ps =
      run({kCliProgram, "ps", "--format", "json"}, {}, {"ALLOCTRACE_SOCKET=" + socket});
  const nlohmann::json list = nlohmann::json::parse(ps.out);
  for (const nlohmann::json& process : list.at("processes")) {
    if (process.at("pid").dump() != pid) continue;
    return process.at("source") == "SOURCE_PROBES" ||
           (heap == Heap::kMayBeSkipped &&
            std::stoull(process.at("watched_ns").get<std::string>()) > kSettledNs);
  }
  return false;
}

void expect_heap_figures(const std::string& recording) {
  const Outcome report = run({kCliProgram, "report", recording, "--format", "json", "--top", "1"});
  ASSERT_EQ(report.status, 0) << report.err;
  const nlohmann::json json = nlohmann::json::parse(report.out);
  const nlohmann::json& allocated = json.at("totals").at("allocated");
  EXPECT_TRUE(!allocated.is_null() && allocated.at("count") > 0)
      << "the heap was not traced: " << json.at("warnings");
}

std::string without_varying_parts(const std::string& bytes, const Program& program) {
  if (bytes.find('\0') != std::string::npos) return bytes;
  std::string text = std::regex_replace(bytes, std::regex(kReadyPattern), "ready PID.");
  if (program.varying_pattern.empty()) return text;
  return std::regex_replace(text, std::regex(program.varying_pattern), "#");
}

}  // namespace

Observation observe(const Program& program, const Mode& mode) {
  const ScratchDir folder, scratch;
  const std::string recording = scratch.path("traced.alloctrace");
  const std::string socket = scratch.path("api.sock");
  const std::string error_file = scratch.write("stderr", "");

  Words command = in_folder(program.command, folder.path(), error_file);
  const bool is_run = mode.tracer == Tracer::kRun || mode.tracer == Tracer::kUnprivilegedRun;
  if (is_run) {
    command = Words{kCliProgram, "run", "-o", recording} + mode.flags + Words{"--"} + command;
  }
  if (mode.tracer == Tracer::kUnprivilegedRun) command = without_privileges() + command;
  Child child(command);
  const std::optional<std::string> pid = await_ready_pid(child);

  std::optional<Child> tracer;
  if (pid && mode.tracer == Tracer::kCapture) {
    tracer.emplace(Words{kCliProgram, "capture", "--no-daemon", "--pid", *pid, "-o", recording} +
                   mode.flags);
    EXPECT_TRUE(tracer->await("Capturing")) << tracer->err();
  } else if (pid && mode.tracer == Tracer::kAgent) {
    tracer.emplace(Words{kDaemonProgram, "--scope-pid", std::to_string(child.pid()), "--socket",
                         socket, "--state-dir", scratch.path("state"), "--config",
                         scratch.write("config.toml", kAgentConfig)} +
                   mode.flags);
    EXPECT_TRUE(tracer->await("is listening on") &&
                eventually([&] { return agent_has_settled(socket, *pid, program.heap); }))
        << tracer->err();
  }

  child.send("\n");
  const Outcome outcome = await_end(child, program.name);
  if (tracer) {
    if (mode.tracer == Tracer::kAgent) tracer->signal(SIGTERM);
    const int status = await_end(*tracer, mode.name).status;
    EXPECT_TRUE(status == 0 ||
                (status == kNoAllocatorStatus && program.heap == Heap::kMayBeSkipped))
        << "status " << status << ": " << tracer->err();
  }
  if (is_run || mode.tracer == Tracer::kCapture) {
    EXPECT_TRUE(std::filesystem::exists(recording)) << outcome.err;
    if (program.heap == Heap::kTraced) expect_heap_figures(recording);
  }

  Observation observation{outcome.status, without_varying_parts(outcome.out, program),
                          without_varying_parts(contents_of(error_file), program)};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
    observation.files[entry.path().lexically_relative(folder.path())] =
        entry.is_regular_file() ? without_varying_parts(contents_of(entry.path()), program) : "";
  }
  return observation;
}

}  // namespace alloctrace::testing
