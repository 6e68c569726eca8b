#pragma once

#include <gtest/gtest.h>

#include <list>

#include "tests/engine/fake_source.h"
#include "tests/support/child.h"

namespace alloctrace::testing {

// An engine on a fake source, and idle processes for it to look at.
class FakedEngine : public ::testing::Test {
 protected:
  pid_t start_process(const std::vector<std::string>& command = {"/bin/cat"}) {
    Child& child = children_.emplace_back(command);
    child.send("loaded\n");
    EXPECT_TRUE(child.await("loaded"));
    return child.pid();
  }

  std::list<Child> children_;
  FakeSource* source_ = nullptr;
  std::unique_ptr<engine::Engine> engine_ = FakeSource::make_engine(source_);
};

}  // namespace alloctrace::testing
