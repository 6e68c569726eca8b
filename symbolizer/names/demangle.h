#pragma once

#include <string>
#include <string_view>

namespace alloctrace::symbolizer::names {

// C++ and Rust names as their source spells them, without Rust's hash. Others are unchanged,
// and so are those of absurd length.
std::string demangle(std::string_view name);

}  // namespace alloctrace::symbolizer::names
