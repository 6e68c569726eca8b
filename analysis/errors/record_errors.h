#pragma once

#include "analysis/leaks/suppression_file.h"
#include "proto/recording.pb.h"

namespace alloctrace::errors {

// Gives each process of a run with `--errors` its ErrorCheck, which says what was not checked.
void record_check_by_hooks(proto::Recording& recording);

// Takes out the errors that a rule matches, and counts them. The recording has been named.
void suppress_errors(const leaks::Suppressions& suppressions, proto::Recording& recording);

}  // namespace alloctrace::errors
