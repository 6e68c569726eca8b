#include "symbolizer/runtimes/v8_heap.h"

#include <algorithm>

namespace alloctrace::symbolizer {
namespace {

// The bits of a string's instance type.
enum V8StringType {
  kV8Sequential = 0,
  kV8Cons = 1,
  kV8External = 2,
  kV8Sliced = 3,
  kV8Thin = 5,
  kV8Representation = 7,
  kV8OneByte = 8,
  kV8Uncached = 16,  // only a virtual call could find its characters
  kV8NoString = 128,
};

constexpr uint64_t kV8StringLength = 12;
constexpr uint64_t kV8StringFirst = 16;   // its characters, or the string that it refers to
constexpr uint64_t kV8StringSecond = 24;  // another string, a slice's start or external characters

}  // namespace

uint64_t V8Heap::untag(uint64_t word) {
  constexpr unsigned kAddressBits = 47;
  return (word & 5) == 1 && word >> kAddressBits == 0 ? word & ~uint64_t{3} : 0;
}

uint64_t V8Heap::field(uint64_t object, uint64_t offset) const {
  return object != 0 ? untag(memory_.value(object + offset)) : 0;
}

int32_t V8Heap::small_integer(uint64_t object, uint64_t offset) const {
  return object != 0 ? memory_.value<int32_t>(object + offset + sizeof(int32_t)) : 0;
}

uint64_t V8Heap::element(uint64_t array, int64_t index) const {
  if (index < 0 || index >= small_integer(array, kV8ArrayLength)) return 0;
  return field(array, kV8ArrayData + static_cast<uint64_t>(index) * sizeof(uint64_t));
}

// The map of every map is its own map.
int V8Heap::type_in(uint64_t map) const {
  constexpr int kNoType = -2;
  const uint64_t meta_map = field(map, 0);
  if (meta_map == 0 || field(meta_map, 0) != meta_map) return kNoType;
  return memory_.value<uint16_t>(map + layout_.frames.map_instance_type);
}

std::string V8Heap::contents(uint64_t array, uint64_t offset) const {
  const auto length = static_cast<uint32_t>(small_integer(array, kV8ArrayLength));
  if (length > kMaxTableBytes) return {};
  std::string found = memory_.read(array + offset, length);
  if (found.size() != length) found.clear();
  return found;
}

std::string V8Heap::bytes(uint64_t byte_array) const {
  const int type = type_of(byte_array);
  if (type != layout_.types.byte_array && type != layout_.types.trusted_byte_array) return {};
  return contents(byte_array, kV8ArrayData);
}

std::string V8Heap::bytecodes(uint64_t bytecode_array) const {
  return contents(as(layout_.types.bytecode, bytecode_array), layout_.bytecode_data);
}

bool V8Heap::read_characters(uint64_t address, size_t count, size_t width,
                             const TakeText& take) const {
  constexpr size_t kPieceBytes = 256 << 10;
  for (size_t done = 0; done < count * width; done += kPieceBytes) {
    const size_t wanted = std::min(kPieceBytes, count * width - done);
    const std::string piece = memory_.read(address + done, wanted);
    if (piece.size() != wanted) return false;
    take(piece, width);
  }
  return true;
}

bool V8Heap::read_string(uint64_t string, size_t most_characters, const TakeText& take) const {
  constexpr size_t kMaxParts = 1024;
  struct Part {
    uint64_t string;
    size_t start, end;
  };
  const auto length_of = [&](uint64_t each) -> size_t {
    return memory_.value<uint32_t>(each + kV8StringLength);
  };
  std::vector<Part> parts{{string, 0, std::min(length_of(string), most_characters)}};
  for (size_t steps = 0; !parts.empty() && steps < kMaxParts; ++steps) {
    const auto [at, start, end] = parts.back();
    parts.pop_back();
    const int type = type_of(at);
    if (type < 0 || type >= kV8NoString || end > length_of(at)) return false;
    const size_t width = (type & kV8OneByte) != 0 ? 1 : 2;
    uint64_t characters = at + kV8StringFirst;
    switch (type & kV8Representation) {
      case kV8External:
        if ((type & kV8Uncached) != 0) return false;
        characters = memory_.value(at + kV8StringSecond);
        [[fallthrough]];
      case kV8Sequential:
        if (!read_characters(characters + start * width, end - start, width, take)) return false;
        break;
      case kV8Thin: parts.push_back({field(at, kV8StringFirst), start, end}); break;
      case kV8Sliced: {
        const size_t skipped = static_cast<uint32_t>(small_integer(at, kV8StringSecond));
        parts.push_back({field(at, kV8StringFirst), start + skipped, end + skipped});
        break;
      }
      case kV8Cons: {
        const uint64_t first = field(at, kV8StringFirst);
        const size_t split = length_of(first);
        if (end > split)
          parts.push_back(
              {field(at, kV8StringSecond), std::max(start, split) - split, end - split});
        if (start < split) parts.push_back({first, start, std::min(end, split)});
        break;
      }
      default: return false;
    }
  }
  return parts.empty();
}

// A surrogate pair may lie across two pieces.
std::string V8Heap::text(uint64_t string) const {
  std::string units;
  const auto widen = [&](std::string_view piece, size_t width) {
    for (const char byte : piece) {
      units += byte;
      if (width == 1) units += '\0';
    }
  };
  return read_string(string, kMaxSourceNameBytes, widen) ? to_utf8(units, 2) : "";
}

}  // namespace alloctrace::symbolizer
