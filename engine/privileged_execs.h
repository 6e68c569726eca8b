#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/reader.h"

namespace alloctrace::engine {

// An exec that leaves a process undumpable, as that of a setuid or setgid program or of one with
// file capabilities does, takes its perf events away. This gives it a side band again. The ingest
// thread owns it.
class PrivilegedExecs {
 public:
  PrivilegedExecs(const ebpf::Programs& programs, ebpf::PerfRings& side_band, Reader& reader)
      : programs_(programs), side_band_(side_band), reader_(reader) {}

  // False if it runs on without one.
  bool watch_again(uint32_t pid);

  // Not for an ordinary user, who could slow a privileged program at will.
  bool may_be_probed_again(uint32_t pid) const;

 private:
  const ebpf::Programs& programs_;
  ebpf::PerfRings& side_band_;
  Reader& reader_;
  std::vector<std::pair<pid_t, uint64_t>> tickets_;
};

}  // namespace alloctrace::engine
