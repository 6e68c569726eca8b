#pragma once

#include <elfutils/libdw.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/c_handle.h"
#include "base/result.h"

namespace alloctrace::symbolizer {

// libdw's handle on sections that are already in memory.
//
// libdw takes only an ELF file. Before 0.189 it cannot inflate zstd, and before 0.191 it cannot
// find a unit in a .dwp package. So it gets a file of headers alone, whose data descriptors point
// at the real bytes.
class DwarfReader {
 public:
  struct Part {
    std::string name;        // such as ".debug_info.dwo"
    std::string_view bytes;  // must outlive the reader
  };

  // An error's message completes "the file ...".
  static Result<DwarfReader> open(const std::vector<Part>& sections);

  DwarfReader(DwarfReader&&) = default;
  // The old handles must go before the headers that they point into.
  DwarfReader& operator=(DwarfReader&& other) noexcept {
    dwarf_ = std::move(other.dwarf_);
    elf_ = std::move(other.elf_);
    headers_ = std::move(other.headers_);
    return *this;
  }

  Dwarf* get() const { return dwarf_.get(); }

 private:
  DwarfReader() = default;

  std::vector<char> headers_;
  CHandle<Elf, elf_end> elf_;
  CHandle<Dwarf, dwarf_end> dwarf_;
};

}  // namespace alloctrace::symbolizer
