// A real alloctraced, and what users see of its dumps.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "tests/support/child.h"
#include "tests/support/eventually.h"
#include "tests/support/programs.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline const std::string kAlloctrace = ALLOCTRACE_BIN_DIR "/alloctrace";

inline bool at_full_size() {
  const char* value = std::getenv("ALLOCTRACE_FULL_SIZE");
  return value != nullptr && std::string_view(value) == "1";
}

inline Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string output_of(const Words& command) {
  const Outcome outcome = run(command);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.out;
}

// `alloctrace report` on one file.
struct Reported {
  std::string path;

  std::string text() const { return output_of({kAlloctrace, "report", path}); }
  Json json() const {
    return Json::parse(output_of({kAlloctrace, "report", path, "--format", "json"}));
  }
  Json json(const std::string& view) const {
    return Json::parse(
        output_of({kAlloctrace, "report", path, "--format", "json", "--view", view}));
  }
  Json postmortem() const { return json().at("postmortem"); }
};

// The functions of a stack, a failed allocation or a grant in a JSON report, innermost first.
inline Words functions_of(const Json& holder) {
  Words names;
  for (const Json& frame : holder.at("frames")) {
    names.push_back(frame.at("name"));
  }
  return names;
}

// It watches the test's descendants. At the end of the test it must stop cleanly.
class DumpingDaemon {
 public:
  // `settings` are the lines of [dumps]. `wrapper` is a command that runs the daemon.
  explicit DumpingDaemon(const std::string& settings = "", Words wrapper = {})
      : wrapper_(std::move(wrapper)) {
    std::filesystem::permissions(folder_.path(), std::filesystem::perms(0755));
    configure(settings);
    launch();
  }
  DumpingDaemon(const DumpingDaemon&) = delete;
  ~DumpingDaemon() {
    if (child_->running()) stop();
    if (::testing::Test::HasFailure()) fmt::print(stderr, "The daemon's log:\n{}", child_->err());
  }

  void configure(const std::string& settings) const {
    folder_.write("config.toml", "[dumps]\n" + settings + "\n");
  }
  void launch() {
    child_ = std::make_unique<Child>(joined(
        wrapper_, {kDaemonProgram, "--scope-pid", std::to_string(getpid()), "--socket", socket(),
                   "--config", folder_.path("config.toml"), "--state-dir", state_dir()}));
    EXPECT_TRUE(await_log("is listening on")) << child_->err();
  }
  void reload(const std::string& settings) {
    configure(settings);
    const size_t before = child_->err().size();
    child_->signal(SIGHUP);
    EXPECT_TRUE(await_log("reloaded the config", before));
  }
  // False at once if the daemon ends without logging it.
  bool await_log(const std::string& text, size_t from = 0) {
    const auto is_logged = [&] { return child_->err().find(text, from) != std::string::npos; };
    return eventually([&] { return is_logged() || !child_->running(); }) && is_logged();
  }
  // An answer comes only after all that has happened so far has been taken in.
  void catch_up() const { output_of({kAlloctrace, "ps", "--socket", socket()}); }
  // Its row in `alloctrace ps`, or null.
  Json process(pid_t pid) const {
    const Json list =
        Json::parse(output_of({kAlloctrace, "ps", "--format", "json", "--socket", socket()}));
    for (const Json& row : list.at("processes")) {
      if (row.at("pid") == pid) return row;
    }
    return {};
  }
  // Every dump that is due has been written by then.
  void stop() {
    child_->signal(SIGTERM);
    EXPECT_EQ(child_->finish().status, 0);
  }
  void kill() {
    child_->signal(SIGKILL);
    EXPECT_EQ(child_->finish().status, 128 + SIGKILL);
  }

  Child& child() { return *child_; }
  const ScratchDir& folder() const { return folder_; }
  std::string socket() const { return folder_.path("api.sock"); }
  std::string state_dir() const { return folder_.path("state"); }

  // From the daemon, or from its folder once it has ended.
  Json dumps() {
    const Words source =
        child_->running() ? Words{"--socket", socket()} : Words{"--state-dir", state_dir()};
    return Json::parse(output_of(joined({kAlloctrace, "dumps", "--format", "json"}, source)))
        .at("dumps");
  }

  // The log's line about a process of which it says `what`; empty if none comes.
  std::string await_line(pid_t pid, const std::string& what) {
    const std::string words = fmt::format("(PID {}) {}", pid, what);
    if (!await_log(words)) {
      ADD_FAILURE() << "the log never said: " << words;
      return {};
    }
    const std::string log = child_->err();
    const size_t start = log.find(words);
    return log.substr(start, log.find('\n', start) - start);
  }

  Reported await_dump(pid_t pid, const std::string& what) {
    const std::string line = await_line(pid, what);
    return {line.substr(line.rfind(' ') + 1)};
  }

 private:
  ScratchDir folder_;
  Words wrapper_;
  std::unique_ptr<Child> child_;
};

// Runs a command to its end, which must be `status`, and gives the PID that it had.
inline pid_t run_to(int status, const Words& command) {
  Child child(command);
  const Outcome outcome = child.finish();
  EXPECT_EQ(outcome.status, status) << outcome.err;
  return child.pid();
}

}  // namespace alloctrace::testing
