#include "symbolizer/runtimes/v8_file.h"

#include <algorithm>

#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {
namespace {

constexpr const char* kV8Major = "_ZN2v88internal7Version6major_E";
constexpr const char* kV8Minor = "_ZN2v88internal7Version6minor_E";
constexpr std::string_view kV8BytecodeSizes =
    "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

// Reads v8dbg_* constants, and remembers whether one was missing.
class V8Constants {
 public:
  explicit V8Constants(const proto::RuntimeFile& file) : file_(file) {}

  std::optional<int> find(const std::string& name) const {
    return symbol_value<int>(file_, "v8dbg_" + name);
  }

  template <class T>
  void read(T& field, const std::string& name) {
    const auto value = find(name);
    if (!value) missing_ = name;
    field = static_cast<T>(value.value_or(0));
  }

  const std::string& missing() const { return missing_; }

 private:
  const proto::RuntimeFile& file_;
  std::string missing_;
};

void read_v8_types(V8Constants& constants, V8Types& types) {
  constants.read(types.shared, "type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE");
  constants.read(types.scope_info, "type_ScopeInfo__SCOPE_INFO_TYPE");
  constants.read(types.script, "type_Script__SCRIPT_TYPE");
  constants.read(types.debug_info, "type_DebugInfo__DEBUG_INFO_TYPE");
  constants.read(types.bytecode, "type_BytecodeArray__BYTECODE_ARRAY_TYPE");
  constants.read(types.interpreter_data, "type_InterpreterData__INTERPRETER_DATA_TYPE");
  constants.read(types.code, "type_Code__CODE_TYPE");
  constants.read(types.byte_array, "type_ByteArray__BYTE_ARRAY_TYPE");
  types.shared_wrapper =
      constants.find("type_SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER_TYPE")
          .value_or(-1);
  types.instruction_stream =
      constants.find("type_InstructionStream__INSTRUCTION_STREAM_TYPE").value_or(-1);
  types.trusted_byte_array =
      constants.find("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE").value_or(-1);
}

void read_v8_frames(V8Constants& constants, v8_layout& frames) {
  // Before 12, the constructors of 11 typed arrays, Array, Promise, RegExp and classes follow.
  constexpr int kConstructorTypes = 15;
  constexpr int kFrameTypes = std::numeric_limits<uint64_t>::digits;
  constants.read(frames.marker_slot, "off_fp_context_or_frame_type");
  constants.read(frames.function_slot, "off_fp_function");
  constants.read(frames.bytecode_offset_slot, "off_fp_bytecode_offset");
  constants.read(frames.map_instance_type, "class_Map__instance_type__uint16_t");
  constants.read(frames.first_function_type, "type_JSFunction__JS_FUNCTION_TYPE");
  frames.last_function_type =
      static_cast<uint16_t>(constants.find("LastJSFunctionType")
                                .value_or(frames.first_function_type + kConstructorTypes));
  constants.read(frames.function_shared, "class_JSFunction__shared__SharedFunctionInfo");
  constants.read(frames.shared_version, "class_SharedFunctionInfo__flags__int");
  frames.shared_version += kV8LiteralIdAfterFlags;
  for (const char* name : {"frametype_WasmFrame", "frametype_WasmSegmentStartFrame"}) {
    if (const int type = constants.find(name).value_or(0); type > 0 && type < kFrameTypes)
      frames.foreign_frame_types |= uint64_t{1} << type;
  }
}

}  // namespace

bool wants_v8_symbol(std::string_view name) {
  if (!name.starts_with("v8dbg_")) return name == kV8Major || name == kV8Minor;
  return !name.starts_with("v8dbg_parent_");
}

// Some builds have the table only among the symbols that they do not export.
void inspect_v8(const ElfFile& elf, proto::RuntimeFile& file) {
  constexpr uint64_t kMostBytes = 3 * 256;
  for (const SymbolTable& table : SymbolTable::all_in(elf)) {
    for (size_t i = 0; i < table.size(); ++i) {
      const GElf_Sym symbol = table.at(i);
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_size > kMostBytes ||
          table.name_of(symbol, kV8BytecodeSizes.size() + 1) != kV8BytecodeSizes) {
        continue;
      }
      (*file.mutable_symbols())[std::string(kV8BytecodeSizes)].set_data(
          std::string(elf.bytes_at({symbol.st_value}).substr(0, symbol.st_size)));
      return;
    }
  }
}

std::string name_v8(const proto::RuntimeFile& file) {
  const auto major = symbol_value<int>(file, kV8Major);
  const auto minor = symbol_value<int>(file, kV8Minor);
  return major && minor ? fmt::format("V8 {}.{}", *major, *minor) : "V8";
}

Result<V8Layout> v8_layout_of(const proto::RuntimeFile& file, uint64_t bias) {
  const auto* version = std::ranges::find_if(kV8Versions, [&](const V8Version& known) {
    return symbol_value<int>(file, kV8Major) == known.major &&
           symbol_value<int>(file, kV8Minor) == known.minor;
  });
  if (version == kV8Versions.end()) {
    return fail(ErrorKind::kUnsupported,
                "only the versions in the even-numbered releases of Node.js {} to {} are known",
                kV8Versions.front().node, kV8Versions.back().node);
  }
  V8Constants constants(file);
  V8Layout layout;
  layout.version = *version;
  size_t tagged_bytes = 0;
  constants.read(tagged_bytes, "TaggedSize");
  read_v8_types(constants, layout.types);
  read_v8_frames(constants, layout.frames);
  constants.read(layout.bytecode_data, "class_BytecodeArray__data__uintptr_t");
  constants.read(layout.scope_first_variable, "scopeinfo_idx_first_vars");
  constants.read(layout.baseline_kind, "CodeKindBaseline");
  if (!constants.missing().empty())
    return fail(ErrorKind::kUnsupported, "its file lacks v8dbg_{}", constants.missing());
  if (tagged_bytes != sizeof(uint64_t))
    return fail(ErrorKind::kUnsupported, "it was built with pointer compression");
  layout.frames.shared_name = version->shared_name;
  layout.frames.shared_script = version->shared_script;
  layout.frames.script_id = kV8ScriptId;
  layout.frames.code = {file.code().address() + bias, file.code().bytes()};
  const auto sizes = file.symbols().find(std::string(kV8BytecodeSizes));
  if (sizes != file.symbols().end()) layout.bytecode_sizes = sizes->second.data();
  return layout;
}

}  // namespace alloctrace::symbolizer
