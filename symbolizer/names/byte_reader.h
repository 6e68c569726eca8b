#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace alloctrace::symbolizer::names {

// Reads little-endian fields from untrusted bytes. Past the end it gives zeros and is no longer
// ok(), so a parser checks once, after a group of fields.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  bool ok() const { return ok_; }
  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) {
      ok_ = false;
      return rest_ = {};
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t fixed(uint64_t width) {
    uint64_t value = 0;
    const std::string_view bytes = take(width);
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
    return value;
  }
  uint8_t u8() { return static_cast<uint8_t>(fixed(1)); }
  uint32_t u32() { return static_cast<uint32_t>(fixed(4)); }

  uint64_t uleb() { return leb(false); }
  int64_t sleb() { return static_cast<int64_t>(leb(true)); }

  std::string_view c_string() {
    const std::string_view text = take(rest_.find('\0'));
    take(1);
    return text;
  }

 private:
  uint64_t leb(bool is_signed) {
    uint64_t value = 0;
    for (uint64_t shift = 0;;) {
      const uint8_t byte = u8();
      if (shift < 64) value |= uint64_t{byte & 0x7fU} << shift;
      shift += 7;
      if ((byte & 0x80) != 0) continue;
      if (is_signed && (byte & 0x40) != 0 && shift < 64) value |= ~uint64_t{0} << shift;
      return value;
    }
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace alloctrace::symbolizer::names
