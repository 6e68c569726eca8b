// The two ways in which `alloctrace run` gets a recording of its command.
#pragma once

#include <vector>

#include "analysis/leaks/exit_scans.h"
#include "cli/commands.h"
#include "os/launch.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {

struct RecordedCommand {
  proto::Recording recording;
  int wait_status = 0;
  int exec_error = 0;  // then there is no recording
  leaks::Scans scans;
};

Result<RecordedCommand> record_with_tracer(const RunArguments& arguments,
                                           os::Inheritance inheritance);
Result<RecordedCommand> record_under_memcheck(const RunArguments& arguments,
                                              const os::Inheritance& inheritance);

// Says that the command has left these processes running.
void announce_wait(const std::vector<pid_t>& running);

// Without BPF, and before Linux 6.15, only its parent can tell how a process ended.
void set_fate_of_command(pid_t pid, int wait_status, proto::Recording& recording);

}  // namespace alloctrace::cli
