// The signals that `alloctrace run` gets. They are passed on to the command while that runs, and
// end the wait for its descendants afterwards.
#pragma once

#include <sys/types.h>

#include "os/launch.h"

namespace alloctrace::cli {

void forward_signals_to(pid_t command, const os::Inheritance& inheritance);
void note_command_ended();

// Whether the user wants the run to end: by a signal since the command ended, or one that ended it.
bool is_asked_to_stop();

}  // namespace alloctrace::cli
