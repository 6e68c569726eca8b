#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "symbolizer/elf_summary.h"

namespace alloctrace::symbolizer {

// `code` begins with a function at `start`, and goes on past its end. `is_entered` says whether
// anything may branch to an address in a range, or begins there. Sets no `start`.
std::optional<Prologue> find_prologue(std::string_view code, ElfAddress start,
                                      const std::function<bool(ElfRange)>& is_entered);

}  // namespace alloctrace::symbolizer
