// What V8's file says of its version and layout.
#pragma once

#include "symbolizer/runtimes/runtime.h"
#include "symbolizer/runtimes/v8_layouts.h"

namespace alloctrace::symbolizer {

// See RuntimeModule.
bool wants_v8_symbol(std::string_view name);
void inspect_v8(const ElfFile& elf, proto::RuntimeFile& file);
std::string name_v8(const proto::RuntimeFile& file);

// An error says why its frames cannot be read, as a clause.
Result<V8Layout> v8_layout_of(const proto::RuntimeFile& file, uint64_t bias);

}  // namespace alloctrace::symbolizer
