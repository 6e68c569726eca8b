#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/addresses.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::ebpf {

// The uprobe events that this process defines. They would outlive it, so they are in a group
// named after it, and the next tracer to start removes those whose owner has gone. Any thread may
// use it.
class Tracefs {
 public:
  struct Event {
    uint64_t number;    // ours, never reused
    uint64_t trace_id;  // the kernel's, for perf_event_open
  };

  struct Place {
    FileOffset offset;
    // A counter that the kernel raises in each process while the probe is in it; 0 for none.
    FileOffset semaphore;
  };

  // Uses the system's mount, or one of its own that is attached nowhere.
  static Result<std::unique_ptr<Tracefs>> open();

  // One event with a probe at each of these places in the file.
  Result<Event> define(int file_fd, std::span<const Place> places, bool on_return);
  void remove(const Event& event) const;

 private:
  Status command(const std::string& line) const;
  void remove_abandoned_events() const;

  UniqueFd root_;
  UniqueFd commands_;
  std::string group_;
  std::atomic<uint64_t> last_number_ = 0;
};

}  // namespace alloctrace::ebpf
