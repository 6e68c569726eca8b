#include "symbolizer/elf/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

bool has_go_note(std::string_view notes) {
  const auto padded = [](uint64_t size) { return (size + 3) & ~uint64_t{3}; };
  for (ByteReader reader(notes); !reader.at_end();) {
    const auto note = reader.read<Elf32_Nhdr>();
    if (string_at(reader.take(padded(note.n_namesz)), 0, 3) == "Go") return true;
    reader.take(padded(note.n_descsz));
  }
  return false;
}

}  // namespace

std::string_view string_at(std::string_view table, uint64_t offset, size_t max_bytes) {
  const std::string_view text = clamped(table, offset, max_bytes);
  return text.substr(0, text.find('\0'));
}

Result<ElfFile> ElfFile::open(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) return fail_errno("cannot examine the file");
  if (!S_ISREG(status.st_mode)) return fail(ErrorKind::kInvalid, "not a regular file");

  // Checked here so that a data file is refused without being mapped.
  char magic[SELFMAG] = {};
  if (pread(fd, magic, sizeof magic, 0) < 0) return fail_errno("cannot read the file");
  if (std::string_view(magic, SELFMAG) != ELFMAG) {
    return fail(ErrorKind::kInvalid, "not an ELF file");
  }

  ElfFile file;
  file.elf_.reset(elf_begin(fd, ELF_C_READ_MMAP, nullptr));
  if (!file.elf_ || gelf_getehdr(file.handle(), &file.header_) == nullptr) {
    return fail(ErrorKind::kInvalid, "damaged ELF file: its header is invalid or cut short");
  }
  if (file.header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    return fail(ErrorKind::kUnsupported, "a big-endian ELF file");
  }
  if (file.header_.e_type != ET_EXEC && file.header_.e_type != ET_DYN) {
    return fail(ErrorKind::kInvalid, "an ELF file, but not an executable or a shared library");
  }
  size_t size = 0;
  const char* image = elf_rawfile(file.handle(), &size);
  if (image == nullptr) return fail(ErrorKind::kSystem, "cannot map the file: {}", elf_errmsg(-1));
  file.image_ = {image, size};

  if (auto read = file.read_program_headers(); !read) return fail(read.error());
  file.read_section_headers();
  return file;
}

Status ElfFile::read_program_headers() {
  size_t count = 0;
  if (elf_getphdrnum(handle(), &count) != 0) count = 0;
  if (count > kMaxProgramHeaders) {
    return fail(ErrorKind::kLimit, "the ELF file has {} program headers; the limit is {}", count,
                kMaxProgramHeaders);
  }
  program_headers_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    GElf_Phdr& entry = program_headers_[i];
    if (gelf_getphdr(handle(), static_cast<int>(i), &entry) == nullptr) {
      return fail(ErrorKind::kInvalid, "damaged ELF file: its program headers are cut short");
    }
    if (entry.p_type != PT_LOAD) continue;
    const Segment segment{
        {entry.p_offset}, {entry.p_vaddr}, entry.p_filesz, entry.p_memsz, entry.p_flags};
    if (!is_plausible(segment)) {
      return fail(ErrorKind::kInvalid, "damaged ELF file: program header {} is out of range", i);
    }
    segments_.push_back(segment);
  }
  if (segments_.empty()) return fail(ErrorKind::kInvalid, "damaged ELF file: nothing to load");
  return {};
}

// Loaders ignore section headers, so a file whose headers are damaged is read as one without.
void ElfFile::read_section_headers() {
  size_t names = 0;
  if (elf_getshdrstrndx(handle(), &names) != 0) return;
  for (Elf_Scn* next = nullptr; (next = elf_nextscn(handle(), next)) != nullptr;) {
    Section section{.handle = next};
    if (gelf_getshdr(next, &section.header) == nullptr) {
      sections_.clear();
      return;
    }
    if (const char* name = elf_strptr(handle(), names, section.header.sh_name)) section.name = name;
    sections_.push_back(section);
  }
}

const GElf_Phdr* ElfFile::find_program_header(uint32_t type) const {
  const auto found = std::ranges::find(program_headers_, type, &GElf_Phdr::p_type);
  return found == program_headers_.end() ? nullptr : &*found;
}

const ElfFile::Section* ElfFile::find_section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

std::string_view ElfFile::bytes_of(const Section& section) const {
  if (section.header.sh_type == SHT_NOBITS) return {};
  return clamped(image_, section.header.sh_offset, section.header.sh_size);
}

std::string_view ElfFile::segment_bytes_at(ElfAddress address, uint32_t required_flags) const {
  for (const Segment& segment : segments_) {
    if ((segment.flags & required_flags) != required_flags || address < segment.address) continue;
    const uint64_t skipped = address - segment.address;
    if (skipped < segment.file_bytes) {
      return clamped(image_, segment.offset.value + skipped, segment.file_bytes - skipped);
    }
  }
  return {};
}

std::string_view ElfFile::bytes_at(ElfAddress address) const {
  return segment_bytes_at(address, 0);
}

std::string_view ElfFile::code_at(ElfAddress address) const {
  return segment_bytes_at(address, PF_X);
}

std::optional<uint64_t> ElfFile::dynamic_value(int64_t tag) const {
  const GElf_Phdr* dynamic = find_program_header(PT_DYNAMIC);
  if (dynamic == nullptr) return std::nullopt;
  ByteReader reader(clamped(image_, dynamic->p_offset, dynamic->p_filesz));
  for (;;) {
    const uint64_t found = reader.word(word_bytes());
    const uint64_t value = reader.word(word_bytes());
    if (found == DT_NULL || reader.failed()) return std::nullopt;
    if (found == static_cast<uint64_t>(tag)) return value;
  }
}

std::string_view ElfFile::dynamic_strings() const {
  const auto address = dynamic_value(DT_STRTAB);
  if (!address) return {};
  return clamped(bytes_at({*address}), 0, dynamic_value(DT_STRSZ).value_or(UINT64_MAX));
}

std::string ElfFile::build_id() const {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(handle(), &bytes);
  if (size <= 0 || static_cast<size_t>(size) > kMaxBuildIdBytes) return {};
  return to_hex({static_cast<const char*>(bytes), static_cast<size_t>(size)});
}

bool ElfFile::is_go() const {
  for (const char* name : {".go.buildinfo", ".gopclntab", ".note.go.buildid"}) {
    if (find_section(name) != nullptr) return true;
  }
  return std::ranges::any_of(program_headers_, [&](const GElf_Phdr& entry) {
    return entry.p_type == PT_NOTE && has_go_note(clamped(image_, entry.p_offset, entry.p_filesz));
  });
}

}  // namespace alloctrace::symbolizer
