// CPython's frames are named from the descriptions of their code objects, and never from the
// process's memory.
#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/runtimes/cpython_file.h"
#include "symbolizer/runtimes/cpython_layouts.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxDescribedBytes = size_t{8} << 20;

class CPython final : public Runtime {
 public:
  CPython(const python_layout& layout, PythonLineFormat lines) : layout_(layout), lines_(lines) {}

  void describe(runtime_layouts& layouts) const override { layouts.python = layout_; }

  bool take_description(std::string_view description) override {
    constexpr size_t kEntryBytes = 64;
    ByteReader reader(description);
    const auto code = reader.read<python_code>();
    if (reader.failed()) return true;
    const bool has_room = described_bytes_ < kMaxDescribedBytes;
    if (!has_room) {
      earlier_ = std::exchange(described_, {});
      described_bytes_ = 0;
    }
    described_[code.identity] = description;
    described_bytes_ += description.size() + kEntryBytes;
    return has_room;
  }

  std::vector<SourceFrame> name(const TargetMemory& /*memory*/, const runtime_frame& frame,
                                uint64_t /*pc*/) override {
    const auto& holder = described_.contains(frame.object) ? described_ : earlier_;
    const auto found = holder.find(frame.object);
    if (frame.kind < PYTHON_FRAME || found == holder.end()) return {};
    ByteReader reader(found->second);
    const auto code = reader.read<python_code>();
    const auto take_text = [&](python_code_part part) {
      const std::string_view text = reader.take(code.bytes[part]);
      const uint32_t width = code.character_bytes[part];
      return width == 1 || width == 2 || width == 4 ? to_utf8(text, width) : "";
    };
    SourceFrame source{take_text(PYTHON_NAME), take_text(PYTHON_FILE)};
    if (source.function.empty()) return {};
    // BPF cannot read a page that is not in RAM, so the table may be cut short.
    const std::string_view table = reader.take(code.bytes[PYTHON_LINES]);
    if (!reader.failed())
      source.line = python_line_at(lines_, table, code.first_line, frame.position);
    return {source};
  }

 private:
  const python_layout layout_;
  const PythonLineFormat lines_;
  // By identity. Frames that were sent before the process learnt of a new epoch need the second.
  absl::flat_hash_map<uint64_t, std::string> described_, earlier_;
  size_t described_bytes_ = 0;
};

// Before Py_Version, a version is known by a function that it added.
constexpr std::pair<const char*, unsigned> kFirstFunctions[] = {{"PyIter_Send", 10},
                                                                {"PyCMethod_New", 9}};
constexpr const char* kPythonVersion = "Py_Version";
constexpr const char* kTracedReferences = "_Py_ForgetReference";
constexpr const char* kGetThreadState = "PyGILState_GetThisThreadState";

bool wants_python_symbol(std::string_view name) {
  for (const char* wanted : {kPythonLoop, kPythonRuntime, kPythonVersion, kTracedReferences,
                             kGetThreadState, kFirstFunctions[0].first, kFirstFunctions[1].first}) {
    if (name == wanted) return true;
  }
  return name.ends_with("Py_IsFinalizing") || name.starts_with("PyMem_") ||
         (name.starts_with("PyObject_") && (name.ends_with("lloc") || name.ends_with("_Free")));
}

// Major and minor, as in PY_VERSION_HEX. 0 before 3.9.
unsigned python_version_of(const proto::RuntimeFile& file) {
  if (const auto version = symbol_value<uint32_t>(file, kPythonVersion)) return *version >> 16;
  for (const auto& [function, minor] : kFirstFunctions) {
    if (file.symbols().contains(function)) return 0x300 | minor;
  }
  return 0;
}

std::string name_python(const proto::RuntimeFile& file) {
  const unsigned version = python_version_of(file);
  return version != 0 ? fmt::format("CPython {}.{}", version >> 8, version & 0xff) : "CPython";
}

Status apply_debug_offsets(const proto::RuntimeFile& file, const PythonVersion& version,
                           python_layout& layout) {
  if (version.debug_offsets[0].field == nullptr) return {};
  const auto word_at = [&](size_t place) {
    return symbol_value<uint64_t>(file, kPythonRuntime, place).value_or(0);
  };
  if (word_at(kDebugFreeThreadedPlace) != 0)
    return fail(ErrorKind::kUnsupported, "it is a free-threaded build");
  layout.interpreters = word_at(kDebugInterpretersPlace);
  bool is_plausible = layout.interpreters != 0;
  for (const auto& [field, place] : version.debug_offsets) {
    layout.*field = static_cast<uint16_t>(word_at(place));
    is_plausible = is_plausible && layout.*field == word_at(place);
  }
  // That table lacks this field, which has two others between it and the bytecode.
  if (!is_plausible || layout.code_bytecode != layout.code_first_traceable + 2 * sizeof(uint64_t))
    return fail(ErrorKind::kUnsupported, "its structures differ from those of that version");
  return {};
}

Result<std::unique_ptr<Runtime>> create_python(const proto::RuntimeFile& file, uint64_t bias) {
  const auto* version =
      std::ranges::find(kPythonVersions, python_version_of(file) - 0x300, &PythonVersion::minor);
  if (version == kPythonVersions.end()) {
    return fail(ErrorKind::kUnsupported, "only versions 3.{} to 3.{} are known",
                kPythonVersions.front().minor, kPythonVersions.back().minor);
  }
  if (file.symbols().contains(kTracedReferences) && version->debug_offsets[0].field == nullptr)
    return fail(ErrorKind::kUnsupported, "it was built with Py_TRACE_REFS");
  python_layout layout = version->layout;
  if (Status applied = apply_debug_offsets(file, *version, layout); !applied)
    return fail(applied.error());
  const uint64_t runtime = symbol_address(file, kPythonRuntime, bias);
  layout.interpreters += runtime;
  layout.get_thread_state = symbol_address(file, kGetThreadState, bias);
  layout.is_finalizing = std::max(symbol_address(file, "Py_IsFinalizing", bias),
                                  symbol_address(file, "_Py_IsFinalizing", bias));
  if (file.loop().empty() || runtime == 0 || layout.get_thread_state == 0 ||
      layout.is_finalizing == 0) {
    return fail(ErrorKind::kUnsupported, "its file lacks the usual symbols or unwind rules");
  }
  for (int i = 0; i < std::min<int>(file.loop_size(), std::size(layout.loop)); ++i)
    layout.loop[i] = {file.loop(i).address() + bias, file.loop(i).bytes()};
  return std::make_unique<CPython>(layout, version->lines);
}

}  // namespace

const RuntimeModule kCPython{proto::RuntimeFile::KIND_CPYTHON,
                             "[python]",
                             kPythonLoop,
                             wants_python_symbol,
                             inspect_cpython,
                             name_python,
                             create_python};

}  // namespace alloctrace::symbolizer
