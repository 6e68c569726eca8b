#include "symbolizer/elf/probe_sites.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/instruction.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxInstructions = 50'000;  // followed from one entry
constexpr int kMaxPrefixInstructions = 16;

}  // namespace

// Follows direct branches from an entry, but not calls.
class ProbeSites::Descent {
 public:
  Descent(ProbeSites& sites, Extent symbol) : sites_(sites), symbol_(symbol) {
    pending_.push_back(symbol.start);
    while (!pending_.empty()) {
      const ElfAddress start = pending_.back();
      pending_.pop_back();
      follow(start);
    }
    if (std::erase_if(returns_, [&](ElfAddress at) { return is_inside_instruction(at); }) > 0) {
      has_unfollowed_exit_ = true;
    }
    std::erase_if(foreign_jumps_, [&](ElfAddress at) { return is_inside_instruction(at); });
  }

  const std::vector<ElfAddress>& returns() const { return returns_; }
  const std::vector<ElfAddress>& foreign_jumps() const { return foreign_jumps_; }
  bool has_unfollowed_exit() const { return has_unfollowed_exit_; }
  bool has_followed_slot() const { return has_followed_slot_; }
  bool branches_into(Extent range) const {
    return std::ranges::any_of(targets_, [&](ElfAddress to) { return range.contains(to); });
  }

 private:
  void add_target(ElfAddress target) {
    targets_.push_back(target);
    pending_.push_back(target);
  }

  void add_landing_pads(ElfAddress address) {
    const FrameEntry* frame = sites_.frames_.find(address);
    if (frame == nullptr || !entered_.insert(frame).second) return;
    for (const ElfAddress pad : sites_.frames_.landing_pads(*frame)) add_target(pad);
  }

  void follow(ElfAddress address) {
    if (lengths_.contains(address.value)) return;
    add_landing_pads(address);
    const std::optional<Extent> extent =
        symbol_.contains(address) ? symbol_ : sites_.extent_around(address);
    std::string_view code = sites_.file_.code_at(address);
    if (extent) code = clamped(code, 0, extent->end - address);

    bool is_after_call = false;
    while (!lengths_.contains(address.value)) {
      // Only a call that never returns can be the last instruction of a function.
      if (code.empty() && is_after_call) return;
      const auto instruction = decode(code, address);
      if (!instruction || lengths_.size() >= kMaxInstructions) return give_up();
      lengths_.emplace(address.value, instruction->bytes);

      switch (instruction->flow) {
        case Flow::kNext: break;
        case Flow::kBranch: add_target(instruction->target); break;
        case Flow::kJump:
          if (is_foreign_stub(instruction->target)) foreign_jumps_.push_back(address);
          return add_target(instruction->target);
        case Flow::kIndirectJump: return follow_slot(instruction->slot);
        case Flow::kReturn: return returns_.push_back(address);
        case Flow::kTrap: return;
        case Flow::kCall:
          // Without bounds, what follows a call may be another function or data. A call into
          // the function's own body is a retpoline: an indirect jump in disguise.
          if (!extent) return give_up();
          if (extent->contains(instruction->target) && instruction->target != extent->start) {
            return give_up();
          }
      }
      if (!instruction->is_padding) is_after_call = instruction->flow == Flow::kCall;
      address = address + instruction->bytes;
      code.remove_prefix(instruction->bytes);
    }
  }

  // An entry of the PLT, with or without an endbr64 first, that leads out of the file's own code.
  bool is_foreign_stub(ElfAddress address) {
    auto instruction = decode(sites_.file_.code_at(address), address);
    if (instruction && instruction->flow == Flow::kNext) {
      address = address + instruction->bytes;
      instruction = decode(sites_.file_.code_at(address), address);
    }
    return instruction && instruction->flow == Flow::kIndirectJump &&
           instruction->slot.value != 0 && !sites_.own_function_in(instruction->slot);
  }

  void follow_slot(ElfAddress slot) {
    const auto function = slot.value != 0 ? sites_.own_function_in(slot) : std::nullopt;
    if (!function) return give_up();
    has_followed_slot_ = true;
    add_target(*function);
  }

  void give_up() { has_unfollowed_exit_ = true; }

  bool is_inside_instruction(ElfAddress address) const {
    for (unsigned back = 1; back < kMaxInstructionBytes; ++back) {
      const auto found = lengths_.find(address.value - back);
      if (found != lengths_.end() && found->second > back) return true;
    }
    return false;
  }

  ProbeSites& sites_;
  Extent symbol_;
  std::vector<ElfAddress> pending_;
  std::vector<ElfAddress> targets_;
  std::vector<ElfAddress> returns_;
  std::vector<ElfAddress> foreign_jumps_;
  absl::flat_hash_map<uint64_t, uint8_t> lengths_;  // of the instructions seen, by address
  absl::flat_hash_set<const FrameEntry*> entered_;
  bool has_unfollowed_exit_ = false;
  bool has_followed_slot_ = false;
};

