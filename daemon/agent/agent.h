#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "base/result.h"
#include "daemon/agent/policy.h"
#include "engine/deaths/death.h"
#include "engine/engine.h"
#include "proto/agent.pb.h"
#include "proto/recording.pb.h"

namespace alloctrace::daemon {

// Call first in the main() of a program that starts an agent. The process on which the cost of a
// probe is measured is this same program started again: in that one, this never returns.
void serve_if_calibrator(int argc, char** argv);

// The always-on watch over every process in a scope. Any thread may call it. It must not outlive
// its engine.
class Agent {
 public:
  // At most once, before any capture, and only with EngineOptions::always_on. Returns when every
  // process now in the scope is watched.
  static Result<std::unique_ptr<Agent>> start(engine::Engine& engine, const Scope& scope,
                                              const Policy& policy);
  virtual ~Agent() = default;

  virtual void set_policy(const Policy& policy) = 0;
  virtual bool watches(pid_t pid) = 0;

  // In order of PID. It reads /proc for each, about 0.1 ms apiece.
  virtual std::vector<proto::WatchedProcess> processes() = 0;
  virtual proto::AgentStatus status() = 0;

  // What is known now of these processes, named. One that is not watched is left out, and it is an
  // error (kNotFound) if all are.
  virtual Result<proto::Recording> dump(const std::vector<pid_t>& pids, bool with_regions) = 0;

  // `wanted` runs on the ingest thread, so it must be quick and do no I/O. For a death that it
  // wants, `deliver` runs soon after, in order, on a thread of the agent's; calling `recording`
  // there names the process's last state, regions included. Set them once.
  using WantsDeath = std::function<bool(const engine::Death&)>;
  using DeliverDeath =
      std::function<void(const engine::Death&, const std::function<proto::Recording()>& recording)>;
  virtual void on_death(WantsDeath wanted, DeliverDeath deliver) = 0;
};

}  // namespace alloctrace::daemon
