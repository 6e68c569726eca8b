#pragma once

#include <string_view>

namespace alloctrace::symbolizer::names {

// About how many bytes a mangled C++ name takes once it is spelled out, or 0 if it is not one. A
// name refers back to its own parts, so a few hundred bytes can stand for terabytes.
double demangled_size(std::string_view name);

}  // namespace alloctrace::symbolizer::names
