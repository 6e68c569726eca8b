// The operands that a USDT probe may have on x86-64.
#include "symbolizer/elf/usdt_operand.h"
#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

TEST(Foreign, HasEveryFormOfArgumentRead) {
  REQUIRE_ROOT();
  for (const char* program : {"foreign", "foreign_unoptimised"}) {
    expect_ledger(trace_run({fixture(program), "argument_forms"}, {"--sample-bytes", "1"}));
  }
}

TEST(Foreign, HasUnreadableOperandsRefused) {
  const symbolizer::OperandScope scope{{0x1000}, [](std::string_view name) {
                                         return name == "known" ? std::optional<uint64_t>(0x3000)
                                                                : std::nullopt;
                                       }};
  EXPECT_TRUE(symbolizer::parse_usdt_argument("8@known(,%rax,8)", scope));
  for (const char* text :
       {"", "8@", "8@$", "16@%rax", "8f@%xmm0", "8@%xmm0", "8@rdi", "8@5", "8@unknown(%rip)",
        "8@8(%rip)", "8@(%eax)", "8@(%rax,%rbx,3)", "8@(%rax", "8@known+known(%rip)", "8@%gs:8",
        "8@%fs:known@tpoff", "8@99999999999999999999(%rax)"}) {
    EXPECT_FALSE(symbolizer::parse_usdt_argument(text, scope)) << text;
  }
}

}  // namespace
}  // namespace alloctrace::testing
