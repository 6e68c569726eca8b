#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "proto/api.pb.h"
#include "tests/support/child.h"
#include "tests/support/eventually.h"
#include "tests/support/programs.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

// A command that runs another as an ordinary user.
std::vector<std::string> as_user(uid_t user,
                                 const std::vector<std::string>& more_flags = {"--clear-groups"});

bool kernel_lets_ptrace(uid_t user, pid_t pid);

// Without allocator probes, so that any breakpoint is a capture's.
inline const std::string kPagesOnly = "[agent]\ntreatment = 'pages'\n";

// A member of a request to start a capture.
inline const std::string kAskForProbes = R"("heap_source": "probes")";

// What has been written into a function's first instructions.
enum class Patch { kNone, kBreakpoint, kJump };
inline void PrintTo(Patch patch, std::ostream* out) {
  *out << (patch == Patch::kNone ? "none" : patch == Patch::kJump ? "hooks" : "probes");
}

struct HeapTotals {
  uint64_t allocations = 0;
  uint64_t live_bytes = 0;

  friend bool operator==(const HeapTotals&, const HeapTotals&) = default;
  friend std::ostream& operator<<(std::ostream& out, const HeapTotals& totals) {
    return out << totals.allocations << " allocations, " << totals.live_bytes << " bytes live";
  }
};

HeapTotals totals_of(const proto::Recording& recording);
HeapTotals totals_of(const proto::Capture& capture);

// A running on_demand.c.
class Target {
 public:
  // `wrapper` is a command that runs it.
  explicit Target(const std::vector<std::string>& wrapper = {});

  pid_t pid() const { return child_.pid(); }
  Child& child() { return child_; }

  // Returns the program's own totals since its start.
  HeapTotals allocate(size_t kept, size_t churned, size_t bytes);

  // Has it take a name, stop being dumpable, or exec: see on_demand.c. The last is not waited for.
  void order(const std::string& line);

  Patch patch_in_malloc() const;
  // Waits: the engine takes probes and hooks out just after the window closes, on another thread.
  bool is_unpatched_soon() const;

 private:
  using Code = std::array<uint8_t, 32>;
  Code start_of_malloc() const;

  ScratchDir folder_;  // holds a copy of the program, where every user can run it
  Child child_;
  uint64_t malloc_address_ = 0;
  Code original_malloc_{};
  int steps_ = 0;
};

struct Reply {
  int status = 0;  // 0 when there was no answer
  std::string head;
  std::string body;
};

// `wrapper` is a command that runs curl.
Reply fetch(const std::string& url, const std::vector<std::string>& flags = {},
            const std::vector<std::string>& wrapper = {});

// A running alloctraced in a scratch folder. At the end of the test it must stop cleanly.
class Daemon {
 public:
  explicit Daemon(pid_t scope = getpid(), const std::string& config = kPagesOnly,
                  std::vector<std::string> wrapper = {});
  ~Daemon();

  void launch();  // again, after its end
  std::vector<std::string> command() const;
  Child& child() { return *child_; }
  const ScratchDir& folder() const { return folder_; }
  std::string socket() const { return folder_.path("run/api.sock"); }

  // Returns what the daemon logged about it.
  std::string reload(const std::string& config);

  // Runs `alloctrace`.
  Outcome cli(const std::vector<std::string>& arguments,
              const std::vector<std::string>& wrapper = {}) const;

  // `wrapper` is a command that runs curl.
  Reply curl(const std::string& route, const std::vector<std::string>& flags = {},
             const std::vector<std::string>& wrapper = {}) const;
  Reply post(const std::string& route, const std::string& body,
             std::vector<std::string> flags = {}) const;
  UniqueFd connect(uid_t user = 0) const;

  // These expect success. `more` is further members of the JSON object.
  proto::DaemonStatus status() const;
  std::map<pid_t, proto::WatchedProcess> processes(
      const std::vector<std::string>& wrapper = {}) const;
  proto::WatchedProcess await_watched(
      pid_t pid, proto::WatchedProcess::Source source = proto::WatchedProcess::SOURCE_PAGES) const;
  std::string start(pid_t pid, const std::string& more = "") const;
  proto::Capture get(const std::string& id) const;
  proto::Capture stop(const std::string& id) const;
  proto::Capture await_finish(const std::string& id) const;
  proto::Recording recording(const std::string& id) const;

 private:
  ScratchDir folder_;
  pid_t scope_;
  std::vector<std::string> wrapper_;
  std::unique_ptr<Child> child_;
};

// Copies a program to where every user can run it, which the build folder may not be.
std::string public_copy(const std::string& program, const ScratchDir& folder);

bool was_closed(const UniqueFd& connection);

std::string start_body(pid_t pid, const std::string& more = "");

void parse_json(const std::string& json, google::protobuf::Message& message);

template <class Message>
Message from_json(const Reply& reply) {
  Message message;
  parse_json(reply.body, message);
  return message;
}

// "404 not_found: MESSAGE"
std::string error_of(const Reply& reply);

}  // namespace alloctrace::testing
