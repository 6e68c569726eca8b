#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "symbolizer/runtimes/cpython_file.h"
#include "symbolizer/runtimes/cpython_lines.h"
#include "tests/support/child.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::HasSubstr;

class NoMemory final : public TargetMemory {
  std::string read(uint64_t /*address*/, size_t /*bytes*/) const override { return ""; }
};

proto::RuntimeFile python_file(uint32_t version) {
  proto::RuntimeFile file;
  file.set_kind(proto::RuntimeFile::KIND_CPYTHON);
  file.add_loop()->set_bytes(100);
  for (const char* name : {kPythonRuntime, "PyGILState_GetThisThreadState", "_Py_IsFinalizing"})
    (*file.mutable_symbols())[name].set_address(0x1000);
  (*file.mutable_symbols())["Py_Version"].set_data(reinterpret_cast<const char*>(&version),
                                                   sizeof version);
  return file;
}

std::string description_of(uint64_t identity, const std::string& name, uint32_t width,
                           const std::string& lines = "\x80") {
  const python_code code{
      identity,
      7,
      {static_cast<uint32_t>(name.size()), 4, static_cast<uint32_t>(lines.size())},
      {width, 1}};
  return std::string(reinterpret_cast<const char*>(&code), sizeof code) + name + "a.py" + lines;
}

std::vector<SourceFrame> names_of(Runtime& python, uint64_t identity, uint32_t position = 0) {
  return python.name(NoMemory(), {.object = identity, .position = position, .kind = PYTHON_FRAME},
                     0);
}

// For each code object of a large module: its first line, its table, and each instruction's line.
constexpr const char* kPrintsLineTables = R"(
import argparse, dis, sys
print(sys.version_info.minor)
def show(code):
    if hasattr(code, "co_lines"):
        table, starts = code.co_linetable, [(start, line or 0) for start, _, line in code.co_lines()]
    else:
        table, starts = code.co_lnotab, list(dis.findlinestarts(code))
    ends = [start for start, _ in starts[1:]] + [len(code.co_code)]
    print(code.co_firstlineno, *table, -1, *(line for (start, line), end in zip(starts, ends)
                                              for _ in range(start, end, 2)))
    for inner in code.co_consts:
        if hasattr(inner, "co_code"): show(inner)
show(compile(open(argparse.__file__).read(), "argparse.py", "exec"))
)";

TEST(PythonLines, AreThoseThatPythonGives) {
  const char* chosen = std::getenv("ALLOCTRACE_TEST_PYTHON");
  std::istringstream output(
      testing::run({chosen != nullptr ? chosen : "/usr/bin/python3", "-Ic", kPrintsLineTables})
          .out);
  int minor = 0;
  (output >> minor).ignore();
  const auto format = minor == 9    ? PythonLineFormat::kIncrements
                      : minor == 10 ? PythonLineFormat::kRanges
                                    : PythonLineFormat::kLocations;
  size_t instructions = 0;
  for (std::string row; std::getline(output, row);) {
    std::istringstream numbers(row);
    uint32_t first_line = 0;
    numbers >> first_line;
    std::string table;
    for (int byte = 0; numbers >> byte && byte >= 0;) table.push_back(static_cast<char>(byte));
    for (uint32_t offset = 0, line = 0; numbers >> line; offset += 2, ++instructions)
      ASSERT_EQ(python_line_at(format, table, first_line, offset), line)
          << first_line << "+" << offset;
  }
  EXPECT_GT(instructions, 5000);
}

TEST(PythonCode, HasNamesOfEveryWidth) {
  const auto python = kCPython.create(python_file(0x030b02f0), 0).value();
  python->take_description(description_of(1, "\xf6", 1));
  python->take_description(description_of(2, "\x3b\x04", 2));
  python->take_description(description_of(3, std::string("\x0d\xf4\x01\0", 4), 4));
  EXPECT_EQ(names_of(*python, 1).at(0).function, "ö");
  EXPECT_EQ(names_of(*python, 2).at(0).function, "л");
  EXPECT_EQ(names_of(*python, 3).at(0).function, "🐍");
  EXPECT_EQ(names_of(*python, 1).at(0).file, "a.py");
  EXPECT_EQ(names_of(*python, 1).at(0).line, 7);
  EXPECT_TRUE(names_of(*python, 4).empty());
}

TEST(PythonCode, HasNoLineWhenItsTableIsCutShort) {
  const auto python = kCPython.create(python_file(0x030b02f0), 0).value();
  const std::string whole = description_of(1, "f", 1, "\x80\x80");
  python->take_description(whole.substr(0, whole.size() - 1));
  EXPECT_EQ(names_of(*python, 1).at(0).function, "f");
  EXPECT_EQ(names_of(*python, 1).at(0).line, 0);
}

TEST(PythonCode, IsForgottenWhenThereIsTooMuchOfIt) {
  const auto python = kCPython.create(python_file(0x030b02f0), 0).value();
  const std::string lines(MAX_PYTHON_LINES_BYTES, '\x80');
  int epochs = 0;
  for (uint64_t identity = 1; identity <= 20; ++identity)
    epochs += python->take_description(description_of(identity, "f", 1, lines)) ? 0 : 1;
  EXPECT_EQ(epochs, 2);
  EXPECT_TRUE(names_of(*python, 1).empty());
  EXPECT_FALSE(names_of(*python, 20).empty());
}

TEST(PythonCode, TakesNoMoreThanADamagedDescriptionHas) {
  std::mt19937 random(1);
  const auto python = kCPython.create(python_file(0x030b02f0), 0).value();
  for (int round = 0; round < 5000; ++round) {
    std::string text = description_of(1, "function", 1, std::string(16, '\xe8'));
    for (int i = 0; i < 4; ++i)
      text[8 + random() % (text.size() - 8)] = static_cast<char>(random());
    python->take_description(text);
    for (const SourceFrame& frame : names_of(*python, 1, random() % 64))
      EXPECT_LE(frame.function.size() + frame.file.size(), 2 * text.size());
  }
}

TEST(PythonFile, IsRefusedWithAReason) {
  EXPECT_THAT(kCPython.create(python_file(0x031e00f0), 0).error().message,
              HasSubstr("3.9 to 3.14"));
  EXPECT_THAT(kCPython.create(python_file(0x030d00f0), 0).error().message, HasSubstr("structures"));
  proto::RuntimeFile free_threaded = python_file(0x030d00f0);
  (*free_threaded.mutable_symbols())[kPythonRuntime].set_data(std::string(16, '\0') + '\1');
  EXPECT_THAT(kCPython.create(free_threaded, 0).error().message, HasSubstr("free-threaded"));
}

}  // namespace
}  // namespace alloctrace::symbolizer
