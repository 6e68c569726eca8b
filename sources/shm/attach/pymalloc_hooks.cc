#include "sources/shm/attach/pymalloc_hooks.h"

#include <cstring>

#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::shm {

namespace {

uint64_t bias_of_python(const model::CodeMapping& code) {
  const proto::RuntimeFile& file = engine::module_of(code.code)->runtime;
  return code.start.value - code.offset.value + file.code_offset() - file.code().address();
}

}  // namespace

python_layout python_layout_of(const HookTarget& target) {
  if (!target.python) return {};
  runtime_layouts layouts{};
  const auto python = symbolizer::kCPython.create(engine::module_of(target.python->code)->runtime,
                                                  bias_of_python(*target.python));
  if (python) (*python)->describe(layouts);
  return layouts.python;
}

std::vector<injected_jump> plan_pymalloc_hooks(const HookTarget& target, RuntimeAddress first_hook,
                                               injected_state& state) {
  if (!target.python) return {};
  const proto::RuntimeFile& file = engine::module_of(target.python->code)->runtime;
  if (file.pymalloc_tables_size() != PYMALLOC_TABLES) return {};
  const uint64_t bias = bias_of_python(*target.python);
  std::vector<injected_jump> jumps;
  std::array<heap_hook, size_t{PYMALLOC_TABLES} * PYMALLOC_FUNCTIONS> hooks{};
  for (size_t number = 0; number < hooks.size(); ++number) {
    const size_t table = number / PYMALLOC_FUNCTIONS;
    const size_t slot = number % PYMALLOC_FUNCTIONS;
    const RuntimeAddress address{file.pymalloc_tables(static_cast<int>(table)) + bias};
    const auto present = target.memory.read_value<pymalloc_table>(address);
    if (!present || present->context != 0) return {};
    const uint64_t hook = first_hook.value + number * PYMALLOC_HOOK_BYTES;
    // A hook's function is never changed, since some wrapper may still lead to it.
    uint64_t function = state.hooks[FIRST_PYMALLOC_HOOK + number].function;
    if (function == 0) function = present->functions[slot];
    const auto holds_it = [&](const AddressRange& code) { return code.contains({function}); };
    if (std::ranges::none_of(target.code_ranges, holds_it) ||
        (present->functions[slot] != function && present->functions[slot] != hook))
      return {};
    hooks[number] = {.entry = symbolizer::symbol_address(file, PYMALLOC_NAMES[table][slot], bias),
                     .function = function,
                     .site = PYMALLOC_SITES[slot]};
    injected_jump& jump = jumps.emplace_back(injected_jump{
        address.value + offsetof(pymalloc_table, functions) + slot * sizeof hook, sizeof hook});
    std::memcpy(jump.jump, &hook, sizeof hook);
    std::memcpy(jump.original, &function, sizeof function);
  }
  std::ranges::copy(hooks, &state.hooks[FIRST_PYMALLOC_HOOK]);
  return jumps;
}

}  // namespace alloctrace::shm
