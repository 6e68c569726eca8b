#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <random>
#include <thread>

#include "base/files.h"
#include "base/in_root.h"
#include "base/text.h"
#include "base/units.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  const std::vector<std::pair<std::string, uint64_t>> cases{{"0", 0},
                                                            {"4096", 4096},
                                                            {"64k", 64 << 10},
                                                            {" 64 MiB\r\n", 64 << 20},
                                                            {"1.5GB", 3ULL << 29},
                                                            {"2T", 2ULL << 40},
                                                            {".5k", 512},
                                                            {"12 Bytes", 12}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_bytes(text), bytes) << text;
}

TEST(Units, RefusesWhatIsNotASize) {
  for (const char* text : {"", " ", "k", "-1", "-0", "1e3", "0x10", "inf", "nan", "1,024", "1k2",
                           "5 parsecs", "0.5"}) {
    const auto bytes = parse_bytes(text);
    ASSERT_FALSE(bytes) << text;
    EXPECT_THAT(bytes.error().message, HasSubstr("is not a size"));
  }
  EXPECT_EQ(parse_bytes("99999999999T").error().kind, ErrorKind::kLimit);
  EXPECT_THAT(parse_bytes("\x1b[2J").error().message, HasSubstr("'\\x1b[2J'"));
}

TEST(Units, ReadsDurations) {
  const std::vector<std::pair<std::string, std::chrono::nanoseconds>> cases{
      {"10", 10s},     {" 10 ", 10s},    {"500ms", 500ms},  {"1.5S", 1500ms}, {"0.1s", 100ms},
      {"2 min", 2min}, {"1h30m", 90min}, {"1h 30m", 90min}, {"2 days", 48h}};
  for (const auto& [text, duration] : cases) EXPECT_EQ(parse_duration(text), duration) << text;
  for (const char* text : {"", "s", "-1s", "1h30", "1 2", "1s-1s", "10x", "1:30"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
  EXPECT_EQ(parse_duration("999999999d").error().kind, ErrorKind::kLimit);
}

TEST(Units, FormatsAcrossEveryBoundary) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1024), "1.0 KiB");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16.0 EiB");

  EXPECT_EQ(format_count(0), "0");
  EXPECT_EQ(format_count(999), "999");
  EXPECT_EQ(format_count(1000), "1,000");
  EXPECT_EQ(format_count(UINT64_MAX), "18,446,744,073,709,551,615");

  EXPECT_EQ(format_duration(0), "0.0 ms");
  EXPECT_EQ(format_duration(20'000), "<0.1 ms");
  EXPECT_EQ(format_duration(9'990'000), "10 ms");
  EXPECT_EQ(format_duration(999'900'000), "1.0 s");
  EXPECT_EQ(format_duration(59'990'000'000), "1m 00s");
  EXPECT_EQ(format_duration(185'000'000'000), "3m 05s");
  EXPECT_EQ(format_duration(3'599'900'000'000), "1h 00m");
  EXPECT_EQ(format_duration(90'000'000'000'000), "1d 01h");
}

TEST(Text, EscapesOnlyWhatCouldHarm) {
  EXPECT_EQ(printable("naïve 函数 🦀 a\\b"), "naïve 函数 🦀 a\\b");
  EXPECT_EQ(printable(std::string("a\0\n\x1b\x7f", 5)), "a\\x00\\x0a\\x1b\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");                                // a C1 control
  EXPECT_EQ(printable("\xe2\x80\xa8"), "\\xe2\\x80\\xa8");                       // a line separator
  EXPECT_EQ(printable("\xc0\xaf"), "\\xc0\\xaf");                                // overlong
  EXPECT_EQ(printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");                       // a surrogate
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), "\\xf4\\x90\\x80\\x80");              // past U+10FFFF
  EXPECT_EQ(printable("\xe5\x87"), "\\xe5\\x87");                                // cut short
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), "\\xe2\\x80\\xae");  // right to left
}

TEST(Text, EscapingTwiceChangesNothingMore) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string once = printable(bytes);
    ASSERT_EQ(printable(once), once);
  }
}

TEST(Text, HasBaseNamesAndHex) {
  EXPECT_EQ(base_name("/usr/lib/libc.so.6"), "libc.so.6");
  EXPECT_EQ(base_name("[vdso]"), "[vdso]");
  EXPECT_EQ(base_name(""), "");
  EXPECT_EQ(to_hex(std::string("\0\x0f\xa0", 3)), "000fa0");
}

TEST(Files, AreReadUpToALimit) {
  const ScratchDir dir;
  const std::string contents(200'000, 'x');
  const std::string path = dir.write("f", contents);
  EXPECT_EQ(read_file(path, contents.size()), contents);
  EXPECT_EQ(read_file(path, contents.size() - 1).error().kind, ErrorKind::kLimit);
  EXPECT_EQ(read_file("/dev/zero", 100).error().kind, ErrorKind::kLimit);
  const Error absent = read_file(dir.path("absent"), 1).error();
  EXPECT_EQ(absent.kind, ErrorKind::kNotFound);
  EXPECT_EQ(absent.message, "cannot read " + dir.path("absent") + ": No such file or directory");
}

// The kernel gives up on ".." if anything was renamed meanwhile. One rename spoils one try.
TEST(OpenInRoot, StaysInsideAndOutlastsARenameElsewhere) {
  const ScratchDir dir;
  dir.write("file", "inside");
  const std::string other = dir.write("other", "");
  const UniqueFd root(open(dir.path().c_str(), O_PATH | O_CLOEXEC));
  std::string path;
  for (int step = 0; step < 200; ++step) path += "../";
  path += "file";
  EXPECT_EQ(read_all(open_in_root(root.get(), path, O_RDONLY).get(), 100, "file"), "inside");

  int failures = 0;
  for (int round = 0; round < 100; ++round) {
    std::atomic<bool> renamed = false;
    const std::jthread renamer([&] {
      std::filesystem::rename(other + std::string(round, '+'), other + std::string(round + 1, '+'));
      renamed = true;
    });
    while (!renamed) failures += open_in_root(root.get(), path, O_PATH) ? 0 : 1;
  }
  EXPECT_EQ(failures, 0);
}

}  // namespace
}  // namespace alloctrace::testing
