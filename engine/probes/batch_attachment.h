#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/probes/probe_catalog.h"

namespace alloctrace::engine {

// The agent's probes in one process. They hang on a single thread and nothing inherits them, which
// lets many processes get them at once. Any thread may close it.
class BatchAttachment {
 public:
  // Called on the probe manager's thread, just before it takes the probes out.
  using Removed = std::function<void(const std::string& reason)>;

  BatchAttachment(uint32_t its_pid, std::vector<FileProbesRef> its_probes, Removed when_removed);

  // Opens the events of all. One that the kernel refuses is removed.
  static void open_all(const std::vector<std::shared_ptr<BatchAttachment>>& batch);

  void remove(const std::string& reason);
  void close();
  bool is_closed() const;

  const uint32_t pid;
  const pid_t anchor;  // the probes stay in for as long as this thread lives
  const std::vector<FileProbesRef> probes;

 private:
  const Removed on_removed_;
  mutable std::mutex mutex_;
  bool closed_ = false;
  std::vector<UniqueFd> events_;  // in the order of opening
};

using BatchAttachmentRef = std::shared_ptr<BatchAttachment>;

}  // namespace alloctrace::engine
