#include "symbolizer/elf/sections.h"

#include <elfutils/libdwelf.h>
#include <endian.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

// Debug information shrinks to about a fifth.
constexpr uint64_t kAlwaysInflatedBytes = uint64_t{64} << 20;
constexpr uint64_t kMaxInflationRatio = 64;

Failure too_many(uint64_t count, std::string_view what, uint64_t limit) {
  return fail(ErrorKind::kLimit, "has {} {}; the limit is {}", count, what, limit);
}

// A count too large for e_shnum stands in the first section header. One that the file has no room
// for is ignored, as by libelf.
template <class FileHeader, class SectionHeader>
uint64_t extended_section_count(int fd) {
  FileHeader file{};
  SectionHeader first{};
  struct stat info {};
  if (pread(fd, &file, sizeof file, 0) != sizeof file || file.e_shnum != 0 || file.e_shoff == 0 ||
      pread(fd, &first, sizeof first, static_cast<off_t>(file.e_shoff)) != sizeof first ||
      fstat(fd, &info) != 0) {
    return 0;
  }
  return first.sh_size <= static_cast<uint64_t>(info.st_size) / sizeof first ? first.sh_size : 0;
}

uint64_t extended_section_count(int fd) {
  char word_class = 0;
  if (pread(fd, &word_class, 1, EI_CLASS) != 1) return 0;
  return word_class == ELFCLASS32 ? extended_section_count<Elf32_Ehdr, Elf32_Shdr>(fd)
                                  : extended_section_count<Elf64_Ehdr, Elf64_Shdr>(fd);
}

Status check_section_sizes(Elf* elf) {
  size_t file_bytes = 0;
  const char* start = elf_rawfile(elf, &file_bytes);
  if (start == nullptr) return {};
  const auto stored = [&](const GElf_Shdr& header) {
    return clamped({start, file_bytes}, header.sh_offset, header.sh_size);
  };
  const uint64_t most_inflated = kAlwaysInflatedBytes + kMaxInflationRatio * file_bytes;
  const auto too_inflated = [&] {
    return fail(ErrorKind::kLimit,
                "has compressed sections that inflate to more than {}, the limit for its size",
                format_bytes(most_inflated));
  };
  __uint128_t inflated = 0;

  // Without names, since libelf inflates their table when it is asked for one.
  for (Elf_Scn* handle = nullptr; (handle = elf_nextscn(elf, handle)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(handle, &header) == nullptr) return {};
    if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM) {
      const size_t count = stored(header).size() / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
      if (count > kMaxSymbols) return too_many(count, "symbols", kMaxSymbols);
    }
    if ((header.sh_flags & SHF_COMPRESSED) == 0) continue;
    ByteReader reader(stored(header));
    inflated += gelf_getclass(elf) == ELFCLASS32 ? reader.read<Elf32_Chdr>().ch_size
                                                 : reader.read<Elf64_Chdr>().ch_size;
  }
  if (inflated > most_inflated) return too_inflated();

  for (const Section& section : sections_of(elf)) {
    ByteReader reader(stored(section.header));
    if (section.name.starts_with(".z") && reader.take(4) == "ZLIB") {
      inflated += be64toh(reader.read<uint64_t>());
    }
  }
  if (inflated > most_inflated) return too_inflated();
  return {};
}

}  // namespace

Result<ElfHandle> begin_elf(int fd) {
  if (const uint64_t count = extended_section_count(fd); count > kMaxSections) {
    return too_many(count, "sections", kMaxSections);
  }
  elf_version(EV_CURRENT);
  ElfHandle elf(elf_begin(fd, ELF_C_READ_MMAP, nullptr));
  if (elf_kind(elf.get()) != ELF_K_ELF) return elf;
  if (size_t count = 0; elf_getphdrnum(elf.get(), &count) == 0 && count > kMaxProgramHeaders) {
    return too_many(count, "program headers", kMaxProgramHeaders);
  }
  if (const Status sound = check_section_sizes(elf.get()); !sound) return fail(sound.error());
  return elf;
}

std::string_view Section::bytes() const {
  const Elf_Data* data = elf_getdata(handle, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const char*>(data->d_buf), data->d_size};
}

std::vector<Section> sections_of(Elf* elf) {
  std::vector<Section> sections;
  size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return sections;
  for (Elf_Scn* handle = nullptr; (handle = elf_nextscn(elf, handle)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(handle, &header) == nullptr) return {};
    const char* name = elf_strptr(elf, names, header.sh_name);
    sections.push_back({name == nullptr ? "" : name, header, handle});
  }
  return sections;
}

std::string build_id_of(Elf* elf) {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
  if (size <= 0 || static_cast<size_t>(size) > kMaxBuildIdBytes) return {};
  return to_hex({static_cast<const char*>(bytes), static_cast<size_t>(size)});
}

}  // namespace alloctrace::symbolizer
