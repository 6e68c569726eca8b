#include <gmock/gmock.h>

#include <set>

#include "symbolizer/worker.h"
#include "tests/support/scratch_dir.h"
#include "tests/symbolizer/elf/binutils.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

ElfSummary inspect(const std::string& path, const InspectRequest& request = {}) {
  auto summary = Worker().inspect(open_file(path).get(), request);
  EXPECT_TRUE(summary) << path << ": " << summary.error().message;
  return summary.value_or(ElfSummary());
}

std::vector<std::string> names_of(const ElfSummary& summary) {
  std::vector<std::string> names;
  names.reserve(summary.functions.size());
  for (const Function& function : summary.functions) names.push_back(function.name);
  return names;
}

TEST(Inspect, ReadsIdentityAndSegments) {
  const ElfSummary library = inspect(fixture("sites_lld"));
  EXPECT_EQ(library.build_id, "a1b2c3d4e5f60718");
  EXPECT_EQ(library.soname, "libsites.so.1");
  EXPECT_TRUE(library.is_64_bit);
  EXPECT_FALSE(library.has_interpreter);
  EXPECT_FALSE(library.is_go);

  for (const char* name : {"frames_lld", "frames_i386"}) {
    const ElfSummary program = inspect(fixture(name), {{"main"}, {}});
    EXPECT_TRUE(program.has_interpreter);
    EXPECT_EQ(program.is_64_bit, name == std::string("frames_lld"));
    EXPECT_EQ(program.functions.at(0).entry.value, code_labels(fixture(name)).at("main"));
    size_t count = 0;
    for (const auto& words : words_of({"/usr/bin/readelf", "-lW", fixture(name)})) {
      if (words[0] != "LOAD") continue;
      const Segment& segment = program.segments.at(count++);
      EXPECT_EQ(segment.offset.value, hex(words[1]));
      EXPECT_EQ(segment.address.value, hex(words[2]));
      EXPECT_EQ(segment.file_bytes, hex(words[4]));
      EXPECT_EQ(segment.memory_bytes, hex(words[5]));
    }
    EXPECT_EQ(count, program.segments.size());
  }
}

TEST(Inspect, KnowsGoByItsNote) {
  const testing::ScratchDir scratch;
  const std::string source = scratch.write(
      "note.s", ".section .note.go.buildid,\"a\",@note\n.long 4,4,4\n.ascii \"Go\\0\\0abcd\"\n");
  words_of({C_COMPILER, "-shared", "-nostdlib", source, "-o", scratch.path("go")});
  EXPECT_TRUE(inspect(scratch.path("go")).is_go);
  EXPECT_TRUE(
      inspect(scratch.write("bare", without_section_headers(contents(scratch.path("go"))))).is_go);
}

TEST(Inspect, ListsOnlyFunctionsThatTheFileDefines) {
  const InspectRequest request{
      {"versioned", "is_local", "is_ifunc", "is_data", "elsewhere", "absent", "versioned"},
      {"is_data", "is_ifunc", "elsewhere", "absent", "is_data"}};
  const testing::ScratchDir scratch;
  for (const char* name : {"sites_bfd", "sites_lld"}) {
    SCOPED_TRACE(name);
    const uint64_t newest = code_labels(fixture(name)).at("new_version");
    const ElfSummary whole = inspect(fixture(name), request);
    ASSERT_THAT(names_of(whole), ElementsAre("versioned", "is_local"));
    EXPECT_EQ(whole.functions[0].entry.value, newest);
    EXPECT_THAT(whole.markers, ElementsAre("is_data", "is_ifunc"));

    const ElfSummary bare =
        inspect(scratch.write(name, without_section_headers(contents(fixture(name)))), request);
    ASSERT_THAT(names_of(bare), ElementsAre("versioned"));
    EXPECT_EQ(bare.functions[0].entry.value, newest);
    EXPECT_EQ(bare.markers, whole.markers);
    EXPECT_EQ(bare.build_id, whole.build_id);
    EXPECT_EQ(bare.soname, whole.soname);
  }
}

TEST(Inspect, FindsEveryExportWithoutSectionHeaders) {
  InspectRequest request;
  std::set<std::string> expected;
  for (const auto& words : words_of({"/usr/bin/nm", "-D", "--defined-only", kLibc})) {
    request.markers.push_back(words[2].substr(0, words[2].find('@')));
    expected.insert(request.markers.back());
  }
  const testing::ScratchDir scratch;
  const auto found =
      inspect(scratch.write("libc", without_section_headers(contents(kLibc))), request).markers;
  EXPECT_GT(expected.size(), 2000U);
  EXPECT_EQ(std::set(found.begin(), found.end()), expected);
}

