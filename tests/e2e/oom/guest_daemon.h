// For tests that change the whole machine.
#pragma once

#include <fstream>

#include "tests/daemon/dumps/dumping_daemon.h"

namespace alloctrace::testing {

inline void set_control(const std::string& path, const std::string& value) {
  EXPECT_TRUE(std::ofstream(path) << value << std::flush) << path;
}

class InGuest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(std::getenv("ALLOCTRACE_GUEST"), nullptr) << "run this with scripts/test-guest";
  }
  void TearDown() override {
    if (shared_daemon) {
      EXPECT_TRUE(shared_daemon->child().running());
    }
  }
  static void TearDownTestSuite() { shared_daemon.reset(); }

  // One daemon lives through it all, which also saves its slow start under emulation.
  static DumpingDaemon& daemon_with(const std::string& settings) {
    if (!shared_daemon) {
      set_control("/proc/self/oom_score_adj", "-900");  // the daemon's, in alloctrace.service
      shared_daemon = std::make_unique<DumpingDaemon>();
    }
    shared_daemon->reload(settings);
    return *shared_daemon;
  }

  static inline std::unique_ptr<DumpingDaemon> shared_daemon;
};

}  // namespace alloctrace::testing
