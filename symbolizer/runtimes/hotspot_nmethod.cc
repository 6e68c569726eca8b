#include "symbolizer/runtimes/hotspot_nmethod.h"

#include "symbolizer/runtimes/hotspot_method.h"
#include "symbolizer/runtimes/hotspot_stream.h"

namespace alloctrace::symbolizer {
namespace {

class NMethod {
 public:
  NMethod(const TargetMemory& memory, const HotSpotFields& fields, uint64_t address)
      : memory_(memory), fields_(fields), address_(address) {}

  bool is_alive_with(uint16_t compile_id) const {
    const uint64_t kind = fields_.has_compact_blobs() ? field<uint8_t>(fields_.blob_kind)
                                                      : field<uint32_t>(fields_.blob_kind);
    return kind == fields_.kind_of_nmethod &&
           field<uint16_t>(fields_.nmethod_compile_id) == compile_id &&
           memory_.value<uint8_t>(address_ - fields_.block_bytes + fields_.block_used) == 1;
  }

  // The offset of the innermost scope for the instruction that has the byte at `pc`, or 0. PcDescs
  // are sorted, and each is at the end of its instruction.
  uint32_t find_scope(uint64_t pc, bool takes_next) const {
    const uint64_t code = fields_.has_compact_blobs()
                              ? address_ + field<uint32_t>(fields_.blob_code)
                              : field(fields_.blob_code);
    const auto end = static_cast<int64_t>(pc + 1 - code);
    const auto first = field<uint32_t>(fields_.nmethod_pcs);
    const auto last = field<uint32_t>(fields_.nmethod_pcs_end);
    if (last <= first || fields_.pc_bytes == 0) return 0;
    const uint64_t descs = tables() + first;
    const auto read = [&](uint64_t index, uint64_t offset) {
      return memory_.value<int32_t>(descs + index * fields_.pc_bytes + offset);
    };
    const uint64_t count = (last - first) / fields_.pc_bytes;
    uint64_t low = 0;
    for (uint64_t high = count; low < high;) {
      const uint64_t middle = (low + high) / 2;
      if (read(middle, fields_.pc_offset) < end) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (low == count || (!takes_next && read(low, fields_.pc_offset) != end)) return 0;
    return read(low, fields_.pc_scope);
  }

  // A scope begins with its caller's offset, its method's place among the metadata from 1, and its
  // bytecode index plus 1. Before the first bytecode, as in taking the lock, that index is -1.
  std::vector<SourceFrame> calls_from(uint32_t scope) const {
    constexpr size_t kScopeHeadBytes = 15;
    const bool is_compact = fields_.has_compact_blobs();
    const uint64_t scopes = is_compact ? tables() + field<uint32_t>(fields_.nmethod_scopes)
                                       : field(fields_.nmethod_scopes);
    const uint64_t metadata = is_compact ? field(fields_.blob_mutable_data) +
                                               field<uint32_t>(fields_.blob_relocation_size)
                                         : address_ + field<uint32_t>(fields_.nmethod_metadata);
    std::vector<SourceFrame> calls;
    while (calls.size() < kMaxInlinedCalls) {
      const std::string head = memory_.read(scopes + scope, kScopeHeadBytes);
      HotSpotStream stream(head, fields_.version);
      const uint32_t caller = stream.number();
      const uint64_t method = memory_.value(metadata + (stream.number() - 1) * sizeof method);
      const uint32_t index = std::max(stream.number(), 1U) - 1;
      auto call = JavaMethod(memory_, fields_, method).frame_at(index);
      // A caller's scope is written first.
      if (stream.failed() || !call || caller >= scope) break;
      calls.push_back(std::move(*call));
      if (caller == 0 && method == own_method()) return calls;
      scope = caller;
    }
    return {};
  }

  // It calls a JNI function, and has no scopes.
  bool is_native_wrapper() const {
    return field<uint32_t>(fields_.nmethod_pcs_end) <= field<uint32_t>(fields_.nmethod_pcs);
  }

  uint64_t own_method() const { return field(fields_.nmethod_method); }

 private:
  template <class T = uint64_t>
  T field(uint64_t offset) const {
    return memory_.value<T>(address_ + offset);
  }

  uint64_t tables() const {
    return fields_.has_compact_blobs() ? field(fields_.nmethod_immutable_data) : address_;
  }

  const TargetMemory& memory_;
  const HotSpotFields& fields_;
  const uint64_t address_;
};

}  // namespace

std::vector<SourceFrame> name_compiled_frame(const TargetMemory& memory,
                                             const HotSpotFields& fields,
                                             const runtime_frame& frame, bool describes_all_code) {
  const NMethod code(memory, fields, frame.object);
  if (!code.is_alive_with(frame.version)) return {};
  std::vector<SourceFrame> calls;
  if (const uint32_t scope = code.find_scope(frame.object + frame.position, describes_all_code)) {
    calls = code.calls_from(scope);
  } else if (auto own = JavaMethod(memory, fields, code.own_method()).frame_at(std::nullopt)) {
    own->may_hide_calls = !code.is_native_wrapper();
    calls.push_back(std::move(*own));
  }
  // The JVM may have freed it meanwhile.
  if (!code.is_alive_with(frame.version)) return {};
  return calls;
}

}  // namespace alloctrace::symbolizer