TEST(Inspect, PlacesProbesWhereTheFixtureMarksThem) {
  const std::set<std::string> open_ended = {"case_loops_to_prefix", "jumps_to_unbounded_code",
                                            "jumps_to_other_file"};
  InspectRequest request{{"pushes_first",
                          "tests_first",
                          "long_nop_then_push",
                          "writes_argument",
                          "writes_argument_implicitly",
                          "writes_callee_saved",
                          "writes_stack_pointer",
                          "writes_memory",
                          "loops_to_prefix",
                          "tail_calls",
                          "never_returns",
                          "catches",
                          "is_local",
                          "hints_branch",
                          "prefixes_nops",
                          "jumps_through_own_plt",
                          "returns_from_unbounded_code",
                          "jumps_to_memset",
                          "calls_first",
                          "jumps_to_hook"}};
  request.functions.insert(request.functions.end(), open_ended.begin(), open_ended.end());

  for (const char* file : {"sites_bfd", "sites_lld"}) {
    const auto labels = code_labels(fixture(file));
    const ElfSummary summary = inspect(fixture(file), request);
    ASSERT_EQ(names_of(summary), request.functions);
    for (const Function& function : summary.functions) {
      const std::string& name = function.name;
      SCOPED_TRACE(file + (": " + name));
      EXPECT_EQ(function.entry.value, labels.at(name));
      EXPECT_EQ(function.probe.value,
                labels.at(labels.contains(name + ".probe") ? name + ".probe" : name));
      std::vector<FileOffset> returns;
      for (const auto& [label, offset] : labels) {
        if (label.starts_with(name + ".ret")) returns.push_back({offset});
      }
      EXPECT_EQ(function.returns, returns);
      EXPECT_EQ(function.has_unfollowed_exit, open_ended.contains(name));
      EXPECT_EQ(function.tail_calls.size(), labels.count(name + ".tail1"));
      EXPECT_EQ(function.probe_is_on_call,
                name == "calls_first" || name == "catches" || name == "never_returns");
    }
  }
}

// By file offset. Prefixes stay in front of the mnemonic.
std::map<uint64_t, std::string> disassemble(const std::string& path) {
  const LoadHeaders headers(path);
  std::map<uint64_t, std::string> instructions;
  std::istringstream text(testing::run({"/usr/bin/objdump", "-d", "--no-show-raw-insn", path}).out);
  for (std::string line; std::getline(text, line);) {
    const size_t colon = line.find(":\t");
    if (colon != std::string::npos)
      instructions[headers.offset_of(hex(line))] = line.substr(colon + 2);
  }
  return instructions;
}

class Allocator : public ::testing::TestWithParam<const char*> {};

TEST_P(Allocator, EveryProbeIsOnAnInstructionOfTheRightKind) {
  const std::string path = GetParam();
  const ElfSummary summary = inspect(
      path, {{"malloc", "free", "calloc", "realloc", "posix_memalign", "aligned_alloc", "_Znwm",
              "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnwmSt11align_val_t", "_ZdlPv", "_ZdlPvm"}});
  ASSERT_GE(summary.functions.size(), 6U);
  std::map<uint64_t, std::string> instructions = disassemble(path);
  for (const Function& function : summary.functions) {
    SCOPED_TRACE(function.name);
    EXPECT_TRUE(instructions.contains(function.entry.value));
    if (function.probe != function.entry) {
      EXPECT_THAT(instructions[function.probe.value],
                  ::testing::ContainsRegex("^(push +%|j[a-z]+ +[0-9a-f]|nop)"));
    }
    for (const FileOffset offset : function.returns) {
      EXPECT_THAT(instructions[offset.value], HasSubstr("ret"));
    }
    if (function.name == "free" || function.name.starts_with("_Zd")) continue;
    EXPECT_FALSE(function.returns.empty());
    EXPECT_FALSE(function.has_unfollowed_exit);
  }
}

INSTANTIATE_TEST_SUITE_P(Debian, Allocator,
                         ::testing::Values(kLibc, "/usr/lib/x86_64-linux-musl/libc.so",
                                           "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2",
                                           "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4",
                                           "/usr/lib/x86_64-linux-gnu/libmimalloc.so.2"));

}  // namespace
}  // namespace alloctrace::symbolizer
