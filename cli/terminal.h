// How commands speak to their user.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/output_file.h"
#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::cli {

// Exit statuses. `run` passes on its command's instead, once that has started.
inline constexpr int kExitOk = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitNoAllocator = 3;  // of `capture`
inline constexpr int kExitIncomplete = 3;   // of `check`
inline constexpr int kExitPastLimit = 4;

// "alloctrace: MESSAGE" on standard error.
void tell(std::string_view message);

// Tells the error and returns kExitFailure.
int failure(const Error& error);

// Writes a command's whole result to standard output, and returns the exit status.
int print(const Result<std::string>& output);

// The width of the terminal on `fd`, or a default.
size_t columns_of(int fd);

// The default text report.
Status print_summary(const proto::Recording& recording, int fd);

// The summary is printed even if `bytes` cannot be saved, and goes to standard error if they go to
// standard output.
Status save_with_summary(const proto::Recording& recording, const Result<std::string>& bytes,
                         OutputFile& output);

// Never true of a terminal or another character device, which keeps nothing to be overwritten.
bool is_same_file(const std::string& one, const std::string& other);

// "NAME.PID.TIME.alloctrace", safe in a shell whatever the process calls itself. A `pid` of 0 is
// left out.
std::string default_output(std::string name, pid_t pid);

}  // namespace alloctrace::cli
