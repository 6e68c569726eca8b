#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "symbolizer/elf/usdt_operand.h"

namespace alloctrace::symbolizer {
namespace {

// In the order of pt_regs. The empty ones are no operands.
constexpr std::array<std::string_view, USDT_REGISTERS> kRegisterStems{
    "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8",
    "ax",  "cx",  "dx",  "si",  "di", "",   "",    "",    "",   "sp"};

struct RegisterPart {
  uint8_t number = 0;
  uint8_t bytes = 0;
  uint8_t shift = 0;
};

bool skip_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<RegisterPart> parse_register(std::string_view name) {
  if (!skip_prefix(name, "%") || name.empty()) return std::nullopt;
  uint8_t number = 0;
  for (const std::string_view view : kRegisterStems) {
    ++number;
    if (view.empty()) continue;
    const std::string stem(view);
    std::array<std::string, 4> widest_first{stem, stem + "d", stem + "w", stem + "b"};
    if (stem[1] == 'x') {
      if (name == stem.substr(0, 1) + "h") return RegisterPart{number, 1, 8};
      widest_first = {"r" + stem, "e" + stem, stem, stem.substr(0, 1) + "l"};
    } else if (stem[0] != 'r') {
      widest_first = {"r" + stem, "e" + stem, stem, stem + "l"};
    }
    for (size_t i = 0; i < widest_first.size(); ++i) {
      if (name == widest_first.at(i)) return RegisterPart{number, static_cast<uint8_t>(8 >> i)};
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> parse_operand_number(std::string_view text) {
  const int base = skip_prefix(text, "0x") ? 16 : 10;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// A symbol's address becomes its distance from the probe, which loading does not change.
std::optional<uint64_t> parse_term(std::string_view term, const OperandScope& scope,
                                   usdt_argument& argument) {
  if (const auto number = parse_operand_number(term)) return number;
  const std::string_view name = term.substr(0, term.find('@'));
  const std::string_view suffix = term.substr(name.size());
  const std::optional<uint64_t> value = scope.symbol(name);
  if (!value) return std::nullopt;
  // The linker turns the first of these into the second in a program.
  if (suffix == "@dtpoff" || suffix == "@DTPOFF") return *value - scope.tls_bytes.value_or(0);
  if (scope.tls_bytes && (suffix == "@tpoff" || suffix == "@TPOFF"))
    return *value - *scope.tls_bytes;
  if (!suffix.empty() || (argument.flags & USDT_PLUS_SITE) != 0) return std::nullopt;
  argument.flags |= USDT_PLUS_SITE;
  return *value - scope.site.value;
}

bool parse_displacement(std::string_view text, const OperandScope& scope, usdt_argument& argument) {
  uint64_t sum = 0;
  while (!text.empty()) {
    const bool negative = skip_prefix(text, "-");
    if (!negative) skip_prefix(text, "+");
    const std::string_view term = text.substr(0, text.find_first_of("+-"));
    text.remove_prefix(term.size());
    const auto value = negative ? parse_operand_number(term) : parse_term(term, scope, argument);
    if (!value) return false;
    sum += negative ? -*value : *value;
  }
  argument.displacement = static_cast<int64_t>(sum);
  return true;
}

// "base,index,scale", of which any may be left out.
bool parse_addressing(std::string_view text, usdt_argument& argument) {
  if (text == "%rip") return (argument.flags & USDT_PLUS_SITE) != 0;
  for (__u8* number : {&argument.base, &argument.index}) {
    const std::string_view name = text.substr(0, text.find(','));
    text.remove_prefix(std::min(name.size() + 1, text.size()));
    if (name.empty()) continue;
    const auto part = parse_register(name);
    if (!part || part->bytes != 8) return false;
    *number = part->number;
  }
  if (text.empty()) text = "1";
  argument.scale = static_cast<uint8_t>(text[0] - '0');
  return text == "1" || text == "2" || text == "4" || text == "8";
}

bool parse_memory(std::string_view text, const OperandScope& scope, usdt_argument& argument) {
  argument.flags |= USDT_IN_MEMORY;
  if (skip_prefix(text, "%fs:")) argument.flags |= USDT_PLUS_THREAD;
  const size_t open = text.find('(');
  if (!parse_displacement(text.substr(0, open), scope, argument)) return false;
  // A bare number is a constant in Intel's syntax, and no address that a compiler would use.
  if (open == std::string_view::npos)
    return (argument.flags & (USDT_PLUS_SITE | USDT_PLUS_THREAD)) != 0;
  return text.ends_with(')') &&
         parse_addressing(text.substr(open + 1, text.size() - open - 2), argument);
}

}  // namespace

std::optional<usdt_argument> parse_usdt_argument(std::string_view text, const OperandScope& scope) {
  usdt_argument argument{.bytes = 8};  // the first version of the notes gave no sizes
  const bool is_signed = text.starts_with('-');
  if (const std::string_view sized = text.substr(is_signed ? 1 : 0); sized.find('@') == 1) {
    if (std::string_view("1248").find(sized[0]) == std::string_view::npos) return std::nullopt;
    argument.bytes = static_cast<uint8_t>(sized[0] - '0');
    if (is_signed) argument.flags = USDT_SIGNED;
    text = sized.substr(2);
  }
  if (const auto part = parse_register(text)) {
    argument.base = part->number;
    argument.shift = part->shift;
    argument.bytes = std::min(argument.bytes, part->bytes);
    return argument;
  }
  const bool parsed = skip_prefix(text, "$")
                          ? !text.empty() && parse_displacement(text, scope, argument)
                          : parse_memory(text, scope, argument);
  return parsed ? std::optional(argument) : std::nullopt;
}

}  // namespace alloctrace::symbolizer
