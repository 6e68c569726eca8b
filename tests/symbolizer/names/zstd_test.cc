// Sections compressed with zstd. llvm-symbolizer 14 cannot read them, so it is asked beforehand.

#include <elf.h>

#include <cstring>

#include "base/files.h"
#include "tests/symbolizer/names/naming.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Zstd : public Naming {
 protected:
  void compress(const std::string& files) const {
    shell("for file in " + files +
          "; do objcopy --compress-debug-sections=zstd $file\n"
          "readelf -tW $file | grep -q ZSTD; done");
  }

  // objcopy compresses only debug sections. Each half gets a frame of its own, as from lld.
  void compress_by_hand(const std::string& section, int64_t size_error = 0) const {
    std::string image = read_file(path("program"), 1 << 24).value();
    Elf64_Ehdr file;
    std::memcpy(&file, image.data(), sizeof file);
    auto* headers = reinterpret_cast<Elf64_Shdr*>(image.data() + file.e_shoff);
    Elf64_Shdr* header = headers;
    while (image.data() + headers[file.e_shstrndx].sh_offset + header->sh_name != section) ++header;
    const std::string plain = image.substr(header->sh_offset, header->sh_size);
    scratch_.write("one", plain.substr(0, plain.size() / 2));
    scratch_.write("two", plain.substr(plain.size() / 2));
    const Elf64_Chdr stated{.ch_type = 2, .ch_size = plain.size() + size_error, .ch_addralign = 1};
    const std::string stored = std::string(reinterpret_cast<const char*>(&stated), sizeof stated) +
                               shell("zstd -c one two");
    header->sh_flags |= SHF_COMPRESSED;
    header->sh_offset = image.size();
    header->sh_size = stored.size();
    scratch_.write("program", image + stored);
  }
};

TEST_F(Zstd, InAProgramItsDebugFileAndItsDwzFile) {
  for (const std::string flags : {"-m32", "-m64"}) {
    SCOPED_TRACE(flags);
    build(flags);
    const Reference expected = reference("program");
    shell(
        "objcopy --only-keep-debug program program.debug; cp program.debug twin.debug\n"
        "dwz -m common.dwz program.debug twin.debug");
    compress("program program.debug common.dwz");
    expect_same(name("program", expected.sites), expected);
    shell("strip program; objcopy --add-gnu-debuglink=program.debug program");
    expect_same(name("program", expected.sites), expected);
  }
}

TEST_F(Zstd, InDwoAndDwpFiles) {
  shell(
      "clang -O2 -g -gsplit-dwarf -fno-exceptions -c $S/program.c $S/shapes.cc\n"
      "clang program.o shapes.o -o program; llvm-dwp -e program -o package");
  const Reference expected = reference("program");
  compress("*.dwo package");
  expect_same(name("program", expected.sites), expected);
  shell("rm *.dwo; mv package program.dwp; echo >>program");
  expect_same(name("program", expected.sites), expected);
}

TEST_F(Zstd, InASymbolTable) {
  build();
  const Reference expected = reference("program");
  shell("strip -g program");
  compress_by_hand(".symtab");
  compress_by_hand(".strtab");
  const Subject subject = name("program", expected.sites);
  for (size_t i = 0; i < expected.sites.size(); ++i) {
    const std::string& outermost = expected.calls[i].back();
    ASSERT_EQ(subject.calls(static_cast<int>(i)), Calls{outermost.substr(0, outermost.find(" /"))});
  }
}

TEST_F(Zstd, ASectionOfAnotherSizeThanItStatesIsAProblem) {
  build("", "plain");
  const std::vector<Site> where = sites("plain");
  for (const auto& [section, error] :
       {std::pair{".debug_info", 1}, {".debug_line_str", -1}, {".strtab", 1}}) {
    shell("rm -f program; cp plain program");
    compress_by_hand(section, error);
    EXPECT_THAT(name("program", where).module().problem(),
                AllOf(HasSubstr(section), HasSubstr("zstd")));
  }
}

}  // namespace
}  // namespace alloctrace::testing
