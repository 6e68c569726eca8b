#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <thread>

namespace alloctrace::testing {

// Whether `condition` comes true within a minute, or four in an emulated machine. The pause is as
// long as the last check took, so that an expensive check does not starve what it waits for.
inline bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + (std::getenv("ALLOCTRACE_GUEST") != nullptr ? 4min : 1min);
  for (auto began = Clock::now(); !condition(); began = Clock::now()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(Clock::now() - began, 20ms, 500ms));
  }
  return true;
}

}  // namespace alloctrace::testing
