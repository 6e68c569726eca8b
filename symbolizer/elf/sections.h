// The way into libelf for every reader of ELF files.
#pragma once

#include <gelf.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/c_handle.h"
#include "base/result.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxProgramHeaders = 4096;
inline constexpr size_t kMaxSections = 100'000;
inline constexpr size_t kMaxSymbols = 20'000'000;
inline constexpr size_t kMaxBuildIdBytes = 256;

using ElfHandle = CHandle<Elf, elf_end>;

// Null when libelf cannot read it. A file that states more headers, symbols or inflated bytes than
// any real one is an error, whose message completes "the file ...": a sparse or compressed file can
// do that at no cost, and libelf would believe it.
Result<ElfHandle> begin_elf(int fd);

struct Section {
  std::string_view name;
  GElf_Shdr header;
  Elf_Scn* handle;

  // Empty when the file does not hold them. Debug sections are compressed until libdw has
  // opened the file.
  std::string_view bytes() const;
};

// Without the null section. Loaders ignore section headers, so a file whose headers are damaged is
// read as one without.
std::vector<Section> sections_of(Elf* elf);

std::string build_id_of(Elf* elf);  // hexadecimal; empty without one

}  // namespace alloctrace::symbolizer
