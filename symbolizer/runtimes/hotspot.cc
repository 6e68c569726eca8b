// HotSpot's frames are named from the process's memory, soon after they are first met.
#include "symbolizer/runtimes/hotspot_code_cache.h"
#include "symbolizer/runtimes/hotspot_method.h"
#include "symbolizer/runtimes/hotspot_nmethod.h"

namespace alloctrace::symbolizer {
namespace {

// The tables are not whole until the library's constructors have run.
constexpr unsigned kMaxReadsOfVmStructs = 32;

bool is_jvm_flag_set(const TargetMemory& memory, const HotSpotFields& fields,
                     std::string_view name) {
  constexpr uint64_t kMaxFlags = 4096;
  const uint64_t flags = memory.value(fields.flags);
  const uint64_t count = std::min(memory.value(fields.flag_count), kMaxFlags);
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t flag = flags + i * fields.flag_bytes;
    if (read_vm_name(memory, memory.value(flag + fields.flag_name)) == name)
      return memory.value<uint8_t>(memory.value(flag + fields.flag_address)) != 0;
  }
  return false;
}

class HotSpot final : public Runtime {
 public:
  explicit HotSpot(VmStructsSymbols symbols) : symbols_(std::move(symbols)) {}

  void describe(runtime_layouts& layouts) const override { layouts.hotspot = layout_; }
  bool needs_start() const override { return true; }

  Result<bool> start(const TargetMemory& memory) override {
    if (!fields_) {
      if (Status found = find_fields(memory); !found) return fail(found.error());
    }
    if (!fields_ || !has_finished_interpreter(memory, *fields_)) return false;
    const auto layout = read_hotspot_layout(memory, *fields_);
    if (!layout) return fail(layout.error());
    layout_ = *layout;
    codelets_ = read_codelets(memory, *fields_, layout_.interpreter);
    describes_all_code_ = is_jvm_flag_set(memory, *fields_, "DebugNonSafepoints");
    return true;
  }

  std::vector<SourceFrame> name(const TargetMemory& memory, const runtime_frame& frame,
                                uint64_t pc) override {
    if (!fields_ || is_in_range(layout_.code, pc) == 0) return {};
    if (frame.kind == JAVA_COMPILED)
      return name_compiled_frame(memory, *fields_, frame, describes_all_code_);
    if (frame.kind != JAVA_INTERPRETED) return {};
    const JavaMethod method(memory, *fields_, frame.object);
    auto call = method.frame_at(bytecode_index(memory, method.bytecode(), frame.position, pc));
    if (!call || method.version() != frame.version) return {};
    return {std::move(*call)};
  }

 private:
  // Leaves fields_ empty while the JVM has yet to start. It has set its version by the time that it
  // has a call stub.
  Status find_fields(const TargetMemory& memory) {
    if (call_stub_return_ != 0 && memory.value(call_stub_return_) == 0) return {};
    const VmStructs structs = read_vm_structs(memory, symbols_);
    if (call_stub_return_ == 0) {
      const auto found = structs.find(kCallStubReturn);
      if (found != structs.end()) call_stub_return_ = found->second;
      if (call_stub_return_ != 0) return find_fields(memory);
      if (++failed_reads_ < kMaxReadsOfVmStructs) return {};
      return fail(ErrorKind::kUnsupported, "it does not describe its structures");
    }
    const auto fields = find_hotspot_fields(memory, structs);
    if (!fields) return fail(fields.error());
    fields_ = *fields;
    return {};
  }

  // A codelet does not save the bytecode pointer before it calls a collector's barrier. The saved
  // one is then at an earlier call, whose bytecode is another.
  std::optional<uint32_t> bytecode_index(const TargetMemory& memory, code_range code,
                                         uint32_t low_half, uint64_t pc) const {
    constexpr uint8_t kFirstRewrittenBytecode = 202;  // the JVM may put these in at any time
    const uint32_t index = low_half - static_cast<uint32_t>(code.start);
    const auto codelet = codelets_.upper_bound(pc);
    if (low_half == 0 || index >= code.bytes || codelet == codelets_.end()) return std::nullopt;
    const auto bytecode = memory.value<uint8_t>(code.start + index);
    if (codelet->second >= 0 && bytecode != codelet->second && bytecode < kFirstRewrittenBytecode)
      return std::nullopt;
    return index;
  }

  const VmStructsSymbols symbols_;
  uint64_t call_stub_return_ = 0;  // the address of the variable
  unsigned failed_reads_ = 0;
  std::optional<HotSpotFields> fields_;
  hotspot_layout layout_{};
  Codelets codelets_;
  bool describes_all_code_ = false;
};

Result<std::unique_ptr<Runtime>> create_hotspot(const proto::RuntimeFile& file, uint64_t bias) {
  VmStructsSymbols symbols;
  for (const auto& [name, symbol] : file.symbols()) {
    if (name.starts_with(kVmStructsPrefix))
      symbols[name.substr(kVmStructsPrefix.size())] = symbol.address() + bias;
  }
  return std::make_unique<HotSpot>(std::move(symbols));
}

}  // namespace

const RuntimeModule kHotSpot{
    proto::RuntimeFile::KIND_HOTSPOT,
    "[java]",
    "gHotSpotVMStructs",
    [](std::string_view name) { return name.starts_with(kVmStructsPrefix); },
    [](const ElfFile&, proto::RuntimeFile&) {},
    [](const proto::RuntimeFile&) { return std::string("HotSpot"); },
    create_hotspot};

}  // namespace alloctrace::symbolizer
