#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::cli {

// The library, and a name for it in LD_PRELOAD. That holds for as long as this object lives.
struct PreloadedLibrary {
  // From this program's own path, where it is built or under any prefix.
  static Result<PreloadedLibrary> find();

  // This process's environment, with the library in front of what it preloads. A `sample_bytes` of
  // 0 leaves the interval to that environment. `variable` is NAME=VALUE, as abi/recorder.h has it.
  std::vector<std::string> environment_for_sampler(uint64_t sample_bytes) const;
  std::vector<std::string> environment_for_recorder(const std::string& variable) const;

  std::string path;  // canonical
  std::string preload_name;
  UniqueFd file;
};

}  // namespace alloctrace::cli
