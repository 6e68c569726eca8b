// The assembler makes each function, and objdump reads its prologue back from another address.
#include "symbolizer/elf/prologue.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <regex>

#include "symbolizer/worker.h"
#include "tests/support/scratch_dir.h"
#include "tests/symbolizer/elf/binutils.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr uint64_t kFunctionAt = 0x1000;
constexpr uint64_t kMovedTo = 0x9000;

// `source` may name `f`, its own start. Ordinary code follows it.
std::string assemble(const std::string& source) {
  const testing::ScratchDir scratch;
  const std::string file = scratch.write("f.s", "f: " + source + "\n.rept 20; inc %eax; .endr\n");
  words_of({"/usr/bin/as", file, "-o", scratch.path("f.o")});
  words_of({"/usr/bin/objcopy", "-O", "binary", "-j", ".text", scratch.path("f.o")});
  return contents(scratch.path("f.o"));
}

// `entered_at` is an offset to which something branches.
std::optional<Prologue> prologue_of(const std::string& source, uint64_t entered_at = 0,
                                    uint64_t start = kFunctionAt) {
  return find_prologue(assemble(source), {start},
                       [&](ElfRange range) { return range.contains({start + entered_at}); });
}

// An operand that is relative to %rip is shown as the address that it gives: "[0x1200]".
std::vector<std::string> moved_code_of(const std::string& source) {
  std::string code;
  for (const MovedInstruction& moved : prologue_of(source).value_or(Prologue()).moved) {
    const size_t link_at = code.size() + moved.link_at;
    code += moved.code;
    const auto distance =
        static_cast<int32_t>(kFunctionAt + moved.link_target - (kMovedTo + code.size()));
    if (moved.link_at != 0) std::memcpy(&code.at(link_at), &distance, sizeof distance);
  }
  if (code.empty()) return {};
  const testing::ScratchDir scratch;
  const std::regex relative(R"(-?0x\w+\(%rip\)(.*) # (\w+))");
  std::vector<std::string> lines;
  for (const auto& words : words_of({"/usr/bin/objdump", "-D", "-b", "binary", "-m", "i386:x86-64",
                                     "--no-show-raw-insn", fmt::format("--adjust-vma={}", kMovedTo),
                                     scratch.write("moved", code)})) {
    if (!words[0].starts_with('9')) continue;
    const std::string line = fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " "));
    lines.push_back(std::regex_replace(line, relative, "[$2]$1"));
  }
  return lines;
}

TEST(Prologue, KeepsItsFirstInstructionAndTakesWholeOnesForTheJump) {
  const std::string source = "push %r12; push %rbp; push %rbx; sub $16, %rsp";
  const Prologue prologue = prologue_of(source).value_or(Prologue());
  EXPECT_EQ(prologue.kept_bytes, 2);
  EXPECT_EQ(prologue.kept_stack_growth, 8);
  EXPECT_EQ(prologue.code, assemble(source).substr(0, 8));
  EXPECT_THAT(moved_code_of(source),
              ElementsAre("push %r12", "push %rbp", "push %rbx", "sub $0x10,%rsp", "jmp 0x1008"));

  // The registers' numbers are those of the System V ABI for x86-64.
  const auto step = [](int offset, int growth, std::optional<uint8_t> saved) {
    using ::testing::_;
    return ::testing::FieldsAre(offset, _, _, _, growth, saved);
  };
  EXPECT_THAT(prologue.moved, ElementsAre(step(0, 8, 12), step(2, 8, 6), step(3, 8, 3),
                                          step(4, 16, std::nullopt), step(8, 0, std::nullopt)));
}

TEST(Prologue, NeedsAFirstInstructionThatCanRunTwice) {
  for (const char* first : {"endbr64", "nop", "test %rdi, %rdi", "sub $24, %rsp", "mov %rdi, %rax",
                            "mov %rdi, %rsi", "xor %edx, %edx", "mov %fs:0, %rax"}) {
    EXPECT_TRUE(prologue_of(first)) << first;
  }
  for (const char* first :
       {"add $8, %rdi", "mov (%rdi), %rdi", "lea 1(%rsi), %rsi", "xchg %rdi, %rsi",
        "xor %esi, %edx", "mov %rdi, %rbx", "incq (%rdi)", "pop %rax", "and $-16, %rsp", "ret",
        "jmp f+0x200", "je f+0x200", "call f+0x200", ".byte 0x06"}) {
    EXPECT_FALSE(prologue_of(first)) << first;
  }
}

TEST(Prologue, HasBranchesThatStillReachTheirTargets) {
  EXPECT_THAT(moved_code_of("test %rdi, %rdi; je f+0x40; js f-0x20; push %rbx"),
              ElementsAre("test %rdi,%rdi", "je 0x1040", "js 0xfe0", "push %rbx", "jmp 0x1008"));
  EXPECT_THAT(moved_code_of("test %rdi, %rdi; jne f+0x400"),
              ElementsAre("test %rdi,%rdi", "jne 0x1400", "jmp 0x1009"));
  EXPECT_THAT(moved_code_of("xor %esi, %esi; jmp f-0x400"),
              ElementsAre("xor %esi,%esi", "jmp 0xc00"));
  // These have no form with a longer reach.
  EXPECT_THAT(moved_code_of("nop; jrcxz f+0x40"), IsEmpty());
  EXPECT_THAT(moved_code_of("nop; loop f+0x40"), IsEmpty());
}

