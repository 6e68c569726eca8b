// The assembler's operands in which USDT notes give their arguments. Each architecture implements
// this in a file of its own.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "abi/usdt_argument.h"
#include "base/addresses.h"

namespace alloctrace::symbolizer {

struct OperandScope {
  ElfAddress site;
  // A symbol's value. Empty unless the file has exactly one for that name.
  std::function<std::optional<uint64_t>(std::string_view)> symbol;
  // In a program: the size of its thread-local variables, rounded up to their alignment.
  std::optional<uint64_t> tls_bytes;
};

// Such as "8@%rdi", "-4@$5" or "2@8+table(%rip)". Empty for what a probe cannot read.
std::optional<usdt_argument> parse_usdt_argument(std::string_view text, const OperandScope& scope);

}  // namespace alloctrace::symbolizer
