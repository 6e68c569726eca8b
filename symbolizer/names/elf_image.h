#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/c_handle.h"
#include "base/result.h"

namespace alloctrace::symbolizer::names {

struct Section {
  std::string_view name;
  GElf_Shdr header;
  Elf_Scn* handle;

  // Empty when the file does not hold them. Debug sections are compressed until libdw has
  // opened the file.
  std::string_view bytes() const;
};

std::vector<Section> sections_of(Elf* elf);

// The bytes of ".debug_`suffix`", or of its older compressed form ".zdebug_`suffix`".
std::string_view debug_section(Elf* elf, std::string_view suffix);

// A whole, little-endian ELF file, mapped but not yet parsed. It needs no descriptor once open.
class ElfImage {
 public:
  // An error's message completes "the file ...".
  static Result<ElfImage> open(int fd);

  Elf* elf() const { return elf_.get(); }
  std::string build_id() const;  // hexadecimal; empty when there is none

  // Null when it has none. Compressed sections are inflated on the first call.
  Dwarf* dwarf();

 private:
  explicit ElfImage(CHandle<Elf, elf_end> elf) : elf_(std::move(elf)) {}

  CHandle<Elf, elf_end> elf_;
  CHandle<Dwarf, dwarf_end> dwarf_;
};

}  // namespace alloctrace::symbolizer::names
