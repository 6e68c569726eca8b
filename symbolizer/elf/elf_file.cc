#include "symbolizer/elf/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"

namespace alloctrace::symbolizer {
namespace {

Failure damaged(std::string_view how) {
  return fail(ErrorKind::kInvalid, "a damaged ELF file: {}", how);
}

Failure past_limit(const Error& excess) {
  return fail(excess.kind, "an ELF file that has {}", excess.message);
}

std::vector<Section> read_sections(Elf* elf) {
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

}  // namespace

std::optional<Note> read_note(ByteReader& notes) {
  const auto header = notes.read<Elf32_Nhdr>();
  // A hole in a sparse file would otherwise be read to its end.
  if (header.n_namesz == 0 && header.n_descsz == 0) return std::nullopt;
  const auto padded = [&](uint64_t size) { return notes.take((size + 3) / 4 * 4).substr(0, size); };
  return Note{header.n_type, padded(header.n_namesz), padded(header.n_descsz)};
}

Result<ElfFile> ElfFile::open(int fd) {
  auto file = map(fd);
  if (!file) return file;
  if (const Status loadable = file->check_loadable(); !loadable) return fail(loadable.error());
  return file;
}

Result<ElfFile> ElfFile::open_whole(int fd) {
  auto file = map(fd);
  if (!file) return fail(file.error().kind, "is {}", file.error().message);
  if (!file->is_whole()) return fail(ErrorKind::kInvalid, "is truncated");
  return file;
}

Result<ElfFile> ElfFile::share(Elf* elf) {
  return read_headers(CHandle<Elf, elf_end>(elf_begin(-1, ELF_C_READ_MMAP, elf)));
}

Result<ElfFile> ElfFile::map(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) return fail_errno("unreadable");
  if (!S_ISREG(status.st_mode)) return fail(ErrorKind::kInvalid, "not a regular file");

