// What reports say of modules: their problems, and which of them a frame lies in.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

uint32_t add_module_with_problem(RecordingBuilder& b, const std::string& path,
                                 const std::string& problem, int process = 0) {
  const uint32_t module = b.add_module(path, "");
  b.recording.mutable_modules(static_cast<int>(module))->set_problem(problem);
  b.leak(b.stack({b.frame({{"parse"}}, module)}), 1, 1, process);
  return module;
}

TEST(ModuleProblem, IsInEveryFormatThoughAllFramesHaveNames) {
  using report::Format;
  RecordingBuilder b;
  add_module_with_problem(b, "/opt/libparse.so", "no usable parse.dwo was found");
  const auto tells = ::testing::AllOf(::testing::HasSubstr("/opt/libparse.so"),
                                      ::testing::HasSubstr("no usable parse.dwo was found"));
  EXPECT_THAT(warnings_of(b, "kind"), ::testing::ElementsAre("names"));
  EXPECT_THAT(warnings_of(b, "message"), ::testing::ElementsAre(tells));
  EXPECT_THAT(prose(b.render()), tells);
  EXPECT_THAT(b.render(Format::kHtml), ::testing::HasSubstr("no usable parse.dwo was found"));
  for (const Format format : {Format::kFolded, Format::kPprof, Format::kMassif}) {
    EXPECT_THAT(report::render_with_warnings(b.recording, {.format = format}).value().warnings,
                ::testing::ElementsAre(tells));
  }
  EXPECT_THAT(warnings_of(RecordingBuilder(), "message", {.base = &b.recording}),
              ::testing::ElementsAre(tells));
}

TEST(ModuleProblem, IsNotRaisedForStrippedFilesOrOtherProcesses) {
  RecordingBuilder b;
  b.leak(b.stack({b.unnamed_frame(b.add_module("/usr/lib/libz.so.1", "bb02"), 1, 1)}), 1);
  const uint32_t unserved = add_module_with_problem(b, "/usr/lib/libxml2.so.2", "no server has it");
  b.recording.mutable_modules(static_cast<int>(unserved))->set_problem_is_routine(true);
  b.add_process(200, "other");
  add_module_with_problem(b, "/opt/libparse.so", "it is damaged", 1);
  EXPECT_THAT(warnings_of(b, "kind", {.selection = {.pid = 100}}), ::testing::IsEmpty());
  EXPECT_THAT(warnings_of(b, "kind"), ::testing::ElementsAre("names"));
}

TEST(ModuleProblem, OfThousandsOfModulesTakesFewSentences) {
  RecordingBuilder shared, distinct;
  for (int i = 0; i < 2000; ++i) {
    add_module_with_problem(shared, fmt::format("/lib/{}.so", i), "the server failed");
    add_module_with_problem(distinct, fmt::format("/lib/{}.so", i), fmt::format("no {}.dwo", i));
  }
  EXPECT_EQ(warnings_of(shared, "kind").size(), 1U);
  EXPECT_EQ(warnings_of(distinct, "kind").size(), 21U);
}

void leak_in_module(RecordingBuilder& b, const std::string& path, const std::string& build_id,
                    uint64_t bytes) {
  b.leak(b.stack({b.unnamed_frame(b.add_module(path, build_id), 0x10, 0x10)}), bytes);
}

TEST(ModuleName, IsTheWholePathWhereTwoFilesShareAName) {
  RecordingBuilder b;
  leak_in_module(b, "/audio/plugin.so", "0a", 30);
  leak_in_module(b, "/video/plugin.so", "0b", 20);
  leak_in_module(b, "/lib/libz.so", "0c", 1);
  leak_in_module(b, "/copy/libz.so", "0c", 2);
  EXPECT_EQ(b.render(report::Format::kFolded),
            "/audio/plugin.so+0x10 30\n/video/plugin.so+0x10 20\nlibz.so+0x10 3\n");
  EXPECT_EQ(b.render(report::Format::kFolded, {.grouping = report::Grouping::kModule}),
            "/audio/plugin.so 30\n/video/plugin.so 20\nlibz.so 3\n");
}

TEST(ModuleName, OfAFileThatMovedStillMatchesItsBase) {
  RecordingBuilder before, after;
  leak_in_module(before, "/releases/1/libshop.so", "01", 10);
  leak_in_module(after, "/releases/2/libshop.so", "02", 15);
  EXPECT_EQ(after.render(report::Format::kFolded,
                         {.base = &before.recording, .grouping = report::Grouping::kModule}),
            "libshop.so 10 15\n");
}

TEST(ModuleName, ThatIsShortenedStaysDistinct) {
  RecordingBuilder b;
  leak_in_module(b, fmt::format("/{0}a{0}", std::string(300, 'x')), "0a", 1);
  leak_in_module(b, fmt::format("/{0}b{0}", std::string(300, 'x')), "0b", 1);
  EXPECT_EQ(json_of(b).at("stack_count"), 2);
}

}  // namespace
}  // namespace alloctrace::testing
