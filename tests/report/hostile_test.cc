// Recordings that are valid and small, but made to hurt whoever reads their report.
#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "proto/recording_file.h"
#include "tests/report/recording_builder.h"
#include "tests/support/memory_cap.h"

namespace alloctrace::testing {
namespace {

using report::Format;
using ::testing::HasSubstr;

std::string rejection_under_cap(const RecordingBuilder& b, const report::Options& options) {
  const MemoryCap cap(64 << 20);
  const auto rendered = report::render(b.recording, options);
  return rendered ? "rendered" : rendered.error().message;
}

TEST(Multiplying, ALongNameInADeepStackIsRefusedBeforeItIsSpelledOut) {
  RecordingBuilder b;
  b.leak(b.stack(std::vector(16'000, b.frame(std::string(200'000, 'f'), "", 0))), 1);
  EXPECT_LT(proto::encode_recording(b.recording)->size(), 2000);
  for (const Format format : {Format::kText, Format::kJson, Format::kFolded, Format::kMassif}) {
    EXPECT_THAT(rejection_under_cap(b, {.format = format, .top = 1}), HasSubstr("limit of 2 GiB"));
  }
}

TEST(Multiplying, StacksOfInlinedCallsAreRefusedBeforeTheyAreSpelledOut) {
  RecordingBuilder b;
  const uint32_t deep = b.frame(std::vector<Call>(16'000, {"inlined"}));
  for (int i = 0; i < 13'000; ++i) b.leak(b.stack({deep, b.unnamed_frame(0, i, {})}), 1);
  for (const Format format : {Format::kText, Format::kPprof, Format::kHtml}) {
    EXPECT_THAT(rejection_under_cap(b, {.format = format}), HasSubstr("200,000,000 frames"));
  }
}

// Every string that `message` has or could have, but for those that validation restricts.
void fill_strings(google::protobuf::Message& message, const std::string& text) {
  const auto& access = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const auto* field = message.GetDescriptor()->field(i);
    const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
    if (field->type() == google::protobuf::FieldDescriptor::TYPE_STRING) {
      if (!field->is_repeated() && field->name() != "build_id") {
        access.SetString(&message, field, text);
      }
      for (int n = 1; n < count; ++n) access.SetRepeatedString(&message, field, n, text);
    } else if (field->message_type() != nullptr) {
      if (!field->is_repeated() && access.HasField(message, field)) {
        fill_strings(*access.MutableMessage(&message, field), text);
      }
      for (int n = 0; n < count; ++n) {
        fill_strings(*access.MutableRepeatedMessage(&message, field, n), text);
      }
    }
  }
}

TEST(HostileText, InEveryStringOfARecordingStaysTextInEveryFormat) {
  const std::string right_to_left = {'\xe2', '\x80', '\xae'};
  const std::string hostile = "x\n1;\"\\\x1b[2J\r</script><!--\xff#" + right_to_left;
  for (const char* sample : {"v1-run.alloctrace", "v1-dump.alloctrace"}) {
    RecordingBuilder b;
    b.recording =
        proto::read_recording(ALLOCTRACE_SOURCE_DIR "/tests/report/samples/" + std::string(sample))
            .value();
    const size_t own_tags = std::ranges::count(b.render(Format::kHtml), '<');
    fill_strings(b.recording, hostile);
    for (const Format format :
         {Format::kText, Format::kJson, Format::kFolded, Format::kMassif, Format::kHtml}) {
      SCOPED_TRACE(sample + std::to_string(static_cast<int>(format)));
      const std::string out = b.render(format, {.lines = true, .top = 100});
      EXPECT_THAT(out, HasSubstr("x1b[2J"));
      EXPECT_EQ(out.find_first_of("\x1b\r\xff"), std::string::npos);
      EXPECT_EQ(out.find("\n1;"), std::string::npos);
      EXPECT_EQ(out.find(right_to_left), std::string::npos);
    }
    EXPECT_TRUE(nlohmann::json::accept(b.render(Format::kJson)));
    EXPECT_EQ(std::ranges::count(b.render(Format::kHtml), '<'), own_tags);
    EXPECT_EQ(b.render(Format::kFolded).find("1;\""), std::string::npos);
  }
}

}  // namespace
}  // namespace alloctrace::testing