TEST(Prologue, HasOperandsThatStillReachTheirData) {
  EXPECT_THAT(moved_code_of("mov f+0x200(%rip), %rax; lea f-0x100(%rip), %rdx"),
              ElementsAre("mov [0x1200],%rax", "lea [0xf00],%rdx", "jmp 0x100e"));
  // Here the distance is not the instruction's last field.
  EXPECT_THAT(moved_code_of("push %rbx; cmpl $0x12345, f+0x200(%rip)"),
              ElementsAre("push %rbx", "cmpl $0x12345,[0x1200]", "jmp 0x100b"));
  EXPECT_THAT(moved_code_of("endbr64; jmp *f+0x200(%rip)"),
              ElementsAre("endbr64", "jmp *[0x1200]"));
  EXPECT_THAT(moved_code_of("nop; mov 0x200(%eip), %eax"), IsEmpty());
}

TEST(Prologue, HasCallsThatReturnToTheirOwnPlace) {
  EXPECT_THAT(
      moved_code_of("push %rbx; call f+0x200"),
      ElementsAre("push %rbx", "push %rax", "lea [0x1006],%rax", "xchg %rax,(%rsp)", "jmp 0x1200"));
  EXPECT_THAT(moved_code_of("push %rbx; call *f+0x200(%rip)"),
              ElementsAre("push %rbx", "push %rax", "lea [0x1007],%rax", "xchg %rax,(%rsp)",
                          "jmp *[0x1200]"));
  EXPECT_THAT(moved_code_of("push %rbx; call *%rax; .nops 8"), IsEmpty());
}

TEST(Prologue, BorrowsPaddingUpToWhereTheNextFunctionCouldBegin) {
  EXPECT_THAT(moved_code_of("xor %eax, %eax; ret; .balign 16"),
              ElementsAre("xor %eax,%eax", "ret"));
  EXPECT_THAT(moved_code_of("xor %esi, %esi; jmp f+0x40; .balign 16, 0xcc"),
              ElementsAre("xor %esi,%esi", "jmp 0x1040"));
  EXPECT_FALSE(prologue_of("xor %eax, %eax; ret"));

  const std::string padded = "xor %eax, %eax; ret; .fill 8, 1, 0x90";
  EXPECT_TRUE(prologue_of(padded, 0, kFunctionAt + 9));
  EXPECT_FALSE(prologue_of(padded, 0, kFunctionAt + 10));
}

TEST(Prologue, IsRefusedIfABranchLeadsInsideTheJump) {
  for (uint64_t offset = 0; offset < 9; ++offset) {
    EXPECT_EQ(prologue_of("push %r12; .fill 9, 1, 0x90", offset).has_value(),
              offset == 0 || offset >= 7)
        << offset;
  }
}

TEST(Prologue, IsRefusedIfTheCodeEndsFirst) {
  const std::string code = assemble("push %r12; push %rbp; sub $16, %rsp");
  for (size_t bytes = 0; bytes < 9; ++bytes) {
    const auto is_entered = [](ElfRange) { return false; };
    EXPECT_EQ(find_prologue(code.substr(0, bytes), {kFunctionAt}, is_entered).has_value(),
              bytes >= 7)
        << bytes;
  }
}

constexpr const char* kLibrarySource = R"(
  .macro function name, body:vararg
  .balign 16
  .globl \name
  .type \name, @function
  \name: \body
  .endm
  .macro end name
  .size \name, . - \name
  .endm

  function plain, push %rbx
    mov %rdi, %rbx; mov %rbx, %rax; pop %rbx; ret
  end plain
  .balign 16
  inner: push %rbp; mov %rdi, %rbp; mov %rbp, %rax; pop %rbp; ret
  function jumps, jmp inner
  end jumps
  function jumps_by_plt, endbr64
    jmp jumps@PLT
  end jumps_by_plt
  function forwards, jmp elsewhere@PLT
  end forwards
  function calls, sub $8, %rsp
    call plain@PLT; add $8, %rsp; ret
  end calls
  function loops, xor %eax, %eax
    1: inc %eax; dec %rdi; jnz 1b; ret
  end loops
  function spins, 1: jmp 1b
  end spins
)";

TEST(Prologue, OfAFunctionInAFileIsWhereItsLeadingJumpsEnd) {
  const testing::ScratchDir scratch;
  const std::string library = scratch.path("library.so");
  words_of(
      {C_COMPILER, "-shared", "-nostdlib", scratch.write("a.s", kLibrarySource), "-o", library});
  const auto labels = code_labels(library);
  const auto summary =
      Worker().inspect(open_file(library).get(),
                       {{"plain", "jumps", "jumps_by_plt", "forwards", "calls", "loops", "spins"}});
  ASSERT_TRUE(summary) << summary.error().message;

  std::map<std::string, uint64_t> starts;
  for (const Function& function : summary->functions) {
    if (function.prologue) starts[function.name] = function.prologue->start.value;
    EXPECT_EQ(function.only_forwards, function.name == "forwards") << function.name;
    EXPECT_EQ(function.calls_listed, function.name == "calls") << function.name;
  }
  EXPECT_EQ(starts, (std::map<std::string, uint64_t>{{"plain", labels.at("plain")},
                                                     {"jumps", labels.at("inner")},
                                                     {"jumps_by_plt", labels.at("inner")},
                                                     {"calls", labels.at("calls")}}));
}

}  // namespace
}  // namespace alloctrace::symbolizer
