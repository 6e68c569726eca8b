#include "symbolizer/runtimes/v8_tables.h"

#include <string>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

uint64_t from_zigzag(uint64_t bits) { return bits >> 1 ^ -(bits & 1); }

uint32_t read_v8_field(ByteReader& reader, unsigned bytes) {
  uint32_t value = 0;
  reader.take(bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

}  // namespace

// From the lowest: a bit for a position in C++, 30 for the character and 16 for the inlining. Both
// are stored plus one.
V8Position V8Position::unpack(uint64_t bits) {
  if ((bits & 1) != 0) return {};
  return {static_cast<int32_t>(bits >> 1 & 0x3fff'ffff) - 1,
          static_cast<int32_t>(bits >> 31 & 0xffff) - 1};
}

V8Position v8_position_at(V8PositionFormat format, std::string_view table, int64_t offset) {
  V8Position found;
  ByteReader reader(table);
  int64_t reached = -1;  // which stands for the function's entry
  for (uint64_t position = 0; !reader.at_end();) {
    reached += static_cast<uint32_t>(reader.uleb()) >>
               (format == V8PositionFormat::kSignedOffsets ? 1 : 2);
    position += from_zigzag(reader.uleb());
    if (reader.failed()) return {};
    if (reached > offset) break;
    found = V8Position::unpack(position);
  }
  return found;
}

std::optional<uint32_t> v8_baseline_bytecode_offset(std::string_view table,
                                                    std::string_view bytecode,
                                                    std::string_view sizes, uint64_t pc_offset) {
  constexpr size_t kPrefixes = 2;  // Wide and ExtraWide are the first opcodes
  const size_t opcodes = sizes.size() / (kPrefixes + 1);
  ByteReader lengths(table);
  uint64_t end = lengths.uleb();
  if (pc_offset < end) return std::nullopt;
  for (size_t at = 0; at < bytecode.size();) {
    end += lengths.uleb();
    if (lengths.failed()) break;
    if (pc_offset < end) return at;
    ByteReader instruction(bytecode.substr(at));
    size_t opcode = instruction.read<uint8_t>();
    const size_t row = opcode < kPrefixes ? opcode + 1 : 0;
    if (row != 0) opcode = instruction.read<uint8_t>();
    if (opcode >= opcodes) break;
    at += static_cast<uint8_t>(sizes[row * opcodes + opcode]) + (row != 0 ? 1 : 0);
  }
  return std::nullopt;
}

std::optional<V8Safepoint> v8_safepoint_at(V8SafepointFormat format, std::string_view table,
                                           uint64_t offset) {
  ByteReader header(clamped(table, format.length));
  const auto count = header.read<uint32_t>();
  const auto widths = header.read<uint32_t>();
  const bool can_deoptimise = (widths & 1) != 0;
  const unsigned register_bytes = widths >> 1 & 7;
  const unsigned pc_bytes = widths >> 4 & 7;
  const unsigned id_bytes = widths >> 7 & 7;
  if (format.entries == 0 || !can_deoptimise || pc_bytes == 0) return std::nullopt;
  ByteReader entries(clamped(table, format.entries));
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t return_offset = read_v8_field(entries, pc_bytes);
    // These two are stored plus one.
    const uint32_t id = read_v8_field(entries, id_bytes);
    const uint32_t trampoline = read_v8_field(entries, pc_bytes);
    entries.take(format.spare_bytes + register_bytes);
    if (entries.failed()) break;
    if (id != 0 && (return_offset == offset || trampoline == offset + 1))
      return V8Safepoint{return_offset, id - 1};
  }
  return std::nullopt;
}

// It is written backwards. A byte whose low bits are both set has a mode above them, and a distance
// and perhaps data follow it. Any other byte is a whole entry.
V8Position v8_position_of_deopt(std::string_view relocations, uint8_t position_mode,
                                uint32_t deopt_id) {
  enum { kCharacter, kInlining, kReason, kId, kNodeId, kLongDistance };
  const std::string forwards(relocations.rbegin(), relocations.rend());
  V8Position position;
  for (ByteReader reader(forwards); !reader.at_end();) {
    const auto first = reader.read<uint8_t>();
    if ((first & 3) != 3) continue;
    const int note = (first >> 2) - position_mode;
    if (note == kLongDistance) {
      reader.uleb();
      continue;
    }
    reader.take(1);
    switch (note) {
      case kCharacter: position.character = reader.read<int32_t>(); break;
      case kInlining: position.inlining = reader.read<int32_t>(); break;
      case kReason: reader.take(1); break;
      case kNodeId: reader.take(sizeof(int32_t)); break;
      case kId:
        if (reader.read<uint32_t>() == deopt_id && !reader.failed()) return position;
        position = {};
        break;
      default: break;
    }
  }
  return {};
}

}  // namespace alloctrace::symbolizer
