#include "symbolizer/names/parsed_file.h"

#include <elfutils/libdwelf.h>
#include <malloc.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <list>

namespace alloctrace::symbolizer::names {
namespace {

constexpr size_t kMaxCachedFiles = 256;
constexpr size_t kMaxCachedBytes = size_t{512} << 20;

// A cached file stays mapped, so its inode number cannot be given to another.
using Identity = std::array<int64_t, 5>;

Identity identity_of(const struct stat& info) {
  return {static_cast<int64_t>(info.st_dev), static_cast<int64_t>(info.st_ino), info.st_size,
          info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
}

// Most of what a parsed file takes is inside libelf and libdw, where only malloc can count it.
size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// dwfl_report_elf() would map the file writable, which counts against the worker's memory cap,
// and would keep a descriptor.
int share_elf(Dwfl_Module*, void** elf, const char*, Dwarf_Addr, char**, Elf** shared) {
  *shared = elf_begin(-1, ELF_C_READ_MMAP, static_cast<Elf*>(*elf));
  return -1;
}

// The standard callback opens paths and asks debuginfod. DebugFiles does the search.
int find_nothing(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word,
                 char**) {
  return -1;
}

constexpr Dwfl_Callbacks kCallbacks{.find_elf = share_elf, .find_debuginfo = find_nothing};

// The extent at which libdwfl's bias is 0.
std::optional<PcRange> linked_extent(Elf* elf) {
  std::optional<PcRange> extent;
  GElf_Phdr segment;
  for (int i = 0; gelf_getphdr(elf, i, &segment) != nullptr; ++i) {
    if (segment.p_type != PT_LOAD) continue;
    if (!extent) extent = PcRange{segment.p_vaddr & -segment.p_align};
    extent->end = segment.p_vaddr + segment.p_memsz;
  }
  return extent;
}

}  // namespace

Result<std::shared_ptr<ParsedFile>> ParsedFile::open(int fd) {
  using Entry = std::pair<Identity, std::shared_ptr<ParsedFile>>;
  static std::list<Entry> cache;  // the most recently used first

  struct stat info {};
  if (fstat(fd, &info) != 0) return fail_errno("cannot be read");
  if (!S_ISREG(info.st_mode)) return fail(ErrorKind::kInvalid, "is not a regular file");
  const Identity identity = identity_of(info);
  if (const auto hit = std::ranges::find(cache, identity, &Entry::first); hit != cache.end()) {
    cache.splice(cache.begin(), cache, hit);
    return hit->second;
  }

  auto image = ElfImage::open(fd);
  if (!image) return fail(image.error());
  auto file = std::make_shared<ParsedFile>(std::move(*image));
  if (auto reported = file->report_to_dwfl(); !reported) return fail(reported.error());
  while (!cache.empty() && (cache.size() >= kMaxCachedFiles || heap_bytes() > kMaxCachedBytes)) {
    cache.pop_back();
  }
  cache.emplace_front(identity, file);
  return file;
}

Status ParsedFile::report_to_dwfl() {
  GElf_Ehdr header;
  const auto extent = linked_extent(image_.elf());
  if (!extent || gelf_getehdr(image_.elf(), &header) == nullptr || header.e_type == ET_REL) {
    return fail(ErrorKind::kInvalid, "is neither a program nor a library");
  }
  dwfl_.reset(dwfl_begin(&kCallbacks));
  if (dwfl_) module_ = dwfl_report_module(dwfl_.get(), "", extent->start, extent->end);
  if (module_ != nullptr) {
    void** elf = nullptr;
    dwfl_module_info(module_, &elf, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    *elf = image_.elf();
    dwfl_report_end(dwfl_.get(), nullptr, nullptr);
    GElf_Addr bias = 0;
    if (dwfl_module_getelf(module_, &bias) != nullptr && bias == 0) return {};
  }
  return fail(ErrorKind::kInvalid, "cannot be read as ELF: {}", dwfl_errmsg(-1));
}

ParsedFile::DebugLink ParsedFile::debug_link() const {
  GElf_Word crc = 0;
  const char* name = dwelf_elf_gnu_debuglink(image_.elf(), &crc);
  return {name == nullptr ? "" : name, crc};
}

uint32_t ParsedFile::crc() {
  if (!crc_) {
    size_t size = 0;
    const char* bytes = elf_rawfile(image_.elf(), &size);
    crc_ = static_cast<uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes), size));
  }
  return *crc_;
}

bool ParsedFile::has_dwarf() const {
  return std::ranges::any_of(sections_of(image_.elf()), [](const Section& section) {
    return (section.name == ".debug_info" || section.name == ".zdebug_info") &&
           section.header.sh_type != SHT_NOBITS;
  });
}

bool ParsedFile::has_symbol_table() {
  const auto is_symtab = [](const Section& s) { return s.header.sh_type == SHT_SYMTAB; };
  return std::ranges::any_of(sections_of(image_.elf()), is_symtab) ||
         symbols().has_private_functions();
}

const FunctionIndex& ParsedFile::symbols() {
  if (!symbols_) symbols_.emplace(module_);
  return *symbols_;
}

Result<DwarfIndex*> ParsedFile::dwarf() {
  if (dwarf_) return &*dwarf_;
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module_, &bias);
  // libdw passes over a section that it cannot inflate, and leaves it marked as compressed.
  for (const Section& section : sections_of(image_.elf())) {
    const bool is_needed = section.name == ".debug_info" || section.name == ".debug_abbrev" ||
                           section.name == ".debug_line" || section.name == ".debug_str";
    if (is_needed && (section.header.sh_flags & SHF_COMPRESSED) != 0) {
      return fail(ErrorKind::kUnsupported,
                  "{} is damaged, too large, or compressed in a way that this libdw cannot read "
                  "(zstd needs elfutils 0.189)",
                  section.name);
    }
  }
  if (dwarf == nullptr) return fail(ErrorKind::kInvalid, "libdw cannot read it");
  DwarfIndex& index = dwarf_.emplace(dwarf);
  if (!index.empty()) return &index;
  dwarf_.reset();
  return fail(ErrorKind::kInvalid, "it describes no code");
}

const GoTable* ParsedFile::go_table() {
  if (!std::exchange(has_sought_go_table_, true)) go_table_ = GoTable::read(image_.elf());
  return go_table_ ? &*go_table_ : nullptr;
}

}  // namespace alloctrace::symbolizer::names
