#include "symbolizer/names/demangle.h"

#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "symbolizer/names/demangled_size.h"

namespace alloctrace::symbolizer::names {
namespace {

// The demanglers recurse, at worst once for each byte.
constexpr size_t kMaxMangledBytes = 16384;
constexpr double kMaxDemangledBytes = 4 << 20;

bool is_rust_hash(std::string_view part) {
  return part.size() == 17 && part[0] == 'h' &&
         part.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos;
}

// What stands between two dollar signs.
std::optional<char> rust_escape(std::string_view code) {
  static constexpr std::array<std::pair<std::string_view, char>, 8> kNamed{{{"SP", '@'},
                                                                            {"BP", '*'},
                                                                            {"RF", '&'},
                                                                            {"LT", '<'},
                                                                            {"GT", '>'},
                                                                            {"LP", '('},
                                                                            {"RP", ')'},
                                                                            {"C", ','}}};
  for (const auto& [name, character] : kNamed) {
    if (code == name) return character;
  }
  if (!code.starts_with('u')) return std::nullopt;
  unsigned value = 0;
  const auto parsed = std::from_chars(code.begin() + 1, code.end(), value, 16);
  if (parsed.ptr != code.end() || value < 0x20 || value > 0x7e) return std::nullopt;
  return static_cast<char>(value);
}

void append_rust_part(std::string_view part, std::string& text) {
  if (part.starts_with("_$")) part.remove_prefix(1);
  while (!part.empty()) {
    size_t used = 1;
    const size_t close = part[0] == '$' ? part.find('$', 1) : std::string_view::npos;
    const auto escaped =
        close == std::string_view::npos ? std::nullopt : rust_escape(part.substr(1, close - 1));
    if (escaped) {
      text += *escaped;
      used = close + 1;
    } else if (part.starts_with("..")) {
      text += "::";
      used = 2;
    } else {
      text += part[0];
    }
    part.remove_prefix(used);
  }
}

// Rust's legacy mangling is a C++ nested name whose last part is a hash. LLVM reads it as C++,
// which leaves the hash and the escapes in.
std::optional<std::string> demangle_legacy_rust(std::string_view name) {
  if (!name.starts_with("_ZN")) return std::nullopt;
  name.remove_prefix(3);
  std::vector<std::string_view> parts;
  while (!name.starts_with('E')) {
    size_t length = 0;
    const auto parsed = std::from_chars(name.begin(), name.end(), length);
    name.remove_prefix(parsed.ptr - name.begin());
    if (length == 0 || length > name.size()) return std::nullopt;
    parts.push_back(name.substr(0, length));
    name.remove_prefix(length);
  }
  if (parts.size() < 2 || !is_rust_hash(parts.back())) return std::nullopt;
  if (name != "E" && !name.starts_with("E.")) return std::nullopt;
  parts.pop_back();
  std::string text;
  for (const std::string_view part : parts) {
    if (!text.empty()) text += "::";
    append_rust_part(part, text);
  }
  return text;
}

}  // namespace

std::string demangle(std::string_view name) {
  const bool is_rust_v0 = name.starts_with("_R");
  if (name.size() > kMaxMangledBytes || !(is_rust_v0 || name.starts_with("_Z"))) {
    return std::string(name);
  }
  if (auto text = demangle_legacy_rust(name)) return std::move(*text);
  // ThinLTO appends another hash.
  if (is_rust_v0) name = name.substr(0, name.find(".llvm."));
  if (!is_rust_v0 && demangled_size(name) > kMaxDemangledBytes) return std::string(name);
  return llvm::demangle(std::string(name));
}

}  // namespace alloctrace::symbolizer::names
