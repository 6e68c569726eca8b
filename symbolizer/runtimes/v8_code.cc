#include "symbolizer/runtimes/v8_code.h"

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

struct V8Code {
  uint64_t object = 0;
  uint64_t header = 0;  // of the object that has the instructions
  uint64_t start = 0, bytes = 0;
};

std::optional<V8Code> v8_code_with_header(const V8Heap& heap, uint64_t header, uint64_t map) {
  const V8Layout& layout = heap.layout();
  const bool has_streams = layout.types.instruction_stream >= 0;
  if (heap.type_in(map) != (has_streams ? layout.types.instruction_stream : layout.types.code))
    return std::nullopt;
  const uint64_t code =
      has_streams ? heap.as(layout.types.code, heap.field(header, kV8FirstField)) : header;
  if (code == 0) return std::nullopt;
  return V8Code{code, header, header + layout.version.instructions,
                heap.memory().value<uint32_t>(code + layout.version.code_bytes)};
}

// A function does not lead to code that replaced a running loop, or that it has since given up. So
// this looks back from `pc` for the nearest header.
std::optional<V8Code> find_v8_code(const V8Heap& heap, uint64_t pc) {
  constexpr uint64_t kPageBytes = 4096;
  constexpr uint64_t kMaxCodeBytes = 1 << 20;
  constexpr size_t kMaxCandidates = 4096;
  if (is_in_range(heap.layout().frames.code, pc) != 0) return std::nullopt;
  size_t candidates = 0;
  for (uint64_t end = pc & ~uint64_t{7}; end != 0 && pc - end < kMaxCodeBytes;) {
    const uint64_t start = (end - 1) / kPageBytes * kPageBytes;
    const std::string page = heap.memory().read(start, end - start);
    if (page.size() != end - start) break;
    while (end != start) {
      end -= sizeof(uint64_t);
      const uint64_t map = V8Heap::untag(ByteReader(clamped(page, end - start)).read<uint64_t>());
      if (map == 0) continue;
      if (++candidates > kMaxCandidates) return std::nullopt;
      if (const auto code = v8_code_with_header(heap, end, map))
        return pc - code->start < code->bytes ? code : std::nullopt;
    }
  }
  return std::nullopt;
}

uint64_t v8_bytecode_in(const V8Heap& heap, uint64_t data) {
  const V8Layout& layout = heap.layout();
  if (heap.type_of(data) == layout.types.code) data = heap.field(data, layout.version.code_data);
  if (heap.type_of(data) == layout.types.interpreter_data) data = heap.field(data, kV8FirstField);
  return heap.as(layout.types.bytecode, data);
}

int32_t v8_character_at(const V8Heap& heap, uint64_t bytecode, int64_t offset) {
  const V8Version& version = heap.layout().version;
  if (offset >= heap.small_integer(bytecode, kV8ArrayLength)) return -1;
  const std::string table = heap.bytes(heap.field(bytecode, version.bytecode_positions));
  return v8_position_at(version.positions, table, offset).character;
}

int32_t v8_baseline_character(const V8Heap& heap, const V8Code& code, uint64_t bytecode,
                              uint64_t pc) {
  const V8Layout& layout = heap.layout();
  if (v8_bytecode_in(heap, code.object) != bytecode) return -1;
  const auto offset = v8_baseline_bytecode_offset(
      heap.bytes(heap.field(code.object, layout.version.code_positions)), heap.bytecodes(bytecode),
      layout.bytecode_sizes, pc - code.start);
  return offset ? v8_character_at(heap, bytecode, *offset) : -1;
}

// `pc` is a byte before the return address. The safepoints follow the instructions.
V8Position v8_optimised_position(const V8Heap& heap, const V8Code& code, bool is_maglev,
                                 uint64_t pc) {
  constexpr size_t kMaxSafepointBytes = 1 << 20;
  const V8Version& version = heap.layout().version;
  // An entry is shorter than the call and the trampoline that it is about.
  const std::string safepoints = heap.memory().read(
      code.start + code.bytes, std::min<size_t>(2 * code.bytes, kMaxSafepointBytes));
  const auto call =
      v8_safepoint_at(is_maglev ? version.maglev_safepoints : version.turbofan_safepoints,
                      safepoints, pc + 1 - code.start);
  if (call && is_maglev) {
    return v8_position_of_deopt(heap.bytes(heap.field(code.header, kV8StreamRelocations)),
                                version.deopt_position_mode, call->deopt_id);
  }
  const uint64_t offset = call ? call->return_offset - 1 : pc - code.start;
  return v8_position_at(version.positions,
                        heap.bytes(heap.field(code.object, version.code_positions)),
                        static_cast<int64_t>(offset));
}

// Empty if the code is another function's.
std::vector<V8Call> v8_optimised_calls(const V8Heap& heap, const V8Code& code, uint64_t shared,
                                       V8Position position) {
  constexpr size_t kInliningBytes = 16;  // the position of the call, and the index of its callee
  const V8Layout& layout = heap.layout();
  const uint64_t data = heap.field(code.object, layout.version.code_data);
  uint64_t owner = heap.element(data, layout.version.deopt_function);
  if (heap.type_of(owner) == layout.types.shared_wrapper) owner = heap.field(owner, kV8FirstField);
  if (owner != shared) return {};

  const std::string inlinings = heap.bytes(heap.element(data, layout.version.deopt_inlinings));
  const uint64_t literals = heap.element(data, layout.version.deopt_literals);
  std::vector<V8Call> calls;
  while (position.inlining >= 0) {
    ByteReader inlining(
        clamped(inlinings, static_cast<size_t>(position.inlining) * kInliningBytes));
    const V8Position caller = V8Position::unpack(inlining.read<uint64_t>());
    const auto callee = inlining.read<int32_t>();
    if (inlining.failed() || calls.size() + 1 == kMaxInlinedCalls) return {};
    calls.push_back({callee < 0 ? shared : heap.element(literals, callee), position.character});
    position = caller;
  }
  calls.push_back({shared, position.character});
  return calls;
}

}  // namespace

std::vector<V8Call> v8_calls_of(const V8Heap& heap, const runtime_frame& frame, uint64_t pc) {
  constexpr unsigned kKindMask = 15;
  enum { kBaseline, kMaglev, kTurboFan };
  const V8Layout& layout = heap.layout();
  const uint64_t shared = frame.object;
  const uint64_t bytecode = v8_bytecode_in(heap, heap.field(shared, kV8SharedData));
  if (frame.position != 0) {
    // The interpreter counts from the tagged address of the array.
    const int64_t offset = int64_t{frame.position} + 1 - layout.bytecode_data;
    return {{shared, v8_character_at(heap, bytecode, offset)}};
  }
  const auto code = bytecode != 0 ? find_v8_code(heap, pc) : std::nullopt;
  if (!code) return {{shared}};
  const auto flags = heap.memory().value<uint32_t>(code->object + layout.version.code_flags);
  const unsigned tier = (flags & kKindMask) - layout.baseline_kind;
  if (tier == kBaseline) return {{shared, v8_baseline_character(heap, *code, bytecode, pc)}};
  if (tier != kMaglev && tier != kTurboFan) return {{shared}};
  std::vector<V8Call> calls = v8_optimised_calls(
      heap, *code, shared, v8_optimised_position(heap, *code, tier == kMaglev, pc));
  if (calls.empty()) calls.push_back({shared});
  calls[0].may_hide_calls = calls[0].character < 0;
  return calls;
}

}  // namespace alloctrace::symbolizer
