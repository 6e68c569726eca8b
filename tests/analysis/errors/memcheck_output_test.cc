#include "analysis/errors/memcheck_output.h"

#include <gmock/gmock.h>

#include "base/files.h"
#include "proto/validation.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

std::string xml_of(const std::vector<std::string>& words) {
  const ScratchDir scratch;
  run(std::vector<std::string>{"/usr/bin/valgrind", "--xml=yes",
                               "--xml-file=" + scratch.path("xml"), FIXTURE_DIR "/misuse"} +
      words);
  return read_file(scratch.path("xml"), 1 << 20).value();
}

proto::Process read_image(std::string_view xml) {
  proto::Recording recording;
  errors::MemcheckOutput(recording).add_image(1, xml);
  recording.set_format_version(1);
  EXPECT_TRUE(proto::validate(recording));
  EXPECT_TRUE(proto::is_printable(recording));
  return recording.processes(0);
}

TEST(MemcheckOutput, KeepsEveryErrorBeforeACutAnywhere) {
  const std::string xml = xml_of({"crash"});
  const std::string_view end = "</error>";
  for (size_t cut = 0; cut < xml.rfind("errorcounts>"); cut += 7) {
    int whole = 0;
    for (size_t at = 0; (at = xml.find(end, at)) != std::string::npos && (at += end.size()) <= cut;)
      ++whole;
    const proto::Process process = read_image(xml.substr(0, cut));
    ASSERT_EQ(process.error_check().errors_size(), whole) << cut;
    ASSERT_EQ(process.error_check().problem(), "") << cut;
    ASSERT_EQ(process.fate(), proto::Process::FATE_RUNNING) << cut;
  }
  EXPECT_GE(read_image(xml).error_check().errors_size(), 2);
  EXPECT_EQ(read_image(xml).fate(), proto::Process::FATE_KILLED);
}

TEST(MemcheckOutput, ReadsOnPastArgumentsThatXmlDoesNotAllow) {
  const proto::Process process = read_image(xml_of({"double_free", "\x1b[2J\xff<&"}));
  EXPECT_EQ(process.arguments(2), "\\x1b[2J\\xff<&");
  EXPECT_EQ(process.error_check().errors_size(), 1);
}

TEST(MemcheckOutput, SaysWhereItIsDamagedAndKeepsWhatCameBefore) {
  std::string xml = xml_of({"double_free"});
  xml.replace(xml.find("<errorcounts>"), 1, "<<");
  const proto::ErrorCheck check = read_image(xml).error_check();
  EXPECT_EQ(check.errors_size(), 1);
  EXPECT_THAT(check.problem(), ::testing::HasSubstr("damaged at line"));
  std::string deep;
  for (size_t depth = 0; depth <= errors::kMaxXmlDepth; ++depth) deep += "<a>";
  EXPECT_THAT(read_image(deep).error_check().problem(), ::testing::HasSubstr("too large"));
}

}  // namespace
}  // namespace alloctrace::testing
