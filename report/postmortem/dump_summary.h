#pragma once

#include "base/result.h"
#include "proto/dumps.pb.h"
#include "proto/recording.pb.h"

namespace alloctrace::report {

// Adds what a list of dumps says of one's contents, or why it could not be read.
void summarize_dump(const Result<proto::Recording>& recording, proto::Dump& listed);

}  // namespace alloctrace::report
