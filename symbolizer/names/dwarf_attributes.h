#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <string_view>

namespace alloctrace::symbolizer::names {

inline uint64_t number_of(Dwarf_Die& die, unsigned name, uint64_t otherwise = 0) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  return dwarf_formudata(dwarf_attr(&die, name, &attribute), &value) == 0 ? value : otherwise;
}

// Empty when it is absent.
inline std::string_view string_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr(&die, name, &attribute));
  return text == nullptr ? "" : text;
}

}  // namespace alloctrace::symbolizer::names
