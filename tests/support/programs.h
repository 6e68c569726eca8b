// The programs under test.
#pragma once

#include <cstdlib>
#include <string>

namespace alloctrace::testing {

inline const std::string kCliProgram = ALLOCTRACE_BIN_DIR "/alloctrace";

// `scripts/test tsan` names another build of the daemon.
inline const std::string kDaemonProgram = [] {
  const char* other = std::getenv("ALLOCTRACE_TEST_DAEMON");
  return other != nullptr ? other : ALLOCTRACE_BIN_DIR "/alloctraced";
}();

}  // namespace alloctrace::testing
