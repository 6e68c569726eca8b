#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace alloctrace::symbolizer {

// The part of [offset, offset + size) that `bytes` holds.
inline std::string_view clamped(std::string_view bytes, uint64_t offset,
                                uint64_t size = UINT64_MAX) {
  return offset < bytes.size() ? bytes.substr(offset, size) : std::string_view();
}

// Reads little-endian values from untrusted bytes. Past the end it yields zeros and stays failed,
// so a caller checks once after a group of reads.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool failed() const { return failed_; }
  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  void fail() {
    failed_ = true;
    rest_.remove_prefix(rest_.size());
  }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) {
      fail();
      return rest_;
    }
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <class T>
  T read() {
    T value{};
    if (rest_.size() < sizeof value) {
      fail();
    } else {
      std::memcpy(&value, rest_.data(), sizeof value);
      rest_.remove_prefix(sizeof value);
    }
    return value;
  }

  // Empty for a string that has no end.
  std::string_view c_string() {
    const std::string_view text = take(rest_.find('\0'));
    take(1);
    return text;
  }

  uint64_t word(unsigned bytes) { return bytes == 8 ? read<uint64_t>() : read<uint32_t>(); }
  uint64_t uleb() { return leb(false); }
  int64_t sleb() { return static_cast<int64_t>(leb(true)); }

 private:
  uint64_t leb(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = read<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if ((byte & 0x80) != 0) continue;
      if (is_signed && (byte & 0x40) != 0 && shift < 57) value |= UINT64_MAX << (shift + 7);
      return value;
    }
    fail();
    return 0;
  }

  std::string_view rest_;
  bool failed_ = false;
};

inline std::string_view c_string_at(std::string_view table, uint64_t offset) {
  return ByteReader(clamped(table, offset)).c_string();
}

// The same, cut to `max_bytes`, past which it is not read.
inline std::string_view string_at(std::string_view table, uint64_t offset, size_t max_bytes) {
  const std::string_view text = clamped(table, offset, max_bytes);
  return text.substr(0, text.find('\0'));
}

}  // namespace alloctrace::symbolizer