  // Checked here so that a data file is refused without being mapped.
  char magic[SELFMAG] = {};
  if (pread(fd, magic, sizeof magic, 0) < 0) return fail_errno("unreadable");
  if (std::string_view(magic, SELFMAG) != ELFMAG) {
    return fail(ErrorKind::kInvalid, "not an ELF file");
  }
  if (const Status counted = check_section_count(fd); !counted) return past_limit(counted.error());
  elf_version(EV_CURRENT);
  auto file = read_headers(CHandle<Elf, elf_end>(elf_begin(fd, ELF_C_READ_MMAP, nullptr)));
  if (file) elf_cntl(file->handle(), ELF_C_FDDONE);
  return file;
}

Result<ElfFile> ElfFile::read_headers(CHandle<Elf, elf_end> elf) {
  ElfFile file;
  if (!elf || gelf_getehdr(elf.get(), &file.header_) == nullptr) {
    return damaged("its header is invalid or cut short");
  }
  if (file.header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    return fail(ErrorKind::kUnsupported, "a big-endian ELF file");
  }
  size_t size = 0;
  const char* image = elf_rawfile(elf.get(), &size);
  if (image == nullptr) return fail(ErrorKind::kSystem, "unreadable: {}", elf_errmsg(-1));
  file.image_ = {image, size};
  if (const Status sized = check_table_sizes(elf.get(), file.image_); !sized) {
    return past_limit(sized.error());
  }

  size_t count = 0;
  if (elf_getphdrnum(elf.get(), &count) != 0) count = 0;
  for (GElf_Phdr entry; file.program_headers_.size() < count;) {
    if (gelf_getphdr(elf.get(), static_cast<int>(file.program_headers_.size()), &entry) ==
        nullptr) {
      file.has_all_program_headers_ = false;
      break;
    }
    file.program_headers_.push_back(entry);
    if (entry.p_type != PT_LOAD) continue;
    file.segments_.push_back(
        {{entry.p_offset}, {entry.p_vaddr}, entry.p_filesz, entry.p_memsz, entry.p_flags});
  }
  file.sections_ = read_sections(elf.get());
  file.elf_ = std::move(elf);
  return file;
}

Status ElfFile::check_loadable() const {
  if (header_.e_type != ET_EXEC && header_.e_type != ET_DYN) {
    return fail(ErrorKind::kInvalid, "an ELF file, but not an executable or a shared library");
  }
  if (!has_all_program_headers_) return damaged("its program headers are cut short");
  if (segments_.empty()) return damaged("nothing to load");
  if (!std::ranges::all_of(segments_, is_plausible)) return damaged("a segment is out of range");
  return {};
}

// libelf takes a file that has lost its end for one that never had sections.
bool ElfFile::is_whole() const {
  const auto fits = [&](uint64_t offset, uint64_t bytes) {
    return offset <= image_.size() && bytes <= image_.size() - offset;
  };
  if (header_.e_shoff != 0) {
    return fits(header_.e_shoff, std::max<uint64_t>(header_.e_shnum, 1) * header_.e_shentsize);
  }
  return program_headers_.size() >= header_.e_phnum &&
         std::ranges::all_of(segments_, [&](const Segment& segment) {
           return fits(segment.offset.value, segment.file_bytes);
         });
}

const GElf_Phdr* ElfFile::find_program_header(uint32_t type) const {
  const auto found = std::ranges::find(program_headers_, type, &GElf_Phdr::p_type);
  return found == program_headers_.end() ? nullptr : &*found;
}

const Section* ElfFile::find_section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

const Section* ElfFile::find_section(uint32_t type) const {
  const auto found =
      std::ranges::find(sections_, type, [](const Section& s) { return s.header.sh_type; });
  return found == sections_.end() ? nullptr : &*found;
}

const Section* ElfFile::find_debug_section(std::string_view suffix) const {
  const Section* section = find_section(fmt::format(".debug_{}", suffix));
  return section != nullptr ? section : find_section(fmt::format(".zdebug_{}", suffix));
}

Result<std::string_view> ElfFile::read(const Section& section) const {
  if (section.header.sh_type == SHT_NOBITS) return std::string_view();
  const std::string_view stored = clamped(image_, section.header.sh_offset, section.header.sh_size);
  const bool has_flag = (section.header.sh_flags & SHF_COMPRESSED) != 0;
  if (!has_flag && !section.name.starts_with(".zdebug_")) return stored;
  if (!inflated_.contains(section.handle)) {
    inflated_.emplace(section.handle, has_flag
                                          ? inflate_section(section.handle, stored, word_bytes())
                                          : inflate_gnu_section(section.handle, stored));
  }
  const Result<InflatedSection>& inflated = inflated_.at(section.handle);
  if (inflated) return inflated->bytes;
  return fail(inflated.error().kind, "has a section {} that {}", section.name,
              inflated.error().message);
}

Result<std::string_view> ElfFile::read_debug_section(std::string_view suffix) const {
  const Section* section = find_debug_section(suffix);
  return section == nullptr ? std::string_view() : read(*section);
}

std::string_view ElfFile::bytes_of(const Section& section) const {
  return read(section).value_or(std::string_view());
}

std::string_view ElfFile::debug_bytes(std::string_view suffix) const {
  return read_debug_section(suffix).value_or(std::string_view());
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

Result<Dwarf*> ElfFile::dwarf() {
  if (dwarf_) return dwarf_->get();
  std::vector<DwarfReader::Part> parts;
  for (const std::string_view suffix : {"info", "types", "abbrev", "line", "line_str", "str",
                                        "str_offsets", "addr", "ranges", "rnglists"}) {
    const auto bytes = read_debug_section(suffix);
    if (!bytes) return fail(bytes.error());
    parts.push_back({fmt::format(".debug_{}", suffix), *bytes});
  }
  if (const Section* link = find_section(".gnu_debugaltlink")) {
    parts.push_back({std::string(link->name), bytes_of(*link)});
  }
  return DwarfReader::open(parts).map(
      [this](DwarfReader&& reader) { return dwarf_.emplace(std::move(reader)).get(); });
}

bool ElfFile::is_go() const {
  for (const char* name : {".go.buildinfo", ".gopclntab", ".note.go.buildid"}) {
    if (find_section(name) != nullptr) return true;
  }
  for (const GElf_Phdr& entry : program_headers_) {
    if (entry.p_type != PT_NOTE) continue;
    for (ByteReader notes(clamped(image_, entry.p_offset, entry.p_filesz));
         const auto note = read_note(notes);) {
      if (string_at(note->owner, 0, 3) == "Go") return true;
    }
  }
  return false;
}

}  // namespace alloctrace::symbolizer
