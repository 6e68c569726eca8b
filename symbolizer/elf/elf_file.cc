#include "symbolizer/elf/elf_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace alloctrace::symbolizer {
namespace {

bool has_go_note(std::string_view notes) {
  const auto padded = [](uint64_t size) { return (size + 3) & ~uint64_t{3}; };
  for (ByteReader reader(notes); !reader.at_end();) {
    const auto note = reader.read<Elf32_Nhdr>();
    if (note.n_namesz == 0 && note.n_descsz == 0) break;  // or a hole would be read to its end
    if (string_at(reader.take(padded(note.n_namesz)), 0, 3) == "Go") return true;
    reader.take(padded(note.n_descsz));
  }
  return false;
}

}  // namespace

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

  auto elf = begin_elf(fd);
  if (!elf) return fail(elf.error().kind, "the ELF file {}", elf.error().message);
  ElfFile file;
  file.elf_ = std::move(*elf);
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
  file.sections_ = sections_of(file.handle());
  return file;
}

Status ElfFile::read_program_headers() {
  size_t count = 0;
  if (elf_getphdrnum(handle(), &count) != 0) count = 0;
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

const GElf_Phdr* ElfFile::find_program_header(uint32_t type) const {
  const auto found = std::ranges::find(program_headers_, type, &GElf_Phdr::p_type);
  return found == program_headers_.end() ? nullptr : &*found;
}

const Section* ElfFile::find_section(std::string_view name) const {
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

bool ElfFile::is_go() const {
  for (const char* name : {".go.buildinfo", ".gopclntab", ".note.go.buildid"}) {
    if (find_section(name) != nullptr) return true;
  }
  return std::ranges::any_of(program_headers_, [&](const GElf_Phdr& entry) {
    return entry.p_type == PT_NOTE && has_go_note(clamped(image_, entry.p_offset, entry.p_filesz));
  });
}

}  // namespace alloctrace::symbolizer
