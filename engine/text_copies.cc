#include "engine/text_copies.h"

#include <elf.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "abi/injected.h"
#include "base/deleted_path.h"
#include "base/files.h"
#include "os/process.h"
#include "os/process_memory.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxLoadHeaders = 64;
constexpr uint64_t kMaxComparedPages = 64;
constexpr size_t kMaxCandidateFiles = 256;
constexpr size_t kFewestEqualBytes = 32;
constexpr size_t kEqualBytesPerPatchedByte = 16;

// A copy may have breakpoints and hooks in it, and zeros where the file has bytes of no segment.
class TextComparison {
 public:
  void add(std::string_view copy, std::string_view original) {
    size_t equal = 0;
    size_t patched = 0;
    for (size_t i = 0; i < copy.size(); ++i) {
      if (copy[i] == '\0' || static_cast<uint8_t>(copy[i]) == BREAKPOINT_BYTE) continue;
      ++(i < original.size() && copy[i] == original[i] ? equal : patched);
    }
    equal_ += equal;
    differs_ |= patched * kEqualBytesPerPatchedByte > equal;
  }

  bool differs() const { return differs_; }
  bool agrees() const { return !differs_ && equal_ >= kFewestEqualBytes; }

 private:
  size_t equal_ = 0;
  bool differs_ = false;
};

// Where a loaded file's text belongs.
struct TextPlace {
  AddressRange range;
  FileOffset offset;
};

struct LoadHeaders {
  uint64_t entry = 0;
  std::vector<Elf64_Phdr> segments;
};

// These are records of a fixed size that are used only as numbers, so they need no worker.
LoadHeaders read_load_headers(int fd) {
  Elf64_Ehdr header{};
  if (pread(fd, &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return {};
  }
  std::vector<Elf64_Phdr> all(std::min<size_t>(header.e_phnum, kMaxLoadHeaders));
  if (pread(fd, all.data(), all.size() * sizeof(Elf64_Phdr), static_cast<off_t>(header.e_phoff)) <
      0)
    return {};
  std::erase_if(all, [](const Elf64_Phdr& segment) { return segment.p_type != PT_LOAD; });
  return {header.e_entry, std::move(all)};
}

void add_text_places(const LoadHeaders& headers, uint64_t bias, std::vector<TextPlace>& places) {
  for (const Elf64_Phdr& segment : headers.segments) {
    if ((segment.p_flags & PF_X) == 0) continue;
    const uint64_t start = bias + segment.p_vaddr;
    places.push_back({{{round_down_to_page(start)}, {round_up_to_page(start + segment.p_filesz)}},
                      {round_down_to_page(segment.p_offset)}});
  }
}

// A file that is mapped in the process, and the places that this implies for its text.
struct CandidateFile {
  os::MappedCode mapping;
  UniqueFd file;
  std::vector<TextPlace> places;
};

UniqueFd open_or_none(pid_t pid, const os::MappedCode& mapping) {
  auto file = os::open_mapped_file(pid, mapping);
  return file ? std::move(*file) : UniqueFd();
}

// Two segments can share a page of the file, so a mapping may be of either.
CandidateFile candidate_beside(pid_t pid, const os::MappedCode& mapping) {
  CandidateFile candidate{mapping, open_or_none(pid, mapping)};
  const LoadHeaders headers = read_load_headers(candidate.file.get());
  for (const Elf64_Phdr& segment : headers.segments) {
    const uint64_t first = round_down_to_page(segment.p_offset);
    if (mapping.offset.value < first || mapping.offset.value >= segment.p_offset + segment.p_filesz)
      continue;
    const uint64_t address = round_down_to_page(segment.p_vaddr) + (mapping.offset.value - first);
    add_text_places(headers, mapping.start.value - address, candidate.places);
  }
  return candidate;
}

// libhugetlbfs can move every segment of a program, and leave no mapping of the file.
CandidateFile candidate_executable(pid_t pid) {
  const auto program = os::read_program_file(pid);
  if (!program) return {};
  CandidateFile candidate{program->file, open_or_none(pid, program->file)};
  const LoadHeaders headers = read_load_headers(candidate.file.get());
  add_text_places(headers, program->entry.value - headers.entry, candidate.places);
  return candidate;
}

// Compares pages that are spread over `range`, with the first and the last.
bool holds_text(const os::ProcessMemory& memory, AddressRange range, int fd, FileOffset offset) {
  const uint64_t pages = range.bytes() / kPageBytes;
  const uint64_t compared = std::min(pages, kMaxComparedPages);
  TextComparison comparison;
  for (uint64_t i = 0; i < compared && !comparison.differs(); ++i) {
    const uint64_t at = (i == 0 ? 0 : i * (pages - 1) / (compared - 1)) * kPageBytes;
    comparison.add(memory.read(range.start + at, kPageBytes),
                   read_at_most(fd, (offset + at).value, kPageBytes));
  }
  return comparison.agrees();
}

}  // namespace