std::optional<ProbeSites::Extent> ProbeSites::extent_around(ElfAddress address) {
  if (const FrameEntry* frame = frames_.find(address)) return Extent{frame->start, frame->end};
  if (!symbol_extents_) {
    auto& extents = symbol_extents_.emplace();
    for (const SymbolTable& table : symbols_) {
      for (size_t i = 0; i < table.size(); ++i) {
        const GElf_Sym symbol = table.at(i);
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
            symbol.st_size > 0) {
          extents.push_back({{symbol.st_value}, {symbol.st_value + symbol.st_size}});
        }
      }
    }
    std::ranges::sort(extents, {}, [](const Extent& extent) { return extent.start.value; });
  }
  const auto after = std::ranges::partition_point(
      *symbol_extents_, [&](const Extent& extent) { return extent.start <= address; });
  if (after == symbol_extents_->begin() || !after[-1].contains(address)) return std::nullopt;
  return after[-1];
}

std::optional<ElfAddress> ProbeSites::own_function_in(ElfAddress slot) {
  if (!own_functions_) {
    own_functions_.emplace();
    const SymbolTable& dynamic_symbols = symbols_.front();
    for (const auto& [start, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      ByteReader reader(clamped(file_.bytes_at({file_.dynamic_value(start).value_or(0)}), 0,
                                file_.dynamic_value(size).value_or(0)));
      while (!reader.at_end()) {
        const auto relocation = reader.read<Elf64_Rela>();
        if (!is_linkage_relocation(ELF64_R_TYPE(relocation.r_info))) continue;
        const GElf_Sym symbol = dynamic_symbols.at(ELF64_R_SYM(relocation.r_info));
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF) {
          own_functions_->emplace(relocation.r_offset, ElfAddress{symbol.st_value});
        }
      }
    }
  }
  const auto found = own_functions_->find(slot.value);
  return found == own_functions_->end() ? std::nullopt : std::optional(found->second);
}

ElfAddress ProbeSites::first_emulated(Extent function) const {
  std::string_view code = clamped(file_.code_at(function.start), 0, function.end - function.start);
  std::optional<ElfAddress> second_best;
  ElfAddress address = function.start;
  for (int i = 0; i < kMaxPrefixInstructions; ++i) {
    const auto instruction = decode(code, address);
    if (!instruction) break;
    if (instruction->emulation == Emulation::kAlways) return address;
    if (instruction->emulation == Emulation::kOnRecentKernels && !second_best) {
      second_best = address;
    }
    if (instruction->flow != Flow::kNext || !keeps_entry_state(code)) break;
    address = address + instruction->bytes;
    code.remove_prefix(instruction->bytes);
  }
  return second_best.value_or(function.start);
}

// Covers the cases of a switch, which a descent does not reach.
bool ProbeSites::sweep_finds_branch_into(Extent function, Extent prefix) const {
  std::string_view code = clamped(file_.code_at(function.start), 0, function.end - function.start);
  ElfAddress address = function.start;
  for (size_t count = 0; !code.empty(); ++count) {
    const auto instruction = decode(code, address);
    if (!instruction || count >= kMaxInstructions || prefix.contains(instruction->target)) {
      return true;
    }
    address = address + instruction->bytes;
    code.remove_prefix(instruction->bytes);
  }
  return false;
}

Function ProbeSites::analyse(ElfAddress entry, uint64_t symbol_bytes) {
  const std::string_view code = file_.code_at(entry);
  Extent own{entry, entry + std::min<uint64_t>(symbol_bytes, code.size())};
  if (symbol_bytes == 0) own.end = extent_around(entry).value_or(own).end;
  const Descent descent(*this, own);

  Function function{
      .entry = file_.offset_of(code),
      .has_unfollowed_exit = descent.has_unfollowed_exit() || descent.has_followed_slot(),
      .is_complete_unless_interposed =
          descent.has_followed_slot() && !descent.has_unfollowed_exit()};
  for (const ElfAddress address : descent.returns()) {
    function.returns.push_back(file_.offset_of(file_.code_at(address)));
  }
  for (const ElfAddress address : descent.foreign_jumps()) {
    function.foreign_jumps.push_back(file_.offset_of(file_.code_at(address)));
  }
  std::sort(function.returns.begin(), function.returns.end());

  const ElfAddress probe = first_emulated(own);
  const Extent prefix{entry + 1, probe + 1};
  const bool is_reached_once =
      probe != entry && !descent.branches_into(prefix) &&
      !(descent.has_unfollowed_exit() && sweep_finds_branch_into(own, prefix));
  function.probe = function.entry + (is_reached_once ? probe - entry : 0);
  return function;
}

}  // namespace alloctrace::symbolizer
