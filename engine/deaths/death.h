#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "abi/deaths.h"
#include "proto/postmortem.pb.h"

namespace alloctrace::engine {

// A watched process that has just exited or been killed.
struct Death {
  uint32_t pid = 0;
  uint32_t image = 0;    // as in the BPF programs' `processes` map
  uint64_t time_ns = 0;  // CLOCK_MONOTONIC
  uint32_t exit_code = 0;
  uint32_t signal = 0;
  uint64_t last_failure_ns = 0;  // on the same clock; 0 if no allocation has failed
};

// Which deaths get a postmortem. A duration of 0 turns its trigger off.
struct DeathTriggers {
  bool enabled = true;
  bool on_oom_kill = true;
  bool on_sigkill = true;
  bool on_sigabrt = true;
  bool on_sigsegv = true;
  bool on_sigbus = true;
  std::chrono::milliseconds exit_after_refusal = std::chrono::seconds(10);
};

// Nothing for a death that gets no postmortem.
std::optional<proto::Postmortem::Cause> cause_of_death(const Death& death,
                                                       const std::optional<death_note>& note,
                                                       const DeathTriggers& triggers);

}  // namespace alloctrace::engine
