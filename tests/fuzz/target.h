// All fuzz targets are in one program, which scripts/fuzz builds. FUZZ_TARGET chooses one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/unique_fd.h"

namespace alloctrace::fuzz {

// Defining one at namespace scope adds it to the program.
struct Target {
  using Run = void (*)(std::string_view input);
  using Mutate = size_t (*)(uint8_t* data, size_t size, size_t max_size, unsigned seed);

  Target(const char* name, Run run, Mutate mutate = nullptr) noexcept;
};

// Ends the run as a finding unless `holds`.
void require(bool holds, std::string_view what);

// For parsers that take a descriptor.
UniqueFd memory_file(std::string_view bytes);

}  // namespace alloctrace::fuzz

// libFuzzer's own mutations, for a target that adds to them.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
