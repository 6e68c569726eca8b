#include "symbolizer/names/elf_image.h"

#include <algorithm>

namespace alloctrace::symbolizer::names {
namespace {

bool fits(uint64_t offset, uint64_t bytes, uint64_t file_bytes) {
  return offset <= file_bytes && bytes <= file_bytes - offset;
}

// libelf takes a file that has lost its end for one that never had sections.
bool is_whole(Elf* elf, const GElf_Ehdr& header) {
  size_t file_bytes = 0;
  elf_rawfile(elf, &file_bytes);
  if (header.e_shoff != 0) {
    const uint64_t count = std::max<uint64_t>(header.e_shnum, 1);
    return fits(header.e_shoff, count * header.e_shentsize, file_bytes);
  }
  for (int i = 0; i < header.e_phnum; ++i) {
    GElf_Phdr segment;
    if (gelf_getphdr(elf, i, &segment) == nullptr) return false;
    if (segment.p_type == PT_LOAD && !fits(segment.p_offset, segment.p_filesz, file_bytes)) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::string_view debug_section(Elf* elf, std::string_view suffix) {
  for (const Section& section : sections_of(elf)) {
    if (!section.name.ends_with(suffix)) continue;
    const std::string_view prefix = section.name.substr(0, section.name.size() - suffix.size());
    if (prefix == ".debug_" || prefix == ".zdebug_") return section.bytes();
  }
  return {};
}

Result<ElfImage> ElfImage::open(int fd) {
  auto begun = begin_elf(fd);
  if (!begun) return fail(begun.error());
  ElfHandle elf = std::move(*begun);
  if (!elf) return fail(ErrorKind::kInvalid, "cannot be read as ELF: {}", elf_errmsg(-1));
  GElf_Ehdr header;
  if (gelf_getehdr(elf.get(), &header) == nullptr) return fail(ErrorKind::kInvalid, "is not ELF");
  if (header.e_ident[EI_DATA] != ELFDATA2LSB) return fail(ErrorKind::kInvalid, "is big-endian");
  if (!is_whole(elf.get(), header)) return fail(ErrorKind::kInvalid, "is truncated");
  elf_cntl(elf.get(), ELF_C_FDDONE);
  return ElfImage(std::move(elf));
}

Dwarf* ElfImage::dwarf() {
  if (!dwarf_) dwarf_.reset(dwarf_begin_elf(elf(), DWARF_C_READ, nullptr));
  return dwarf_.get();
}

}  // namespace alloctrace::symbolizer::names
