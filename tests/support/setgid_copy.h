#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

// A copy that changes the group of whoever runs it, so that the kernel takes their perf events
// away.
inline std::string setgid_copy(const std::filesystem::path& program, const ScratchDir& folder) {
  std::string copy = folder.path(program.filename().string());
  std::filesystem::copy_file(program, copy);
  EXPECT_EQ(chown(copy.c_str(), 0, 61001), 0);
  std::filesystem::permissions(copy, std::filesystem::perms(02755));
  return copy;
}

}  // namespace alloctrace::testing
