#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include <string>
#include <string_view>

#include "base/c_handle.h"
#include "base/result.h"
#include "symbolizer/elf/sections.h"

namespace alloctrace::symbolizer::names {

// The bytes of ".debug_`suffix`", or of its older compressed form ".zdebug_`suffix`".
std::string_view debug_section(Elf* elf, std::string_view suffix);

// A whole, little-endian ELF file, mapped but not yet parsed. It needs no descriptor once open.
class ElfImage {
 public:
  // An error's message completes "the file ...".
  static Result<ElfImage> open(int fd);

  Elf* elf() const { return elf_.get(); }
  std::string build_id() const { return build_id_of(elf()); }

  // Null when it has none. Compressed sections are inflated on the first call.
  Dwarf* dwarf();

 private:
  explicit ElfImage(ElfHandle elf) : elf_(std::move(elf)) {}

  ElfHandle elf_;
  CHandle<Dwarf, dwarf_end> dwarf_;
};

}  // namespace alloctrace::symbolizer::names
