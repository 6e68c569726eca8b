#include "symbolizer/runtimes/v8_lines.h"

#include <algorithm>

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxV8SourceCharacters = size_t{64} << 20;
constexpr size_t kMaxV8Lines = size_t{1} << 20;  // in a script, and in the cache before the latest
constexpr size_t kV8LinesPerEntry = 16;          // what the entry itself takes

}  // namespace

std::optional<V8Lines::Source> V8Lines::read_source(const V8Heap& heap, uint64_t string) {
  constexpr char16_t kLineSeparator = 0x2028;
  constexpr char16_t kParagraphSeparator = 0x2029;
  Source source;
  char16_t last = 0;
  const auto scan = [&](std::string_view piece, size_t width) {
    for (size_t at = 0; at < piece.size() && source.line_starts.size() < kMaxV8Lines; at += width) {
      char16_t each = static_cast<uint8_t>(piece[at]);
      if (width == 2) std::memcpy(&each, &piece[at], sizeof each);
      ++source.characters;
      if (each == '\n' && last == '\r') source.line_starts.pop_back();
      if (each == '\n' || each == '\r' || each == kLineSeparator || each == kParagraphSeparator)
        source.line_starts.push_back(source.characters);
      last = each;
    }
  };
  if (!heap.read_string(string, kMaxV8SourceCharacters, scan)) return std::nullopt;
  source.line_starts.shrink_to_fit();
  return source;
}

uint32_t V8Lines::line_at(const V8Heap& heap, uint64_t script, int32_t character) {
  if (character < 0) return 0;
  const std::pair key{script, heap.small_integer(script, kV8ScriptId)};
  auto found = sources_.find(key);
  if (found == sources_.end()) {
    const uint64_t string = heap.field(script, kV8ScriptSource);
    auto source = read_source(heap, string);
    // The collector may have moved the string meanwhile, and given its place to others.
    if (!source || heap.field(script, kV8ScriptSource) != string) return 0;
    if (lines_ > kMaxV8Lines) {
      sources_.clear();
      lines_ = 0;
    }
    lines_ += source->line_starts.size() + kV8LinesPerEntry;
    found = sources_.emplace(key, std::move(*source)).first;
  }
  const auto& [characters, starts] = found->second;
  const auto wanted = static_cast<uint32_t>(character);
  if (wanted > characters) return 0;
  const int64_t line = std::ranges::upper_bound(starts, wanted) - starts.begin() + 1 +
                       heap.small_integer(script, kV8ScriptFirstLine);
  return static_cast<uint32_t>(std::max<int64_t>(line, 0));
}

}  // namespace alloctrace::symbolizer
