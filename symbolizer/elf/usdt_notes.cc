#include "symbolizer/elf/usdt_notes.h"

#include <algorithm>
#include <map>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/instruction.h"
#include "symbolizer/elf/usdt_operand.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uint32_t kStapsdtNoteType = 3;
constexpr std::string_view kStapsdtOwner("stapsdt", sizeof "stapsdt");

class UsdtReader {
 public:
  UsdtReader(const ElfFile& file, const std::vector<SymbolTable>& symbols)
      : file_(file), symbols_(symbols) {
    scope_.symbol = [this](std::string_view name) { return symbol(name); };
    const GElf_Phdr* tls = file.find_program_header(PT_TLS);
    if (tls != nullptr && (file.header().e_type == ET_EXEC ||
                           (file.dynamic_value(DT_FLAGS_1).value_or(0) & DF_1_PIE) != 0)) {
      const uint64_t alignment = std::max<uint64_t>(tls->p_align, 1);
      scope_.tls_bytes = (tls->p_memsz + alignment - 1) / alignment * alignment;
    }
  }

  std::optional<UsdtProbe> read(std::string_view note, const std::vector<std::string>& providers) {
    ByteReader reader(note);
    const auto site = reader.read<uint64_t>();
    const auto linked_base = reader.read<uint64_t>();
    const auto semaphore = reader.read<uint64_t>();
    const std::string_view provider = reader.c_string();
    if (std::ranges::count(providers, provider) == 0) return std::nullopt;
    // The linker leaves the note of a function that it discarded, with a small number or -1.
    if (site < file_.header().e_ehsize || site == UINT64_MAX) return std::nullopt;

    // prelink moves sections without mending the notes.
    const auto* base = file_.find_section(".stapsdt.base");
    const uint64_t moved = base != nullptr ? base->header.sh_addr - linked_base : 0;
    UsdtProbe probe{std::string(provider), std::string(reader.c_string())};
    scope_.site = {site + moved};
    if (place(semaphore != 0 ? std::optional(ElfAddress{semaphore + moved}) : std::nullopt,
              probe)) {
      read_arguments(reader.c_string(), probe);
    }
    return probe;
  }

 private:
  // The kernel raises a semaphore in the first writable mapping of its page.
  bool is_mapped_twice(FileOffset offset) const {
    const uint64_t page = offset.value / kPageBytes;
    return std::ranges::count_if(file_.segments(), [page](const Segment& segment) {
             return (segment.flags & PF_W) != 0 && segment.offset.value / kPageBytes <= page &&
                    page * kPageBytes < segment.offset.value + segment.file_bytes;
           }) > 1;
  }

  // A breakpoint anywhere but on the probe's nop could corrupt the process.
  bool place(std::optional<ElfAddress> semaphore, UsdtProbe& probe) const {
    const std::string_view code = file_.code_at(scope_.site);
    const auto instruction = decode(code, scope_.site);
    const std::string_view counter = semaphore ? file_.bytes_at(*semaphore) : std::string_view();
    if (!instruction || !instruction->is_padding) {
      probe.problem = "its note does not point at a nop";
    } else if (semaphore && (counter.size() < 2 || file_.offset_of(counter).value % 2 != 0)) {
      probe.problem = "its semaphore is not in the file's data";
    } else if (semaphore && is_mapped_twice(file_.offset_of(counter))) {
      probe.problem =
          "its semaphore shares a page of the file with other data (link with -z "
          "separate-loadable-segments)";
    } else {
      probe.offset = file_.offset_of(code);
      if (semaphore) probe.semaphore = file_.offset_of(counter);
    }
    return probe.problem.empty();
  }

  void read_arguments(std::string_view list, UsdtProbe& probe) const {
    while (!list.empty() && probe.arguments.size() < kMaxUsdtArguments) {
      const std::string_view text = list.substr(0, list.find(' '));
      list = clamped(list, text.size() + 1);
      if (text.empty()) continue;
      const auto argument = parse_usdt_argument(text, scope_);
      if (!argument) {
        probe.problem = fmt::format("its argument {} cannot be found", text.substr(0, 200));
        return;
      }
      probe.arguments.push_back(*argument);
    }
  }

  std::optional<uint64_t> symbol(std::string_view name) {
    const auto [known, is_new] = values_.try_emplace(name);
    if (!is_new || name.empty()) return known->second;
    for (const SymbolTable& table : symbols_) {
      for (size_t i = 0; i < table.size(); ++i) {
        const GElf_Sym entry = table.at(i);
        if (entry.st_shndx == SHN_UNDEF || table.name_of(entry, name.size() + 1) != name) continue;
        if (known->second.value_or(entry.st_value) != entry.st_value) {
          return known->second = std::nullopt;  // static variables of several sources
        }
        known->second = entry.st_value;
      }
    }
    return known->second;
  }

  const ElfFile& file_;
  const std::vector<SymbolTable>& symbols_;
  OperandScope scope_;
  std::map<std::string_view, std::optional<uint64_t>> values_;
};

}  // namespace

std::vector<UsdtProbe> read_usdt_probes(const ElfFile& file,
                                        const std::vector<SymbolTable>& symbols,
                                        const std::vector<std::string>& providers) {
  std::vector<UsdtProbe> probes;
  const auto* section = file.find_section(".note.stapsdt");
  if (section == nullptr || !can_decode(file.header().e_machine, file.word_bytes())) return probes;
  UsdtReader reader(file, symbols);
  for (ByteReader notes(file.bytes_of(*section)); const auto note = read_note(notes);) {
    if (note->type != kStapsdtNoteType || note->owner != kStapsdtOwner) continue;
    auto probe = reader.read(note->data, providers);
    if (!probe) continue;
    if (probes.size() == kMaxUsdtProbes) {
      probes.back() = {probe->provider, probe->name};
      probes.back().problem = fmt::format("the file has more than {} such probes", kMaxUsdtProbes);
      break;
    }
    probes.push_back(std::move(*probe));
  }
  return probes;
}

}  // namespace alloctrace::symbolizer
