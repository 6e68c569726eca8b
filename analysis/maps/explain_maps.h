#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/result.h"

namespace alloctrace::maps {

struct MapsOptions {
  pid_t pid = 0;
  bool json = false;
  std::optional<std::string> module;  // a pattern for the files to explain
};

// What `alloctrace maps` prints. The program must call symbolizer::serve_if_worker().
Result<std::string> explain_maps(const MapsOptions& options);

}  // namespace alloctrace::maps
