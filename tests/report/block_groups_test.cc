// --group-by thread, size and age, and the parts of the RSS.
#include <gmock/gmock.h>

#include "proto/recording_file.h"
#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using report::Format;
using report::Grouping;
using report::View;

RecordingBuilder with_block_groups() {
  RecordingBuilder b;
  b.leak(b.stack_of({"parse", "main"}), 5000, 3);
  proto::BlockGroups& groups = *b.process().mutable_groups();
  for (const auto& [id, name, bytes] : {std::tuple(100U, "app", 1000U), {101U, "io;1", 4000U}}) {
    proto::BlockGroup& thread = *groups.add_threads();
    thread.set_thread_id(id);
    thread.set_thread_name(name);
    set(thread.mutable_usage()->mutable_live(), bytes, 1);
  }
  proto::BlockGroup& size = *groups.add_sizes();
  size.set_least(1024);
  size.set_most(2047);
  set(size.mutable_usage()->mutable_live(), 5000, 3);
  proto::BlockGroup& age = *groups.add_ages();
  age.set_least(3'600'000'000'000);
  set(age.mutable_usage()->mutable_live(), 5000, 3);
  return b;
}

std::string refusal_of(const proto::Recording& recording, const report::Options& options) {
  const auto rendered = report::render(recording, options);
  return rendered ? "" : rendered.error().message;
}

TEST(BlockGroups, AreTheRowsOfAReport) {
  const RecordingBuilder b = with_block_groups();
  expect_json(b, {.grouping = Grouping::kThread}, R"({"/total": 5000, "/stack_count": 2,
      "/stacks/0/bytes": 4000, "/stacks/0/group": {"thread_id": 101, "thread_name": "io;1"}})");
  expect_json(b, {.grouping = Grouping::kSize},
              R"({"/stacks/0/group": {"min_bytes": 1024, "max_bytes": 2047}})");
  expect_json(b, {.grouping = Grouping::kAge},
              R"({"/stacks/0/group": {"min_age_ns": 3600000000000, "max_age_ns": null}})");
  EXPECT_EQ(b.render(Format::kFolded, {.grouping = Grouping::kThread}),
            "io:1, thread 101 4000\napp, thread 100 1000\n");
  EXPECT_THAT(b.render({.grouping = Grouping::kSize}),
              ::testing::HasSubstr("1 KiB to under 2 KiB"));
}

TEST(BlockGroups, AreComparedWithThoseOfABase) {
  RecordingBuilder base = with_block_groups();
  set(base.process().mutable_groups()->mutable_sizes(0)->mutable_usage()->mutable_live(), 1500, 1);
  expect_json(with_block_groups(), {.base = &base.recording, .grouping = Grouping::kSize},
              R"({"/stack_count": 1, "/stacks/0/bytes": 3500, "/stacks/0/count": 2})");
}

TEST(BlockGroups, AreRefusedWhereTheyMeanNothing) {
  const proto::Recording recording = with_block_groups().recording;
  for (const report::Options& options :
       {report::Options{.view = View::kPeak, .grouping = Grouping::kAge},
        {.view = View::kMapped, .grouping = Grouping::kThread},
        {.format = Format::kMassif, .grouping = Grouping::kSize},
        {.focus = "parse", .grouping = Grouping::kSize}}) {
    EXPECT_THAT(refusal_of(recording, options), ::testing::StartsWith("--group-by"));
  }
}

TEST(BlockGroups, AndPinnedPagesAreMissedInAnOlderRecording) {
  const auto older =
      proto::read_recording(ALLOCTRACE_SOURCE_DIR "/tests/report/samples/v1-run.alloctrace");
  ASSERT_TRUE(older);
  for (const report::Options& options :
       {report::Options{.view = View::kPinned}, {.grouping = Grouping::kSize}})
    EXPECT_THAT(refusal_of(*older, options), ::testing::HasSubstr("older release"));
}

TEST(RssParts, NeverExceedTheRssThoughTheirEstimatesDo) {
  RecordingBuilder b;
  set(b.leak(b.stack_of({"parse"}), 5000, 3).mutable_pinned(), 2000, 1);
  proto::Process& process = b.process();
  process.set_end_anonymous_bytes(10'000);
  process.set_end_file_bytes(700);
  process.mutable_heap_pages()->set_absent_bytes(1000);
  process.mutable_heap_pages()->set_overhead_bytes(100);
  process.mutable_resident_parts()->set_heap_bytes(262'144);
  process.mutable_resident_parts()->set_stack_bytes(900);
  process.mutable_resident_parts()->set_older_bytes(50);
  expect_json(b, {}, R"({"/processes/0/rss_parts/rss_bytes": 10700,
      "/processes/0/rss_parts/bytes": {"live": 4000, "overhead": 100, "pinned": 2000, "stacks": 900,
          "free": 3000, "allocator": null, "other_mappings": 0, "older": 0, "file": 700,
          "unknown": 0}})");
}

}  // namespace
}  // namespace alloctrace::testing
