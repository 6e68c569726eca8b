// Names of what real compilers and linkers produce.

#include <algorithm>
#include <fstream>
#include <sstream>

#include "tests/symbolizer/names/naming.h"

namespace alloctrace::testing {
namespace {

using proto::Frame;
using proto::Module;
using ::testing::Contains;
using ::testing::ElementsAre;

// "file:line" of a comment in a fixture.
std::string mark(const std::string& fixture, const std::string& label) {
  const std::string file = ALLOCTRACE_SOURCE_DIR "/tests/symbolizer/names/fixtures/" + fixture;
  std::ifstream in(file);
  int number = 1;
  for (std::string line; std::getline(in, line) && !line.ends_with("mark: " + label);) ++number;
  return fmt::format("{}:{}", file, number);
}

std::vector<Site> calls_in(std::vector<Site> sites, const std::string& symbol) {
  std::erase_if(sites, [&](const Site& site) { return site.symbol != symbol || !site.ends_call; });
  return sites;
}

struct Build {
  std::string name;
  std::string script;
};
void PrintTo(const Build& build, std::ostream* out) { *out << build.name; }

Build with(const std::string& name, const std::string& compiler) {
  return {name, compiler + " -g -fno-exceptions $S/program.c $S/shapes.cc -o program"};
}

Build split(const std::string& name, const std::string& compiler) {
  return {name, compiler + " -g -gsplit-dwarf -fno-exceptions -c $S/program.c $S/shapes.cc\n" +
                    compiler + " program.o shapes.o -o program; test -s shapes.dwo"};
}

std::vector<Build> builds() {
  std::vector<Build> all{
      with("gcc_unoptimised", "gcc -O0"),
      with("gcc_dwarf3", "gcc -O2 -gdwarf-3"),
      with("gcc_dwarf4", "gcc -O2 -gdwarf-4"),
      with("gcc_dwarf64", "gcc -O2 -gdwarf64"),
      with("gcc_lto", "gcc -O2 -flto"),
      with("gcc_i386", "gcc -O2 -m32"),
      with("gcc_gz", "gcc -O2 -gz"),
      with("gcc_gz_gnu", "gcc -O2 -gz=zlib-gnu"),
      with("clang_dwarf4", "clang -O2 -gdwarf-4"),
      with("clang_dwarf5", "clang -O2 -gdwarf-5"),
      with("clang_dwarf64", "clang -O2 -gdwarf64"),
      with("clang_thin_lto", "clang -O2 -flto=thin -fuse-ld=lld"),
      split("clang_split_dwarf4", "clang -O2 -gdwarf-4"),
      split("clang_split_dwarf5", "clang -O2 -gdwarf-5"),
      {"clang_with_gcc",
       "gcc -O2 -g -c $S/program.c; clang -O2 -g -fno-exceptions -c $S/shapes.cc\n"
       "gcc program.o shapes.o -o program"},
  };
  for (const std::string linker : {"bfd", "gold", "lld", "mold"}) {
    const auto add = [&](const char* layout, const char* flags) {
      all.push_back(with(linker + layout, fmt::format("gcc -O2 -fuse-ld={} {}", linker, flags)));
    };
    const bool is_gold = linker == "gold";
    add("_pie", is_gold ? "-pie" : "-pie -Wl,-z,noseparate-code");
    add("_fixed", "-no-pie");
    add("_separate_code", is_gold ? "-Wl,--rosegment" : "-Wl,-z,separate-code");
    add("_huge_pages", "-Wl,-z,max-page-size=0x200000");
    add("_two_text_segments", "-no-pie -Wl,--section-start=.far=0x10000000");
  }
  return all;
}

class Toolchain : public Naming, public ::testing::WithParamInterface<Build> {};

TEST_P(Toolchain, AgreesWithLlvmSymbolizerOnEveryInstruction) {
  shell(GetParam().script);
  const Reference expected = reference("program");
  expect_same(name("program", expected.sites), expected);
}

INSTANTIATE_TEST_SUITE_P(Builds, Toolchain, ::testing::ValuesIn(builds()),
                         ::testing::PrintToStringParamName());

// Splitting changes no code, so the unsplit program is the reference.
TEST_F(Naming, GccSplitDwarfGivesTheSameNames) {
  for (const std::string compiler : {"gcc -O2 -gdwarf-4", "gcc -O2 -gdwarf-5", "gcc -O2 -m32"}) {
    SCOPED_TRACE(compiler);
    shell(with("", compiler).script);
    const Reference expected = reference("program");
    shell(split("", compiler).script);
    expect_same(name("program", expected.sites), expected);
  }
}

TEST_F(Naming, ACallThatEndsAFunctionHasItsOwnLine) {
  build();
  const std::vector<Site> all = sites("program");
  EXPECT_THAT(name("program", calls_in(all, "ends_in_noreturn")).all_calls(),
              ElementsAre(Calls{"ends_in_noreturn " + mark("program.c", "noreturn")}));
  EXPECT_THAT(name("program", calls_in(all, "ends_inlined_call")).all_calls(),
              ElementsAre(Calls{"discard " + mark("inlined.h", "last"),
                                "ends_inlined_call " + mark("program.c", "inlined")}));
}

TEST_F(Naming, ADiscardedFunctionLendsNothingToRealCode) {
  for (const std::string linker : {"bfd", "gold", "lld", "mold"}) {
    shell("gcc -O1 -g -ffunction-sections -Wl,--gc-sections $S/discarded.c -fuse-ld=" + linker);
    EXPECT_THAT(name("a.out", calls_in(sites("a.out"), "main")).all_calls(),
                ElementsAre(Calls{"main " + mark("discarded.c", "main")}))
        << linker;
  }
}

TEST_F(Naming, ASymbolCoversOnlyItsOwnBytes) {
  shell("gcc -shared -nostdlib $S/symbols.s -o lib.so");
  std::vector<Calls> expected(64);
  std::fill_n(expected.begin(), 16, Calls{"sized"});
  expected[32] = {"sizeless"};
  std::fill_n(expected.begin() + 48, 16, Calls{"outer"});
  std::fill_n(expected.begin() + 52, 4, Calls{"inner"});

  const Subject subject = name("lib.so", sites("lib.so"));
  EXPECT_EQ(subject.all_calls(), expected);
  EXPECT_EQ(subject.recording.frames(16).unnamed(), Frame::UNNAMED_NO_SYMBOL);
  EXPECT_EQ(subject.module().names(), Module::NAMES_SYMBOL_TABLE);
}

TEST_F(Naming, AStrippedFileNamesOnlyWhatItExports) {
  build("-rdynamic");
  const std::vector<Site> all = sites("program");
  shell("strip program; llvm-objcopy --strip-sections program sectionless");
  for (const std::string file : {"program", "sectionless"}) {
    EXPECT_THAT(name(file, calls_in(all, "ends_in_noreturn")).all_calls(),
                ElementsAre(Calls{"ends_in_noreturn"}));
    const Subject hidden = name(file, calls_in(all, "private_helper"));
    EXPECT_THAT(hidden.reasons(), ElementsAre(Frame::UNNAMED_NO_SYMBOL));
    EXPECT_EQ(hidden.module().names(), Module::NAMES_EXPORTED_SYMBOLS);
  }
}

TEST_F(Naming, LibcFunctionsHaveTheirPublicNames) {
  const std::string libc = "/lib/x86_64-linux-gnu/libc.so.6";
  shell("objcopy -R .note.gnu.build-id -R .gnu_debuglink " + libc + " bare.so");
  for (const std::string& file : {libc, path("bare.so")}) {
    const std::vector<std::string> functions{"malloc", "free", "calloc", "strdup", "mmap", "fopen"};
    Subject subject;
    subject.add_module(Module::KIND_FILE, file, {});
    for (const std::string& function : functions) {
      const std::string line = shell(fmt::format("nm -D {} | grep ' {}@'", file, function));
      subject.recording.add_frames()->set_elf_address(std::stoull(line, nullptr, 16) + 1);
    }
    name(subject);
    EXPECT_EQ(subject.module().names(),
              file == libc ? Module::NAMES_DWARF : Module::NAMES_EXPORTED_SYMBOLS);
    for (int i = 0; i < subject.recording.frames_size(); ++i) {
      const std::string outermost = subject.calls(i).back();
      EXPECT_EQ(outermost.substr(0, outermost.find(' ')), functions[i]);
    }
  }
}

TEST_F(Naming, NamesArePrintableAndBounded) {
  shell("gcc -shared -nostdlib $S/symbols.s -o lib.so");
  const std::vector<Site> all = sites("lib.so");
  scratch_.write("renames", "inner \x1b[2J\xff\nouter " + std::string(100'000, 'x') + "\n");
  shell("objcopy --redefine-syms=renames lib.so");
  const Subject subject = name("lib.so", all);
  EXPECT_EQ(subject.calls(52), Calls{"\\x1b[2J\\xff"});
  const std::string cut = subject.calls(48).at(0);
  EXPECT_EQ(cut.size(), 4096U);
  EXPECT_THAT(cut, ::testing::MatchesRegex("x+[.]{3}#[0-9a-f]{16}"));
}

TEST_F(Naming, LongNamesThatDifferInOneByteStayDistinct) {
  shell("gcc -shared -nostdlib $S/symbols.s -o plain.so");
  const std::vector<Site> all = sites("plain.so");
  // The longer is past the demangler's limit.
  for (const size_t half : {5000, 20'000}) {
    const auto mangled = [&](char middle) {
      return fmt::format("_Z{0}{1}{2}{1}v", 2 * half + 1, std::string(half, 'x'), middle);
    };
    scratch_.write("renames", fmt::format("inner {0}\nouter {1}\nsized {0}.part\n", mangled('a'),
                                          mangled('b')));
    shell("objcopy --redefine-syms=renames plain.so lib.so");
    const Subject subject = name("lib.so", all);
    EXPECT_NE(subject.calls(52), subject.calls(48));
    EXPECT_NE(subject.calls(52), subject.calls(0));
    EXPECT_EQ(subject.calls(48), subject.calls(63));
  }
}

class Rust : public Naming {
 protected:
  void build_with(const std::string& mangling) const {
    shell("/usr/bin/rustc -g -O -C panic=abort --crate-type=cdylib $S/shelf.rs " + mangling);
  }
};

TEST_F(Rust, V0NamesAgreeWithLlvmSymbolizer) {
  build_with("-C symbol-mangling-version=v0");
  const Reference expected = reference("libshelf.so");
  const Subject subject = name("libshelf.so", expected.sites);
  expect_same(subject, expected);
  EXPECT_THAT(subject.recording.strings(), Contains("<shelf::Shelf<u32> as shelf::Store>::store"));
}

// llvm-symbolizer reads these as C++, so it vouches only for the places.
TEST_F(Rust, LegacyNamesLoseTheirHashesAndEscapes) {
  build_with("");
  Reference expected = reference("libshelf.so");
  for (Calls& calls : expected.calls) {
    for (std::string& call : calls) {
      const std::string place = call.substr(call.find(" /"));
      if (call.starts_with("shelf::reserve::h")) call = "shelf::reserve" + place;
      if (call.starts_with("_$LT$shelf")) call = "<shelf::Shelf<T> as shelf::Store>::store" + place;
    }
  }
  expect_same(name("libshelf.so", expected.sites), expected);
}

class Go : public Naming, public ::testing::WithParamInterface<Build> {};

TEST_P(Go, StrippedProgramsAgreeWithTheirOwnRuntime) {
  shell("export GOCACHE=$PWD/cache GOPATH=$PWD/go GOFLAGS= GOPROXY=off\n" + GetParam().script +
        " -o program $S/stack.go; strip program -o stripped");
  std::istringstream lines(shell("./stripped 2>&1"));
  uint64_t offset = 0;
  lines >> offset;
  Calls expected;
  for (std::string function, file, line; lines >> function >> file >> line;) {
    expected.push_back(fmt::format("{} {}:{}", function, file, line));
  }
  ASSERT_EQ(expected.size(), 3U);

  Site site = sites("--disassemble=main.main program").at(0);
  site.file_offset += offset;
  const Subject subject = name("stripped", {site});
  EXPECT_EQ(subject.calls(0), expected);
  EXPECT_EQ(subject.module().names(), Module::NAMES_GO_TABLE);
}

INSTANTIATE_TEST_SUITE_P(Builds, Go,
                         ::testing::Values(Build{"plain", "go build"},
                                           Build{"external_linker",
                                                 "go build -ldflags=-linkmode=external"},
                                           Build{"pie", "go build -buildmode=pie"}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace alloctrace::testing
