#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "daemon/agent/policy.h"
#include "engine/pipeline.h"

namespace alloctrace::daemon {

// Brings the scope's processes under watch. BPF follows their children by itself, so after the
// first round this only finds those that moved in or out, or that the kernel started. One thread
// at a time uses it.
class ProcessDiscovery {
 public:
  // Runs on the ingest thread, so that it comes before the process's end.
  using Adopted = std::function<void(uint32_t pid, model::ImageId image, uint64_t born_ns)>;
  using Images = std::map<uint32_t, model::ImageId>;  // by PID

  ProcessDiscovery(engine::Engine& engine, Scope scope)
      : engine_(engine), pipeline_(engine.pipeline()), scope_(std::move(scope)) {}

  Status open();

  // Returns those that have left the scope.
  Images discover(const Adopted& adopted);

  // Whether it is worth another round.
  bool is_due(uint64_t now_ns) const;

 private:
  std::vector<pid_t> list() const;
  bool adopt(uint32_t pid, const Adopted& adopted);
  Images release_departed(const std::vector<pid_t>& listed, Images watched);

  engine::Engine& engine_;
  engine::Pipeline& pipeline_;
  const Scope scope_;
  UniqueFd root_;  // a pidfd, for Scope::pid
  std::vector<engine::Subscription> following_;

  // Of the last round:
  uint64_t listed_ns_ = 0;
  uint64_t lost_processes_ = 0;  // by BPF, until then
  bool found_none_ = false;
};

}  // namespace alloctrace::daemon
