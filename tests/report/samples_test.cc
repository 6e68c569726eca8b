// Every released format version keeps a sample here, and must go on opening whole.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/recording_file.h"
#include "report/report.h"

namespace alloctrace::report {
namespace {

using ::testing::HasSubstr;

proto::Recording open_sample(const std::string& name) {
  auto recording = proto::read_recording(ALLOCTRACE_SOURCE_DIR "/tests/report/samples/" + name);
  EXPECT_TRUE(recording) << recording.error().message;
  return recording.value_or(proto::Recording());
}

std::string folded_sample(const proto::Recording& recording, View view) {
  return render(recording, {.view = view, .format = Format::kFolded}).value_or("");
}

// The expected figures are those of samples/sample.c.
TEST(ReleasedSamples, Version1OfARunHasItsHeapAndLeaks) {
  const proto::Recording recording = open_sample("v1-run.alloctrace");
  EXPECT_THAT(folded_sample(recording, View::kLive), HasSubstr(";main;keep_block 777\n"));
  EXPECT_THAT(folded_sample(recording, View::kLost), HasSubstr(";main;lose_blocks 10000\n"));
  EXPECT_THAT(folded_sample(recording, View::kPeak), HasSubstr(";main;borrow_block 50000\n"));
  EXPECT_THAT(folded_sample(recording, View::kTemporary), HasSubstr(";main;borrow_block 50000\n"));
  for (const Format format : {Format::kText, Format::kJson, Format::kMassif, Format::kHtml}) {
    EXPECT_THAT(render(recording, {.format = format}).value_or(""), HasSubstr("lose_blocks"));
  }
}

TEST(ReleasedSamples, Version1OfADumpHasItsCauseAndMappings) {
  const proto::Recording recording = open_sample("v1-dump.alloctrace");
  EXPECT_THAT(folded_sample(recording, View::kMapped), HasSubstr(";main;fill_pages 16777216\n"));
  EXPECT_THAT(folded_sample(recording, View::kFailed),
              HasSubstr(";main;ask_too_much 1152921504606846976\n"));
  EXPECT_THAT(render(recording, {}).value_or(""), HasSubstr("killed by SIGABRT"));
}

}  // namespace
}  // namespace alloctrace::report
