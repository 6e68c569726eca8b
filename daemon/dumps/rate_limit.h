#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/dumps/settings.h"
#include "proto/recording.pb.h"

namespace alloctrace::daemon {

// A token bucket for each kind of event: the first `burst` get a dump, and then one in each
// interval. Of those that are skipped, the latest gets a provisional dump, which the next replaces.
// It reads no clock and takes no lock.
class RateLimit {
 public:
  static constexpr uint64_t kProvisionalPeriodNs = 2'000'000'000;
  static constexpr size_t kMaxKinds = 256;  // further events are told apart by their cause alone
  // Beyond these, even a limit that is off skips events, though not the first of a kind.
  static constexpr size_t kMaxWaiting = 512;

  using Kind = std::pair<proto::Postmortem::Cause, std::string>;
  // Returns nothing if the process has gone.
  using MakeDump = std::function<std::optional<proto::Recording>()>;

  struct PendingDump {
    Kind kind;
    MakeDump make;
    uint64_t skipped = 0;
    bool is_provisional = false;
    std::string replaces;  // the dump to remove once this one is safe
  };

  void offer(Kind kind, MakeDump make, const DumpSettings& settings, uint64_t now_ns);

  // What is to be written by `now_ns`, in order. Report each success before the next call.
  std::vector<PendingDump> take_due(uint64_t now_ns);
  void written(const PendingDump& pending, const std::string& id);

  // The largest uint64 when nothing waits.
  uint64_t next_due_ns() const;

 private:
  struct Run {
    uint64_t refilled_ns = 0;  // when its whole burst will be available again
    uint64_t next_write_ns = 0;
    bool is_waiting = false;  // one of its events is in `ready_`
    MakeDump held;
    uint64_t skipped = 0;  // since the last order
    std::string provisional_id;
    uint64_t provisional_events = 0;  // its own and those that it skipped
  };

  std::map<Kind, Run> runs_;
  std::vector<PendingDump> ready_;
};

}  // namespace alloctrace::daemon
