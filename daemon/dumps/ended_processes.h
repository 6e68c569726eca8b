#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/access/access_rules.h"
#include "proto/dumps.pb.h"

namespace alloctrace::daemon {

struct EndedProcess {
  // "shop (PID 12) was killed by SIGKILL"
  std::string describe() const;
  bool died_in(const proto::Dump& dump) const;

  uint64_t unix_ns = 0;
  uint32_t pid = 0;
  std::string name;
  std::string service;
  uint32_t exit_code = 0;
  uint32_t signal = 0;
  std::optional<proto::Postmortem::Cause> death;  // if the default triggers would dump it
  std::optional<proto::Postmortem::Owner> owner;
};

// Whether it was written because its process had ended.
bool is_of_death(const proto::Dump& dump);

// The latest processes to end, whether or not they got a dump. Any thread may call it.
class EndedProcesses {
 public:
  static constexpr size_t kMaxKept = 1000;  // of deaths, and as many other ends

  void add(EndedProcess process);
  // Those that the caller may see, newest first.
  std::vector<EndedProcess> list(const Caller& caller) const;

 private:
  mutable std::mutex mutex_;
  std::deque<EndedProcess> deaths_;
  std::deque<EndedProcess> others_;
};

}  // namespace alloctrace::daemon
