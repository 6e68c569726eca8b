// What liballoctrace.so needs from a program's libraries, and what it adds to their symbols.
#include <regex>

#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The names, without versions, of the dynamic symbols that `nm` gives one of these letters.
Words symbols_of_type(std::string_view letters) {
  Words names;
  for (const std::string& line :
       lines_with(run({"nm", "--dynamic", "--portability", SAMPLER_LIBRARY}).out, " ")) {
    if (letters.find(line.at(line.find(' ') + 1)) != std::string_view::npos) {
      names.push_back(line.substr(0, line.find_first_of("@ ")));
    }
  }
  return names;
}

std::string readelf(const std::string& flag) {
  return run({"readelf", "--wide", flag, SAMPLER_LIBRARY}).out;
}

// A symbol that has moved into libc from libdl or libpthread has the version 2.34 there.
TEST(Symbols, NeedNothingButGlibc217) {
  EXPECT_THAT(lines_with(readelf("--dynamic"), "NEEDED"), ElementsAre(HasSubstr("[libc.so.6]")));
  const Words versions = lines_with(readelf("--version-info"), "Name: ");
  ASSERT_THAT(versions, Not(IsEmpty()));
  for (const std::string& line : versions) {
    std::smatch minor;
    ASSERT_TRUE(std::regex_search(line, minor, std::regex(R"(Name: GLIBC_2\.(\d+))"))) << line;
    EXPECT_LE(std::stoi(minor[1]), 17) << line;
  }
  EXPECT_THAT(readelf("--dynamic"), Not(HasSubstr("(RELR)")));    // from glibc 2.36
  EXPECT_THAT(readelf("--relocs"), Not(HasSubstr("IRELATIVE")));  // which musl refuses
}

// Before adding to this list, make sure that the function makes no system call after start-up. The
// recorder uses `syscall` only on the way to an exec, and never under a seccomp filter. Only
// `--errors` uses `fileno`, on a stream that the program is about to lock itself.
TEST(Symbols, ImportNothingThatCouldMakeAnUnaskedSystemCall) {
  EXPECT_THAT(symbols_of_type("U"),
              ::testing::IsSubsetOf(
                  {"__errno_location", "__stack_chk_fail", "environ",      "__environ",
                   "getauxval",        "secure_getenv",    "strchr",       "strlen",
                   "strspn",           "writev",           "abort",        "memcmp",
                   "memcpy",           "mempcpy",          "memset",       "stpcpy",
                   "strcmp",           "strcspn",          "strncmp",      "strncpy",
                   "strrchr",          "strstr",           "pthread_self", "dl_iterate_phdr",
                   "syscall",          "memchr",           "fileno"}));
}

TEST(Symbols, AreDefinedOnlyWhereTheyWouldBeWithoutTheLibrary) {
  const Words exported = symbols_of_type("T");
  ASSERT_THAT(exported, Contains("sdallocx"));
  for (const char* program : {"c_only", "glibc", "jemalloc", "tcmalloc", "mimalloc"}) {
    const Words command = Words{fixture(program), "look_up"} + exported;
    const Outcome alone = run(command);
    EXPECT_THAT(alone.out, HasSubstr("malloc defined"));
    EXPECT_EQ(run(command, {}, {kPreload}).out, alone.out) << program;
  }
}

// The host has weak references to jemalloc's functions, which the library has answered.
TEST(Symbols, LeaveAPluginItsOwnAllocator) {
  // Debian's jemalloc has more thread-local data than a plugin gets by default.
  const std::string tls = "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384";
  for (const char* host : {"c_only", "lazy"}) {
    for (const auto& [plugin, ways] : {std::pair("libsampled_jemalloc_plugin.so", "3"),
                                       std::pair("libsampled_pool_plugin.so", "4")}) {
      const Words command{fixture(host), "load_allocator", fixture(plugin), ways};
      ASSERT_EQ(run(command, {}, {tls}).status, 0) << plugin;
      const Outcome outcome = run(command, {}, {tls, kPreload});
      EXPECT_EQ(outcome.status, 0) << host << " with " << plugin << ": " << outcome.err;
    }
  }
}

TEST(Symbols, StillAnswerAWeakReferenceThatIsBoundLazily) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture("lazy"), "jemalloc_calls"}, kEveryBlock));
}

TEST(Symbols, AreFoundBehindAnIndirectFunctionAndASysvHashTable) {
  const Words command{fixture("c_only"), "c_calls"};
  const std::string allocator = fixture("libsampled_indirect.so");
  const Words padded =
      lines_with(run(command, {}, {"LD_PRELOAD=" + allocator}).out, "shape by_malloc");
  ASSERT_THAT(padded, Contains(HasSubstr("shape by_malloc 11")));
  EXPECT_EQ(lines_with(run(command, {}, {kPreload + ":" + allocator}).out, "shape by_malloc"),
            padded);
}

}  // namespace
}  // namespace alloctrace::testing
