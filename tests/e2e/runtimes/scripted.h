// What the programs in fixtures/ have in common, whatever their language.
//
// Each prints "ready", waits for an empty line, does its work, prints "done", and ends with its
// input. For any other line before that, it touches a few new MiB. Its argument chooses the work:
//
//   traces   allocates and touches large blocks. For each place it prints a line of "trace", the
//            bytes, and then the runtime's own stack trace there, as "FUNCTION FILE:LINE" with the
//            file's base name. The fields are parted by tabs, and the innermost frame comes first.
//   leak     leaks from one line among busy innocent ones, and prints "leak FILE:LINE".
#pragma once

#include <ostream>

#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {

// The program that an environment variable names, as scripts/test-runtimes does, or `otherwise`.
std::string runtime_program(const char* variable, const char* otherwise);
std::string script(std::string_view name);

enum class Way {
  kRun,
  kRunUnprivileged,
  kRunWithSampler,
  kCapture,
  kSampledCapture,
  kCaptureWithProbes,
  kAgent,  // a dump, which has only page faults
};
void PrintTo(Way way, std::ostream* out);
inline const auto kEveryWay =
    ::testing::Values(Way::kRun, Way::kRunUnprivileged, Way::kRunWithSampler, Way::kCapture,
                      Way::kSampledCapture, Way::kCaptureWithProbes, Way::kAgent);

Traced trace_script(Way way, const Words& command, const Words& flags = {});

// Innermost first, as the programs print them.
Words managed_frames(const proto::Recording& recording, const Selection::Row& row);

// Each trace's bytes lie on complete stacks whose managed frames end with the trace's. Only the
// standard library's may come before those. The same holds for its pages, where BPF saw them.
void expect_traces(const Traced& traced, Way way);

// The report of a plain capture begins with the line that `command` says it leaks from.
void expect_leak_comes_first(const Words& command);

// What `alloctrace report` prints for the recording.
std::string report_of(const Traced& traced, const Words& flags);

}  // namespace alloctrace::testing
