#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace alloctrace::cli {

inline constexpr uint64_t kSamplerDefaultBytes = uint64_t{512} << 10;

// These two are found from this program's own path, where it is built or under any prefix.
Result<std::string> find_sampler_library();
Result<std::string> find_sampler_drop_in();

// This process's environment, with the sampler in front of what it preloads. A `sample_bytes` of 0
// leaves the interval to that environment.
Result<std::vector<std::string>> environment_with_sampler(uint64_t sample_bytes);

}  // namespace alloctrace::cli
