// V8's frames are named from the process's memory: a SharedFunctionInfo has the function's name and
// its script, and v8_code.h finds the position in that.
#include "symbolizer/runtimes/v8_code.h"
#include "symbolizer/runtimes/v8_file.h"
#include "symbolizer/runtimes/v8_lines.h"

namespace alloctrace::symbolizer {
namespace {

// After its fixed fields, a ScopeInfo has the names and then the properties of its variables, and
// then fields that its flags announce. An anonymous function has the name that the parser inferred
// from its surroundings, such as "Module.load".
std::string name_in_v8_scope(const V8Heap& heap, uint64_t scope) {
  constexpr uint64_t kWord = sizeof(uint64_t);
  constexpr uint64_t kFlags = 8;
  constexpr uint64_t kVariableCount = 24;
  constexpr uint64_t kNamesInHashTable = 75;  // from so many variables on
  constexpr uint64_t kHasClassVariable = 1 << 10;
  constexpr uint64_t kHasName = 3 << 12;
  constexpr uint64_t kHasInferredName = 1 << 14;
  // Before 13 they are a small integer, which lies in the word's upper half.
  const uint64_t word = heap.memory().value(scope + kFlags);
  const uint64_t flags = heap.layout().version.major < 13 ? word >> 32 : word;
  const uint64_t variables = static_cast<uint32_t>(heap.small_integer(scope, kVariableCount));
  uint64_t index = heap.layout().scope_first_variable + variables +
                   (variables < kNamesInHashTable ? variables : 1);
  if ((flags & kHasClassVariable) != 0) ++index;
  if ((flags & kHasName) != 0) {
    std::string name = heap.text(heap.field(scope, kFlags + index * kWord));
    if (!name.empty()) return name;
    index += 2;
  }
  return (flags & kHasInferredName) != 0 ? heap.text(heap.field(scope, kFlags + index * kWord))
                                         : "";
}

class V8 final : public Runtime {
 public:
  explicit V8(V8Layout layout) : layout_(std::move(layout)) {}

  void describe(runtime_layouts& layouts) const override { layouts.v8 = layout_.frames; }

  std::vector<SourceFrame> name(const TargetMemory& memory, const runtime_frame& frame,
                                uint64_t pc) override {
    const V8Heap heap(memory, layout_);
    if (frame.kind != JAVASCRIPT_FRAME || !is_current(heap, frame)) return {};
    std::vector<SourceFrame> sources;
    for (const V8Call& call : v8_calls_of(heap, frame, pc)) {
      if (heap.type_of(call.shared) != layout_.types.shared) return {};
      sources.push_back(source_of(heap, call));
    }
    // The process may be running, and its collector with it.
    if (!is_current(heap, frame)) sources.clear();
    return sources;
  }

 private:
  bool is_current(const V8Heap& heap, const runtime_frame& frame) const {
    if (heap.type_of(frame.object) != layout_.types.shared) return false;
    const auto literal =
        heap.memory().value<uint32_t>(frame.object + layout_.frames.shared_version);
    const uint64_t script = heap.field(frame.object, layout_.version.shared_script);
    return frame.version == v8_function_version(literal, heap.memory().value(script + kV8ScriptId));
  }

  SourceFrame source_of(const V8Heap& heap, const V8Call& call) {
    const uint64_t name = heap.field(call.shared, layout_.version.shared_name);
    SourceFrame source{.may_hide_calls = call.may_hide_calls};
    source.function = heap.type_of(name) == layout_.types.scope_info ? name_in_v8_scope(heap, name)
                                                                     : heap.text(name);
    if (source.function.empty()) source.function = "(anonymous)";
    uint64_t script = heap.field(call.shared, layout_.version.shared_script);
    if (heap.type_of(script) == layout_.types.debug_info)
      script = heap.field(script, kV8DebugInfoScript);
    if (heap.type_of(script) != layout_.types.script) return source;  // a builtin
    source.file = heap.text(heap.field(script, kV8ScriptName));
    if (source.file.empty()) source.file = "<anonymous>";
    source.line = lines_.line_at(heap, script, call.character);
    return source;
  }

  const V8Layout layout_;
  V8Lines lines_;
};

Result<std::unique_ptr<Runtime>> create_v8(const proto::RuntimeFile& file, uint64_t bias) {
  Result<V8Layout> layout = v8_layout_of(file, bias);
  if (!layout) return fail(layout.error());
  return std::make_unique<V8>(std::move(*layout));
}

}  // namespace

const RuntimeModule kV8{proto::RuntimeFile::KIND_V8,
                        "[javascript]",
                        kV8Marker,
                        wants_v8_symbol,
                        inspect_v8,
                        name_v8,
                        create_v8};

}  // namespace alloctrace::symbolizer
