// Files that cost their owner nothing, being sparse or compressed, and would cost a reader much.
#include <gmock/gmock.h>

#include <filesystem>

#include "proto/naming.pb.h"
#include "symbolizer/names/demangle.h"
#include "symbolizer/worker.h"
#include "tests/support/memory_cap.h"
#include "tests/support/scratch_dir.h"
#include "tests/symbolizer/elf/binutils.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class AbsurdFile : public ::testing::Test {
 protected:
  template <class T>
  T& at(uint64_t offset) {
    return *reinterpret_cast<T*>(image_.data() + offset);
  }
  Elf64_Ehdr& header() { return at<Elf64_Ehdr>(0); }
  Elf64_Shdr& section(size_t index) {
    return at<Elf64_Shdr>(header().e_shoff + index * sizeof(Elf64_Shdr));
  }
  Elf64_Shdr& section(std::string_view name) {
    const char* names = &at<char>(section(header().e_shstrndx).sh_offset);
    for (size_t index = 0; index < header().e_shnum; ++index) {
      if (names + section(index).sh_name == name) return section(index);
    }
    throw std::out_of_range(std::string(name));
  }

  // What each kind of request says of the image, with a hole after it up to `bytes`.
  std::vector<std::string> answers(uint64_t bytes = 0) {
    const std::string path = scratch_.write("file", image_);
    if (bytes != 0) std::filesystem::resize_file(path, bytes);
    const UniqueFd file = open_file(path);
    const int fd = file.get();
    const testing::MemoryCap cap(2 * bytes + (256 << 20));  // the file is mapped, and one is cached
    Worker worker({.memory_bytes = 64 << 20});
    const auto error = [](const auto& result) { return result ? "" : result.error().message; };
    proto::NamingReply named;
    named.ParseFromString(worker.name({}, fd, std::chrono::seconds(20)).value_or(""));
    return {error(worker.inspect(fd, {{"main"}, {}})), error(worker.unwind_table(fd)),
            error(worker.layout(fd)), named.problems().empty() ? "" : named.problems(0).text()};
  }

  testing::ScratchDir scratch_;
  std::string image_ = contents(fixture("frames_debug"));
};

TEST_F(AbsurdFile, IsNotOneThatIsOnlyLarge) { EXPECT_THAT(answers(1 << 30), Each("")); }

TEST_F(AbsurdFile, WithMillionsOfSectionsIsRefused) {
  header().e_shnum = 0;
  section(0).sh_size = 10'000'000;
  EXPECT_THAT(answers(1 << 30), Each(HasSubstr("has 10000000 sections; the limit is 100000")));
}

TEST_F(AbsurdFile, WithMillionsOfProgramHeadersIsRefused) {
  header().e_phnum = PN_XNUM;
  section(0).sh_info = 10'000'000;
  EXPECT_THAT(answers(1 << 30), Each(HasSubstr("has 10000000 program headers")));
}

TEST_F(AbsurdFile, WithABillionSymbolsIsRefused) {
  section(".symtab").sh_size = 1'000'000'000 * sizeof(Elf64_Sym);
  EXPECT_THAT(answers(uint64_t{32} << 30), Each(HasSubstr("has 1000000000 symbols")));
}

TEST_F(AbsurdFile, ThatInflatesAThousandfoldIsRefused) {
  constexpr size_t kZeroBytes = 100 << 20;
  const std::string zeros = scratch_.write("zeros", "");
  std::filesystem::resize_file(zeros, kZeroBytes);
  const std::string whole = scratch_.path("whole");
  words_of(
      {"/usr/bin/objcopy", "--add-section=.debug_macro=" + zeros, fixture("frames_bfd"), whole});
  for (const std::string kind : {"zlib-gabi", "zlib-gnu", "zstd"}) {
    const std::string small = scratch_.path(kind);
    words_of({"/usr/bin/objcopy", "--compress-debug-sections=" + kind, whole, small});
    image_ = contents(small);
    ASSERT_LT(image_.size(), kZeroBytes / 500);
    EXPECT_THAT(answers(), Each(HasSubstr("has compressed sections that inflate to more than")));
  }
}

// f(P<int, int>, P<P<int, int>, P<int, int>>, ...): each parameter is twice the one before.
std::string doubling_name(int parameters) {
  std::string name = "_Z1f1PIiiE";
  for (int i = 0; i + 1 < parameters; ++i) {
    name += fmt::format("S_IS{0}_S{0}_E", "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i]);
  }
  return name;
}

TEST(AbsurdName, ThatWouldSpellOutToGigabytesStaysMangled) {
  const testing::MemoryCap cap(64 << 20);
  EXPECT_EQ(names::demangle(doubling_name(2)), "f(P<int, int>, P<P<int, int>, P<int, int> >)");
  EXPECT_GT(names::demangle(doubling_name(14)).size(), 100'000U);
  EXPECT_EQ(names::demangle(doubling_name(36)), doubling_name(36));
}

TEST(AbsurdName, IsNoneOfTheStandardLibrarys) {
  const std::string library = "/usr/lib/x86_64-linux-gnu/libstdc++.so.6";
  size_t count = 0;
  for (const auto& words : words_of({"/usr/bin/nm", "-D", "--defined-only", library})) {
    const std::string name = words[2].substr(0, words[2].find('@'));
    // LLVM 14 does not know the clones for transactional memory.
    if (!name.starts_with("_Z") || name.starts_with("_ZGTt")) continue;
    EXPECT_NE(names::demangle(name), name);
    ++count;
  }
  EXPECT_GT(count, 5000U);
}

}  // namespace
}  // namespace alloctrace::symbolizer
