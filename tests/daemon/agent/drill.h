// Gives orders to fixtures/drill.cc, and reads what the agent says of it.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "base/files.h"
#include "tests/daemon/http/harness.h"
#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {

using proto::HeapWindow;
using proto::WatchedProcess;
using ::testing::HasSubstr;

constexpr uint64_t kMib = 1 << 20;

// More keys of [agent] may follow either.
inline const std::string kEagerProbes = "[agent]\nprobe_after = '100ms'\n";
inline const std::string kUnboundedProbes =
    "[engine]\nbuffer_bytes = '64M'\n" + kEagerProbes + "budget = '1000%'\nhost_budget = '1000%'\n";

class Drill {
 public:
  explicit Drill(const Words& command = {fixture("drill")}) : child_(command), pid_(child_.pid()) {
    EXPECT_TRUE(child_.await("ready"));
  }

  // Of the process that answered last.
  pid_t pid() const { return pid_; }
  Child& child() { return child_; }

  // Returns the bytes of the step's range that are resident, by the kernel's page table.
  uint64_t order(std::string_view step, uint64_t number = 0) {
    child_.send(fmt::format("{} {} {}\n", ++orders_, step, number));
    const std::string label = fmt::format("done {}:", orders_);
    if (!child_.await(label)) throw std::runtime_error("the drill failed: " + child_.err());
    const std::string out = child_.out();
    uint64_t bytes = 0;
    std::istringstream(out.substr(out.find(label) + label.size())) >> pid_ >> bytes;
    return bytes;
  }

 private:
  Child child_;
  pid_t pid_;
  int orders_ = 0;
};

inline Traced dump_of(const Daemon& daemon, pid_t pid) {
  const ScratchDir scratch;
  const std::string file = scratch.path("dump.alloctrace");
  return {daemon.cli({"dump", "--pid", std::to_string(pid), "-o", file}), {}, file};
}

// `alloctrace capture` of `pid`, around `work`.
inline Traced capture_during(const Daemon& daemon, pid_t pid, const Words& flags,
                             const std::function<void()>& work) {
  const ScratchDir scratch;
  const std::string file = scratch.path("capture.alloctrace");
  Child capture(Words{kCliProgram, "capture", "--pid", std::to_string(pid), "-o", file} + flags,
                {"ALLOCTRACE_SOCKET=" + daemon.socket()});
  EXPECT_TRUE(capture.await("Capturing")) << capture.err();
  work();
  capture.signal(SIGINT);
  return {capture.finish(), {}, file};
}

inline uint64_t resident_bytes(const Selection& stacks) {
  uint64_t bytes = 0;
  for (const Selection::Row& row : stacks.rows()) bytes += row.usage->resident().bytes();
  return bytes;
}

// A line of /proc/PID/status, such as "RssAnon".
inline uint64_t status_bytes(pid_t pid, const std::string& key) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid), kMib).value();
  return std::stoull(status.substr(status.find(key + ":") + key.size() + 1)) * 1024;
}

// With its lines joined, wherever they were wrapped.
inline std::string unwrapped(const std::string& text) {
  std::istringstream words(text);
  std::string joined;
  for (std::string word; words >> word;) joined += word + " ";
  return joined;
}

// A figure of the JSON report, by its pointer.
inline int64_t json_figure(const Traced& traced, const std::string& pointer) {
  return nlohmann::json::parse(traced.report("json")).at(nlohmann::json::json_pointer(pointer));
}

inline int64_t memory_figure(const Traced& traced, const std::string& key) {
  return json_figure(traced, "/processes/0/memory/" + key);
}

inline auto is_near(uint64_t truth, uint64_t percent = 10) {
  const uint64_t margin = truth * percent / 100;
  return ::testing::AllOf(::testing::Ge(truth - margin), ::testing::Le(truth + margin));
}

}  // namespace alloctrace::testing
