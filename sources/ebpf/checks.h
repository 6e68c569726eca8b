// Whether this machine can trace, found by trying.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace alloctrace::ebpf {

struct Check {
  enum class Verdict { kPassed, kLimited, kFailed, kNotTried };

  std::string name;
  Verdict verdict = Verdict::kPassed;
  std::string finding;
  std::string remedy;  // when it failed
};

// Every check, for `alloctrace doctor`.
std::vector<Check> run_checks();

// The first failure among the quick checks, with its remedy.
Status check_basics();

// False on kernels whose return probes make a system call that seccomp can refuse, which kills
// a process that has an allowlist.
bool return_probes_are_safe();

}  // namespace alloctrace::ebpf
