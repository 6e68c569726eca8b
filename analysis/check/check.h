// `alloctrace check`: holds a recording against limits.
#pragma once

#include <string>

#include "analysis/check/limits.h"
#include "base/process_selection.h"
#include "proto/recording.pb.h"

namespace alloctrace::check {

// From the best to the worst. A check has the worst of its limits'.
enum class Verdict {
  kPassed,
  kIncomplete,  // no figure is past its limit, but the true one may be
  kExceeded
};

struct CheckOptions {
  Limits limits;
  const proto::Recording* base = nullptr;  // for the limit on growth
  ProcessSelection selection;              // in both recordings
  bool json = false;
  std::optional<size_t> top;  // how many stacks for each limit, each whole
  size_t columns = 100;
};

struct CheckReport {
  Verdict verdict;
  std::string content;
};

// For recordings as proto/recording_file.h reads them.
Result<CheckReport> check_limits(const proto::Recording& recording, const CheckOptions& options);

}  // namespace alloctrace::check
