// Split DWARF that was packed into a .dwp file.

#include "tests/symbolizer/names/naming.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class DwpFile : public Naming {
 protected:
  void compile(const std::string& compiler, const std::string& sources) const {
    shell("rm -f *.o *.dwo; " + compiler + " -O2 -fPIC -fno-exceptions -c " + sources +
          "\ngcc *.o -shared -Wl,--build-id -o program");
  }

  void pack(const std::string& tool) const {
    shell(tool + " -e program -o program.dwp; mkdir -p loose; mv *.dwo loose");
  }

  void prepare() {
    compile("clang -gdwarf-5 -gsplit-dwarf", "$S/program.c $S/shapes.cc");
    pack("llvm-dwp");
    expected_ = reference("program");
  }

  // The worker keeps what it has read of a file until that changes.
  Subject name_afresh() {
    shell("echo >>program");
    return name("program", expected_.sites);
  }

  Reference expected_;
};

// llvm-symbolizer 14 misreads the range lists of split units. Splitting changes no code, so it is
// asked about the unsplit program. Debian 12's dwp cannot pack DWARF 5, nor its llvm-dwp gcc's.
TEST_F(DwpFile, GivesTheUnsplitProgramsNames) {
  // Two units have range lists, so that one's do not begin the package's section.
  shell("sed 's/scatter(/again(/; s/1000/size/' $S/scattered.c >again.c");
  const std::string sources = "$S/scattered.c $S/program.c again.c";
  for (const auto& [compiler, tool] : {std::pair{"gcc -gdwarf-4", "dwp"},
                                       {"clang -gdwarf-4", "llvm-dwp"},
                                       {"clang -gdwarf-5", "llvm-dwp"}}) {
    SCOPED_TRACE(compiler);
    compile(compiler, sources);
    expected_ = reference("program");
    compile(fmt::format("{} -gsplit-dwarf", compiler), sources);
    pack(tool);
    expect_same(name_afresh(), expected_);
  }
  EXPECT_THAT(shell("llvm-dwarfdump --debug-cu-index program.dwp"), HasSubstr("RNGLISTS"));
}

TEST_F(DwpFile, IsFoundBesideTheProgramOrItsDebugFileAndInADebugFolder) {
  prepare();
  expect_same(name_afresh(), expected_);
  shell("mkdir debug; mv program.dwp debug");
  search_.debug_dirs = {path("debug")};
  expect_same(name_afresh(), expected_);

  shell(
      "mkdir debug/deep; objcopy --only-keep-debug program debug/deep/v2.debug; strip program\n"
      "mv debug/program.dwp package");
  for (const std::string file : {"program.dwp", "v2.debug.dwp", "v2.dwp"}) {
    SCOPED_TRACE(file);
    shell("cd debug/deep; echo >>v2.debug; rm -f *.dwp; cp ../../package " + file);
    Subject subject;
    add_file(subject, "program", expected_.sites);
    subject.forget_files();
    name(subject);
    expect_same(subject, expected_);
  }
}

TEST_F(DwpFile, ThatIsStaleOrDamagedIsNamedAndPassedOver) {
  prepare();
  shell(
      "mv program.dwp good.dwp; clang -g -gsplit-dwarf -c $S/scattered.c -o other.o\n"
      "llvm-dwp other.dwo -o program.dwp");
  EXPECT_THAT(name_afresh().module().problem(),
              AllOf(HasSubstr("program.dwp, which is of another build"), HasSubstr("left out")));
  shell(
      "objcopy --dump-section .debug_cu_index=index good.dwp copy; truncate -s -4 index\n"
      "objcopy --update-section .debug_cu_index=index good.dwp program.dwp");
  EXPECT_THAT(name_afresh().module().problem(),
              HasSubstr("program.dwp, which has a damaged index"));

  search_.debug_dirs = {path("loose")};
  expect_same(name_afresh(), expected_);
  shell("rm loose/*; mv good.dwp loose/program.dwp");
  expect_same(name_afresh(), expected_);
}

}  // namespace
}  // namespace alloctrace::testing
