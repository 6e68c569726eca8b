#include "symbolizer/elf/dwarf_reader.h"

#include <cstring>

namespace alloctrace::symbolizer {
namespace {

// Section 0 is null, and section 1 holds the names.
constexpr size_t kFirstPart = 2;

// Each part is one byte long, since libelf makes no data descriptor for less.
std::vector<char> headers_for(const std::vector<DwarfReader::Part>& parts) {
  std::vector<Elf64_Shdr> sections(kFirstPart);
  std::string names(1, '\0');
  for (const DwarfReader::Part& part : parts) {
    sections.push_back(
        {.sh_name = static_cast<Elf64_Word>(names.size()), .sh_type = SHT_PROGBITS, .sh_size = 1});
    names.append(part.name).push_back('\0');
  }
  const size_t table_bytes = sections.size() * sizeof(Elf64_Shdr);
  const size_t names_offset = sizeof(Elf64_Ehdr) + table_bytes;
  sections[1] = {.sh_type = SHT_STRTAB, .sh_offset = names_offset, .sh_size = names.size()};
  const Elf64_Ehdr header{
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_DYN,
      .e_version = EV_CURRENT,
      .e_shoff = sizeof(Elf64_Ehdr),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = static_cast<Elf64_Half>(sections.size()),
      .e_shstrndx = 1};

  std::vector<char> image(names_offset + names.size());
  std::memcpy(image.data(), &header, sizeof header);
  std::memcpy(image.data() + sizeof header, sections.data(), table_bytes);
  names.copy(image.data() + names_offset, names.size());
  return image;
}

}  // namespace

Result<DwarfReader> DwarfReader::open(const std::vector<Part>& sections) {
  DwarfReader reader;
  reader.headers_ = headers_for(sections);
  reader.elf_.reset(elf_memory(reader.headers_.data(), reader.headers_.size()));
  for (size_t i = 0; i < sections.size(); ++i) {
    Elf_Data* data = elf_getdata(elf_getscn(reader.elf_.get(), kFirstPart + i), nullptr);
    if (data == nullptr) return fail(ErrorKind::kSystem, "cannot be read: {}", elf_errmsg(-1));
    data->d_buf = const_cast<char*>(sections[i].bytes.data());
    data->d_size = sections[i].bytes.size();
  }
  reader.dwarf_.reset(dwarf_begin_elf(reader.elf_.get(), DWARF_C_READ, nullptr));
  if (!reader.dwarf_) return fail(ErrorKind::kInvalid, "has no debug information");
  return reader;
}

}  // namespace alloctrace::symbolizer
