#pragma once

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {

// Reads HotSpot's compressed streams. A number there (UNSIGNED5) has up to five bytes, each worth
// 64 times the one before, and ends with the first below 192. From version 20 on, no byte is 0.
class HotSpotStream : public ByteReader {
 public:
  HotSpotStream(std::string_view bytes, int version)
      : ByteReader(bytes), lowest_(version >= 20 ? 1 : 0) {}

  uint32_t number() {
    uint32_t sum = 0;
    for (unsigned place = 0; place < 5; ++place) {
      const uint32_t byte = read<uint8_t>();
      if (byte < lowest_) fail();
      sum += (byte - lowest_) << 6 * place;
      if (byte < 192) break;
    }
    return sum;
  }

  // The lowest bit is the sign. The result is to be added modulo 2^32.
  uint32_t difference() {
    const uint32_t folded = number();
    return folded >> 1 ^ -(folded & 1);
  }

 private:
  const uint32_t lowest_;
};

}  // namespace alloctrace::symbolizer
