#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

// First in a test that traces. scripts/test counts the skips, and in CI any skip is a failure.
#define REQUIRE_ROOT() \
  if (geteuid() != 0) GTEST_SKIP() << "needs root"
