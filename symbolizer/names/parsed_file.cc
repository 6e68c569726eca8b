#include "symbolizer/names/parsed_file.h"

#include <elfutils/libdwelf.h>
#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <list>

#include "proto/gzip.h"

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
std::optional<PcRange> linked_extent(const ElfFile& elf) {
  std::optional<PcRange> extent;
  for (const GElf_Phdr& segment : elf.program_headers()) {
    if (segment.p_type != PT_LOAD) continue;
    if (!extent) extent = PcRange{segment.p_vaddr & -segment.p_align};
    extent->end = segment.p_vaddr + segment.p_memsz;
  }
  return extent;
}

using CachedFile = std::pair<Identity, std::shared_ptr<ParsedFile>>;

// The most recently used first.
std::list<CachedFile>& cached_files() {
  static std::list<CachedFile> cache;
  return cache;
}

}  // namespace

void ParsedFile::clear_cache() { cached_files().clear(); }

Result<std::shared_ptr<ParsedFile>> ParsedFile::open(int fd) {
  std::list<CachedFile>& cache = cached_files();
  struct stat info {};
  if (fstat(fd, &info) != 0) return fail_errno("cannot be read");
  const Identity identity = identity_of(info);
  if (const auto hit = std::ranges::find(cache, identity, &CachedFile::first); hit != cache.end()) {
    cache.splice(cache.begin(), cache, hit);
    return hit->second;
  }

  auto elf = ElfFile::open_whole(fd);
  if (!elf) return fail(elf.error());
  auto file = std::make_shared<ParsedFile>(std::move(*elf));
  if (auto reported = file->report_to_dwfl(); !reported) return fail(reported.error());
  while (!cache.empty() && (cache.size() >= kMaxCachedFiles || heap_bytes() > kMaxCachedBytes)) {
    cache.pop_back();
  }
  cache.emplace_front(identity, file);
  return file;
}

Status ParsedFile::report_to_dwfl() {
  const auto extent = linked_extent(elf_);
  if (!extent || elf_.header().e_type == ET_REL) {
    return fail(ErrorKind::kInvalid, "is neither a program nor a library");
  }
  dwfl_.reset(dwfl_begin(&kCallbacks));
  if (dwfl_) module_ = dwfl_report_module(dwfl_.get(), "", extent->start, extent->end);
  if (module_ != nullptr) {
    void** elf = nullptr;
    dwfl_module_info(module_, &elf, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    *elf = elf_.handle();
    dwfl_report_end(dwfl_.get(), nullptr, nullptr);
    GElf_Addr bias = 0;
    if (dwfl_module_getelf(module_, &bias) != nullptr && bias == 0) return {};
  }
  return fail(ErrorKind::kInvalid, "cannot be read as ELF: {}", dwfl_errmsg(-1));
}

ParsedFile::DebugLink ParsedFile::debug_link() const {
  GElf_Word crc = 0;
  const char* name = dwelf_elf_gnu_debuglink(elf_.handle(), &crc);
  return {name == nullptr ? "" : name, crc};
}

uint32_t ParsedFile::crc() {
  if (!crc_) crc_ = proto::checksum(elf_.image());
  return *crc_;
}

bool ParsedFile::has_dwarf() const {
  const Section* info = elf_.find_debug_section("info");
  return info != nullptr && info->header.sh_type != SHT_NOBITS;
}

bool ParsedFile::has_symbol_table() {
  return elf_.find_section(SHT_SYMTAB) != nullptr || symbols().has_private_functions();
}

Status ParsedFile::check_symbol_table() const {
  for (const char* name : {".symtab", ".strtab"}) {
    const Section* section = elf_.find_section(name);
    if (section == nullptr) continue;
    if (const auto bytes = elf_.read(*section); !bytes) return fail(bytes.error());
  }
  return {};
}

// MiniDebugInfo is an xz-compressed ELF file in .gnu_debugdata. libdwfl unpacks it for a file that
// has no .symtab, and gives it only as the file that one of the symbols comes from.
Elf* ParsedFile::unpack_mini_debug_info() {
  if (elf_.find_section(".gnu_debugdata") == nullptr) return nullptr;
  for (int i = dwfl_module_getsymtab(module_) - 1; i > 0; --i) {
    GElf_Sym symbol;
    GElf_Addr address = 0;
    Elf* source = nullptr;
    if (dwfl_module_getsym_info(module_, i, &symbol, &address, nullptr, &source, nullptr) !=
            nullptr &&
        source != elf_.handle()) {
      return source;
    }
  }
  return nullptr;
}

std::vector<SymbolTable> ParsedFile::symbol_tables() {
  if (Elf* unpacked = mini_debug_info_ ? nullptr : unpack_mini_debug_info()) {
    if (auto mini = ElfFile::share(unpacked)) mini_debug_info_.emplace(std::move(*mini));
  }
  std::vector tables{SymbolTable::all_in(elf_).back()};
  if (mini_debug_info_) tables.push_back(SymbolTable::all_in(*mini_debug_info_).back());
  return tables;
}

const FunctionIndex& ParsedFile::symbols() {
  return symbols_ ? *symbols_ : symbols_.emplace(symbol_tables());
}

Result<DwarfIndex*> ParsedFile::dwarf() {
  if (dwarf_) return &*dwarf_;
  const auto dwarf = elf_.dwarf();
  if (!dwarf) return fail(dwarf.error().kind, "it {}", dwarf.error().message);
  DwarfIndex& index = dwarf_.emplace(elf_, *dwarf);
  if (!index.empty()) return &index;
  dwarf_.reset();
  return fail(ErrorKind::kInvalid, "it describes no code");
}

const GoTable* ParsedFile::go_table() {
  if (!std::exchange(has_sought_go_table_, true)) go_table_ = GoTable::read(elf_);
  return go_table_ ? &*go_table_ : nullptr;
}

}  // namespace alloctrace::symbolizer::names
