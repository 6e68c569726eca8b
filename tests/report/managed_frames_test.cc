// Frames of Python, Java and JavaScript.
#include <gmock/gmock.h>

#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

class ManagedFrames : public ::testing::Test {
 protected:
  ManagedFrames() {
    b_.recording.mutable_modules(0)->set_runtime("CPython 3.11");
    b_.recording.mutable_modules(static_cast<int>(python_))->set_kind(proto::Module::KIND_RUNTIME);
  }

  uint32_t managed(const std::string& function, const std::string& file, uint32_t line) {
    return b_.frame({{function, file, line}}, python_);
  }

  // Under malloc and one frame of the interpreter's.
  void hold(uint64_t bytes, std::vector<uint32_t> frames) {
    frames.insert(frames.begin(), {b_.frame("malloc", "", 0), b_.frame("list_resize", "", 0)});
    proto::Amount& live = *b_.usage(b_.stack(frames, 1)).mutable_live();
    live.set_bytes(bytes);
    live.set_count(1);
  }

  RecordingBuilder b_;
  const uint32_t python_ = b_.add_module("[python]", "");
};

TEST_F(ManagedFrames, AreToldApartByLineAndHideTheInterpreters) {
  hold(30, {managed("free", "a.py", 1), managed("<module>", "a.py", 9)});
  hold(20, {managed("free", "a.py", 2), managed("<module>", "a.py", 9)});
  hold(10, {});
  EXPECT_EQ(
      b_.render(report::Format::kFolded),
      "<module> (a.py:9);free (a.py:1) 30\n<module> (a.py:9);free (a.py:2) 20\nlist_resize 10\n");
  EXPECT_THAT(b_.render(report::Format::kFolded, {.interpreter_frames = true}),
              HasSubstr("free (a.py:1);list_resize 30\n"));
}

TEST_F(ManagedFrames, LeadToTheProgramsLinePastTheStandardLibrary) {
  const uint32_t loads = managed("loads", "/usr/lib/python3.11/json/__init__.py", 346);
  hold(30, {loads, managed("handle", "/srv/app.py", 12)});
  hold(20, {loads, managed("handle", "/srv/app.py", 13)});
  hold(5, {managed("get", "/usr/lib/python3.11/site-packages/cache.py", 4)});
  EXPECT_THAT(json_of(b_).at("finding").dump(), HasSubstr("handle at app.py:12"));
  expect_json(b_, {.grouping = report::Grouping::kLine},
              R"({"/stacks/0/frames/0/line": 12, "/stacks/0/bytes": 30})");
  expect_json(b_, {.grouping = report::Grouping::kFunction},
              R"({"/stacks/0/frames/0/name": "handle", "/stacks/0/bytes": 50})");
  expect_json(b_, {.grouping = report::Grouping::kModule},
              R"({"/stacks/0/frames/0/name": "/srv/app.py", "/stacks/0/bytes": 50})");
  expect_json(b_, {.focus = "cache\\.py"}, R"({"/stacks/0/bytes": 5})");
}

TEST_F(ManagedFrames, AloneMakeAStackUnderAnInterpreterNamed) {
  hold(25, {managed("handle", "a.py", 1)});
  hold(50, {b_.frame("_PyEval_EvalFrameDefault", "", 0)});
  hold(25, {b_.unnamed_frame(python_, 3, {}, proto::Frame::UNNAMED_RUNTIME_OBJECT)});
  expect_json(b_, {}, R"({"/coverage/named_share": 0.25})");
}

TEST_F(ManagedFrames, ThatCouldNotBeReadGiveAWarning) {
  hold(1, {});
  b_.recording.mutable_modules(0)->set_runtime_problem("it is a free-threaded build");
  EXPECT_THAT(warnings_of(b_, "kind"), Contains("runtime_frames"));
  EXPECT_THAT(warnings_of(b_, "message"), Contains(HasSubstr("free-threaded")));
}

}  // namespace
}  // namespace alloctrace::testing
