// The code between a function's jump and its hook. Each architecture implements it in a file of its
// own.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "engine/probes/hook_plan.h"

namespace alloctrace::shm {

// How far from a function its trampoline may lie, with room left for the rest of its file.
inline constexpr uint64_t kTrampolineReach = uint64_t{1} << 30;

struct Trampoline {
  std::string code;
  RuntimeAddress function;  // runs the function without passing its hook
  RuntimeAddress jump_address;
  std::string jump;
  // For each instruction that the jump cuts into: where to go on instead.
  std::map<RuntimeAddress, RuntimeAddress> places;
};

struct TrampolinePlaces {
  RuntimeAddress prologue;
  RuntimeAddress trampoline;
  RuntimeAddress injected_base;
  uint32_t index = 0;                       // of its hook
  std::span<const FileOffset> probe_sites;  // of its file
};

// Nothing if something that the prologue refers to is out of reach; or if the jump would have a
// breakpoint's byte where probes go, which the kernel may one day take for one of its own.
std::optional<Trampoline> make_trampoline(const engine::HookPoint& hook,
                                          const TrampolinePlaces& at);

}  // namespace alloctrace::shm
