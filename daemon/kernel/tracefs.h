#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/addresses.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::kernel {

// The uprobe events that this process defines. They would outlive it, so they are in a group
// named after it, and the next tracer to start removes those whose owner has gone. Any thread may
// use it.
class Tracefs {
 public:
  struct Event {
    uint64_t number;    // ours, never reused
    uint64_t trace_id;  // the kernel's, for perf_event_open
  };

  // Uses the system's mount, or one of its own that is attached nowhere.
  static Result<std::unique_ptr<Tracefs>> open();

  // One event with a probe at each offset of the file.
  Result<Event> define(int file_fd, std::span<const FileOffset> offsets, bool on_return);
  void remove(const Event& event) const;

 private:
  Status command(const std::string& line) const;
  void remove_abandoned_events() const;

  UniqueFd root_;
  UniqueFd commands_;
  std::string group_;
  std::atomic<uint64_t> last_number_ = 0;
};

}  // namespace alloctrace::kernel
