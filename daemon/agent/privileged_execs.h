#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "daemon/agent/reader.h"

namespace alloctrace::agent {

// An exec that leaves a process undumpable, as that of a setuid or setgid program or of one with
// file capabilities does, takes its perf events away. This gives it a side band again. The ingest
// thread owns it.
class PrivilegedExecs {
 public:
  PrivilegedExecs(const kernel::Programs& programs, kernel::SideBand& side_band, Reader& reader)
      : programs_(programs), side_band_(side_band), reader_(reader) {}

  // False if it runs on without one.
  bool watch_again(uint32_t pid);

  // Not for an ordinary user, who could slow a privileged program at will.
  bool may_be_probed_again(uint32_t pid) const;

 private:
  const kernel::Programs& programs_;
  kernel::SideBand& side_band_;
  Reader& reader_;
  std::vector<std::pair<pid_t, uint64_t>> tickets_;
};

}  // namespace alloctrace::agent
