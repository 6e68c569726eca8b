#include "symbolizer/elf/elf_limits.h"

#include <endian.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

// Debug information shrinks to about a fifth.
constexpr uint64_t kAlwaysInflatedBytes = uint64_t{64} << 20;
constexpr uint64_t kMaxInflationRatio = 64;

Failure too_many(uint64_t count, std::string_view what, uint64_t limit) {
  return fail(ErrorKind::kLimit, "{} {}; the limit is {}", count, what, limit);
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

}  // namespace

Status check_section_count(int fd) {
  char word_class = 0;
  if (pread(fd, &word_class, 1, EI_CLASS) != 1) return {};
  const uint64_t count = word_class == ELFCLASS32
                             ? extended_section_count<Elf32_Ehdr, Elf32_Shdr>(fd)
                             : extended_section_count<Elf64_Ehdr, Elf64_Shdr>(fd);
  return count > kMaxSections ? too_many(count, "sections", kMaxSections) : Status();
}

Status check_table_sizes(Elf* elf, std::string_view image) {
  if (size_t count = 0; elf_getphdrnum(elf, &count) == 0 && count > kMaxProgramHeaders) {
    return too_many(count, "program headers", kMaxProgramHeaders);
  }
  const uint64_t most_inflated = kAlwaysInflatedBytes + kMaxInflationRatio * image.size();
  __uint128_t inflated = 0;
  // Without names, since libelf inflates their table when it is asked for one.
  for (Elf_Scn* handle = nullptr; (handle = elf_nextscn(elf, handle)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(handle, &header) == nullptr) return {};
    ByteReader stored(clamped(image, header.sh_offset, header.sh_size));
    uint64_t bytes = stored.rest().size();
    if ((header.sh_flags & SHF_COMPRESSED) != 0) {
      bytes = gelf_getclass(elf) == ELFCLASS32 ? stored.read<Elf32_Chdr>().ch_size
                                               : stored.read<Elf64_Chdr>().ch_size;
      inflated += bytes;
    }
    if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM) {
      const size_t count = bytes / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
      if (count > kMaxSymbols) return too_many(count, "symbols", kMaxSymbols);
    }
  }
  // The older compressed form, .zdebug_*, is known only by its name.
  size_t names = 0;
  const bool has_names = elf_getshdrstrndx(elf, &names) == 0;
  for (Elf_Scn* handle = nullptr;
       has_names && inflated <= most_inflated && (handle = elf_nextscn(elf, handle)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(handle, &header) == nullptr) break;
    const char* name = elf_strptr(elf, names, header.sh_name);
    if (name == nullptr || !std::string_view(name).starts_with(".z")) continue;
    ByteReader stored(clamped(image, header.sh_offset, header.sh_size));
    if (stored.take(4) == "ZLIB") inflated += be64toh(stored.read<uint64_t>());
  }
  if (inflated <= most_inflated) return {};
  return fail(ErrorKind::kLimit,
              "compressed sections that inflate to more than {}, the limit for its size",
              format_bytes(most_inflated));
}

}  // namespace alloctrace::symbolizer