// memfds, System V segments and MAP_HUGETLB all show as deleted files.
bool may_hold_text_copy(const os::MappedCode& mapping, const model::CodeRef& code) {
  if (code->kind != proto::Module::KIND_FILE) return code->kind == proto::Module::KIND_ANONYMOUS;
  if (mapping.path.ends_with(kDeletedMark)) return true;
  struct statfs system {};
  return mapping.device >> 20 == 0 && fstatfs(module_of(code)->file.open().get(), &system) == 0 &&
         system.f_type == HUGETLBFS_MAGIC;
}

struct TextCopyFinder::Process {
  explicit Process(pid_t its_pid) : pid(its_pid), executable(candidate_executable(its_pid)) {
    static_cast<void>(os::read_maps_entries(pid, [&](const os::MapsEntry& entry) {
      if (entry.inode != 0 && entry.is_private()) files.push_back(os::as_mapped_code(entry));
    }));
  }

  std::vector<const CandidateFile*> candidates_for(const os::MappedCode& mapping) {
    std::vector<const CandidateFile*> found{&executable};
    if (beside.size() >= kMaxCandidateFiles) beside.clear();
    const auto add = [&](const os::MappedCode& file) {
      const auto [known, is_new] = beside.try_emplace(file.start);
      if (is_new) known->second = candidate_beside(pid, file);
      found.push_back(&known->second);
    };
    auto next = std::ranges::partition_point(
        files, [&](const os::MappedCode& file) { return file.end <= mapping.start; });
    if (next != files.begin()) add(*std::prev(next));
    if (next != files.end() && next->start < mapping.end) ++next;
    if (next != files.end() && next->offset.value != 0) add(*next);
    return found;
  }

  const pid_t pid;
  const CandidateFile executable;
  std::vector<os::MappedCode> files;  // by address
  std::map<RuntimeAddress, CandidateFile> beside;
};

TextCopyFinder::TextCopyFinder(uint32_t pid, ModuleCache& modules, uint64_t time_ns)
    : pid_(pid), modules_(modules), time_ns_(time_ns) {}

TextCopyFinder::~TextCopyFinder() = default;

std::vector<model::CodeMapping> TextCopyFinder::find_in(const os::MappedCode& mapping,
                                                        const model::CodeRef& code) {
  if (mapping.path.starts_with(INJECTED_PATH) || !may_hold_text_copy(mapping, code)) return {};
  if (!process_) process_ = std::make_unique<Process>(static_cast<pid_t>(pid_));
  std::vector<model::CodeMapping> copies;
  for (const CandidateFile* candidate : process_->candidates_for(mapping)) {
    if (candidate->mapping.inode == mapping.inode) continue;
    for (const TextPlace& place : candidate->places) {
      const AddressRange range = place.range.intersection({mapping.start, mapping.end});
      const auto overlaps = [&](const model::CodeMapping& copy) {
        return !range.intersection({copy.start, copy.end}).empty();
      };
      if (range.empty() || std::ranges::any_of(copies, overlaps)) continue;
      const FileOffset offset = place.offset + (range.start - place.range.start);
      const auto memory = os::ProcessMemory::open(process_->pid);
      if (!memory || !holds_text(*memory, range, candidate->file.get(), offset)) continue;
      copies.push_back({range.start, range.end, offset,
                        modules_.resolve(pid_, candidate->mapping, time_ns_).code,
                        model::CodeOrigin::kCopy});
    }
  }
  return copies;
}

std::optional<text_copy> apply_code_sample(const code_sample_event& sample,
                                           model::AddressSpaces& spaces,
                                           UnwindTableLoader& tables) {
  const model::AddressSpace& space = spaces.of(sample.header.pid);
  // The walk of an mremap's own stack comes before the event that tells of the move.
  if (space.is_mapped_from_file({sample.address})) return std::nullopt;
  const auto original = space.locate_original({sample.address});
  const ModuleRef code = original ? module_of(*original->code) : nullptr;
  if (!code || !code->file) return text_copy{};
  const auto bytes = tables.read(code, original->offset, sizeof sample.bytes);
  if (!bytes) return std::nullopt;
  TextComparison comparison;
  comparison.add({reinterpret_cast<const char*>(sample.bytes), sizeof sample.bytes}, *bytes);
  if (!comparison.agrees()) return text_copy{};

  const text_copy copy{code->identity,
                       original->offset.value - (sample.address - sample.memory.start)};
  spaces.restore_original(sample.header.pid, {{sample.memory.start}, {sample.memory.end}},
                          {sample.address});
  tables.request(code);
  return copy;
}

}  // namespace alloctrace::engine
