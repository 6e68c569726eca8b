#include "symbolizer/runtimes/hotspot_code_cache.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxCodelets = 1024;
constexpr uint64_t kMaxCodeCacheBytes = uint64_t{4} << 30;

// The tables leave these two out. They count from the slot of the last SP.
constexpr int kMethodSlotWords = -1;
constexpr int kBytecodeSlotWords = -6;

code_range reserved_space(const TargetMemory& memory, const HotSpotFields& fields, uint64_t space) {
  const uint64_t start = memory.value(space + fields.space_start);
  return {start, memory.value(space + fields.space_end) - start};
}

hotspot_layout layout_of_structures(const HotSpotFields& fields) {
  const auto slot = [](uint64_t words) { return static_cast<int16_t>(words * sizeof words); };
  const bool is_compact = fields.has_compact_blobs();
  hotspot_layout layout{};
  layout.block_header_bytes = fields.block_bytes;
  layout.blob_frame_words = fields.blob_frame_words;
  layout.blob_frame_complete = fields.blob_frame_complete;
  layout.blob_code = fields.blob_code;
  layout.blob_code_bytes = is_compact ? 4 : 8;
  layout.blob_kind = fields.blob_kind;
  layout.blob_kind_bytes = is_compact ? 1 : 4;
  layout.kind_of_nmethod = fields.kind_of_nmethod;
  layout.kind_of_upcall = is_compact ? fields.kind_of_upcall : UINT16_MAX;
  layout.nmethod_compile_id = fields.nmethod_compile_id;
  layout.nmethod_stubs = fields.nmethod_stubs;
  layout.nmethod_original_pc = fields.nmethod_original_pc;
  layout.method_const = fields.method_const;
  layout.const_pool = fields.const_pool;
  layout.pool_class = fields.pool_class;
  layout.class_name = fields.class_name;
  layout.const_shape = fields.const_code_size;
  layout.symbol_hash = fields.symbol_hash;
  layout.method_slot = slot(fields.last_sp_words + kMethodSlotWords);
  layout.bytecode_slot = slot(fields.last_sp_words + kBytecodeSlotWords);
  layout.sender_slot = slot(fields.sender_words);
  layout.last_sp_slot = slot(fields.last_sp_words);
  return layout;
}

}  // namespace

// While the JVM generates it, 2 KiB or more of its buffer are free. Then it gives the rest back, up
// to a segment. Java code starts the second thread.
bool has_finished_interpreter(const TargetMemory& memory, const HotSpotFields& fields) {
  constexpr uint32_t kMostSpareBytes = 512;
  const uint64_t queue = memory.value(fields.interpreter);
  const auto end = memory.value<uint32_t>(queue + fields.queue_end);
  const uint32_t spare = memory.value<uint32_t>(queue + fields.queue_limit) - end;
  return end != 0 && (spare <= kMostSpareBytes || memory.value<int32_t>(fields.threads) > 1);
}

Result<hotspot_layout> read_hotspot_layout(const TargetMemory& memory,
                                           const HotSpotFields& fields) {
  hotspot_layout layout = layout_of_structures(fields);
  layout.code.start = memory.value(fields.code_start);
  layout.code.bytes = memory.value(fields.code_end) - layout.code.start;
  layout.call_stub_return = memory.value(fields.call_stub_return);
  const uint64_t queue = memory.value(fields.interpreter);
  layout.interpreter = {memory.value(queue + fields.queue_buffer),
                        memory.value<uint32_t>(queue + fields.queue_end)};

  const uint64_t heaps = memory.value(fields.heaps);
  const auto count = memory.value<uint32_t>(heaps + fields.array_length);
  if (count == 0 || count > HOTSPOT_CODE_HEAPS)
    return fail(ErrorKind::kUnsupported, "its code cache has {} heaps", count);
  const auto is_in_cache = [&](code_range part) {
    return is_in_range(layout.code, part.start) != 0 &&
           part.bytes <= layout.code.start + layout.code.bytes - part.start;
  };
  bool is_plausible = layout.code.bytes <= kMaxCodeCacheBytes && is_in_cache(layout.interpreter) &&
                      is_in_cache({layout.call_stub_return, 1});
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t heap = memory.value(memory.value(heaps + fields.array_data) + i * sizeof heap);
    layout.heaps[i] = {reserved_space(memory, fields, heap + fields.heap_memory),
                       reserved_space(memory, fields, heap + fields.heap_segment_map).start};
    const auto bits = memory.value<uint16_t>(heap + fields.heap_segment_bits);
    if (i == 0) layout.segment_bits = bits;
    is_plausible = is_plausible && is_in_cache(layout.heaps[i].code) && bits == layout.segment_bits;
  }
  if (!is_plausible)
    return fail(ErrorKind::kUnsupported, "its code cache is not laid out as its tables say");
  return layout;
}

Codelets read_codelets(const TargetMemory& memory, const HotSpotFields& fields,
                       code_range interpreter) {
  Codelets codelets;
  uint64_t next = interpreter.start;
  for (size_t i = 0; i < kMaxCodelets && is_in_range(interpreter, next) != 0; ++i) {
    const auto bytecode = memory.value<int32_t>(next + fields.codelet_bytecode);
    next += memory.value<uint32_t>(next + fields.codelet_size);
    codelets.emplace(next, bytecode);
  }
  return codelets;
}

}  // namespace alloctrace::symbolizer
