#include "symbolizer/runtimes/hotspot_method.h"

#include <algorithm>

#include "symbolizer/runtimes/hotspot_stream.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxJavaLinesBytes = size_t{256} << 10;

// The JVM's "modified UTF-8" encodes each half of a surrogate pair by itself.
std::string from_modified_utf8(std::string_view text) {
  std::string units;
  for (ByteReader reader(text); !reader.at_end();) {
    unsigned unit = reader.read<uint8_t>();
    int more = unit >= 0xe0 ? 2 : unit >= 0xc0 ? 1 : 0;
    if (more != 0) unit &= 0x3fU >> more;
    for (; more != 0; --more) unit = unit << 6 | (reader.read<uint8_t>() & 0x3fU);
    units += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
  }
  return to_utf8(units, 2);
}

// A hidden class's name ends with its address.
std::string external_class_name(std::string name) {
  std::ranges::replace(name, '/', '.');
  if (const size_t suffix = name.rfind("+0x"); suffix != std::string::npos) name[suffix] = '/';
  return name;
}

}  // namespace

JavaMethod::JavaMethod(const TargetMemory& memory, const HotSpotFields& fields, uint64_t address)
    : memory_(memory),
      fields_(fields),
      const_method_(memory.value(address + fields.method_const)),
      pool_(memory.value(const_method_ + fields.const_pool)),
      class_(memory.value(pool_ + fields.pool_class)) {}

uint16_t JavaMethod::version() const {
  const uint64_t name = memory_.value(class_ + fields_.class_name);
  return java_method_version(memory_.value(const_method_ + fields_.const_code_size),
                             memory_.value<uint16_t>(name + fields_.symbol_hash));
}

code_range JavaMethod::bytecode() const {
  return {const_method_ + fields_.const_bytes,
          memory_.value<uint16_t>(const_method_ + fields_.const_code_size)};
}

std::string JavaMethod::symbol(uint64_t address) const {
  const size_t bytes = std::min<size_t>(memory_.value<uint16_t>(address + fields_.symbol_length),
                                        kMaxSourceNameBytes);
  const std::string text = memory_.read(address + fields_.symbol_text, bytes);
  const bool is_whole = text.size() == bytes && text.find('\0') == std::string::npos;
  return is_whole ? from_modified_utf8(text) : "";
}

std::string JavaMethod::constant(uint16_t index) const {
  if (index == 0 || index >= memory_.value<int32_t>(pool_ + fields_.pool_length)) return "";
  return symbol(memory_.value(pool_ + fields_.pool_bytes + index * sizeof(uint64_t)));
}

// The table follows the bytecode. Each entry adds to the index and to the line, in one byte or in
// two numbers after an escape. The entries need not be in order.
uint32_t JavaMethod::line_at(uint32_t index) const {
  constexpr uint8_t kEscape = 0xff;
  const code_range code = bytecode();
  const auto flags = memory_.value<uint16_t>(const_method_ + fields_.const_flags);
  if (index >= code.bytes || (flags & fields_.has_lines) == 0) return 0;
  const uint64_t whole = memory_.value<uint32_t>(const_method_ + fields_.const_size) * sizeof whole;
  const std::string table = memory_.read(
      code.start + code.bytes,
      std::min<uint64_t>(whole - fields_.const_bytes - code.bytes, kMaxJavaLinesBytes));
  HotSpotStream stream(table, fields_.version);
  uint32_t start = 0, line = 0, best_start = 0, best_line = 0;
  while (const auto entry = stream.read<uint8_t>()) {
    start += entry == kEscape ? stream.difference() : entry >> 3U;
    line += entry == kEscape ? stream.difference() : entry & 7U;
    if (start == index && !stream.failed()) return line;
    if (start > index || start < best_start) continue;
    best_start = start;
    best_line = line;
  }
  return stream.failed() ? 0 : best_line;
}

std::optional<SourceFrame> JavaMethod::frame_at(std::optional<uint32_t> index) const {
  const std::string holder = symbol(memory_.value(class_ + fields_.class_name));
  const std::string name = constant(memory_.value<uint16_t>(const_method_ + fields_.const_name));
  if (holder.empty() || name.empty()) return std::nullopt;
  const uint64_t file = fields_.pool_source_file != 0 ? pool_ + fields_.pool_source_file
                                                      : class_ + fields_.class_source_file;
  return SourceFrame{external_class_name(holder) + "." + name,
                     constant(memory_.value<uint16_t>(file)), index ? line_at(*index) : 0};
}

}  // namespace alloctrace::symbolizer
