#include "symbolizer/elf/probe_sites.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <set>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/instruction.h"
#include "symbolizer/elf/prologue.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxInstructions = 50'000;  // followed from one entry
constexpr int kMaxPrefixInstructions = 16;
constexpr int kMaxLeadingJumps = 8;
constexpr size_t kMaxImportBytes = 64;

}  // namespace

// Follows direct branches from an entry, but not calls.
//
// Without a function's bounds, as in a stripped musl, what follows a call that never returns is
// another function or data. So past a call there, a `ret` counts only if the stack pointer is back
// where the entry found it. Code that the descent has run into by mistake never gets it back.
class ProbeSites::Descent {
 public:
  Descent(ProbeSites& sites, ElfRange symbol) : sites_(sites), symbol_(symbol) {
    for (pending_.push_back({symbol.start, 0}); !pending_.empty();) {
      const Path path = pending_.back();
      pending_.pop_back();
      follow(path);
    }
    const auto is_misread = [this](ElfAddress at) { return is_inside_instruction(at); };
    if (std::erase_if(returns_, is_misread) + std::erase_if(tail_calls_, is_misread) > 0) give_up();
  }

  const std::set<ElfAddress>& returns() const { return returns_; }
  const std::set<ElfAddress>& tail_calls() const { return tail_calls_; }
  const std::vector<ElfAddress>& targets() const { return targets_; }
  const std::vector<Instruction>& calls() const { return calls_; }
  const std::vector<Instruction>& jumps_out() const { return jumps_out_; }
  bool has_unfollowed_exit() const { return has_unfollowed_exit_; }
  bool branches_into(ElfRange range) const {
    return std::ranges::any_of(targets_, [&](ElfAddress to) { return range.contains(to); });
  }

 private:
  struct Path {
    ElfAddress address;
    std::optional<int64_t> depth;  // bytes pushed since the entry, if that is known
    bool presumed = false;         // it has passed a call in code without bounds
  };

  void branch(Path from, ElfAddress target) {
    from.address = target;
    targets_.push_back(target);
    pending_.push_back(from);
  }

  void add_landing_pads(ElfAddress address) {
    const FrameEntry* frame = sites_.frames_.find(address);
    if (frame == nullptr || !entered_.insert(frame).second) return;
    for (const ElfAddress pad : sites_.frames_.landing_pads(*frame)) branch({}, pad);
  }

  bool is_first_visit(const Path& path) {
    return visited_.emplace(path.address.value, path.presumed ? path.depth : std::nullopt).second;
  }

  // Whether an exit on this path is one of the function's.
  bool can_leave(const Path& path) {
    if (path.presumed && !path.depth) give_up();
    return !path.presumed || path.depth == 0;
  }

  void follow(Path path) {
    add_landing_pads(path.address);
    const std::optional<ElfRange> extent =
        symbol_.contains(path.address) ? symbol_ : sites_.extent_around(path.address);
    std::string_view code = sites_.file_.code_at(path.address);
    if (extent) code = clamped(code, 0, extent->end - path.address);

    // Only a call that never returns can be the last instruction of a function.
    for (bool is_after_call = false; !(code.empty() && is_after_call) && is_first_visit(path);) {
      const auto instruction = decode(code, path.address);
      if (!instruction || visited_.size() > kMaxInstructions) return give_up();
      lengths_.emplace(path.address.value, instruction->bytes);

      switch (instruction->flow) {
        case Flow::kNext: break;
        case Flow::kBranch: branch(path, instruction->target); break;
        case Flow::kJump:
        case Flow::kIndirectJump: return follow_jump(path, *instruction);
        case Flow::kReturn:
          if (can_leave(path)) returns_.insert(path.address);
          return;
        case Flow::kTrap: return;
        case Flow::kCall:
          calls_.push_back(*instruction);
          if (!extent && path.depth.value_or(0) == 0) return give_up();
          path.presumed = path.presumed || !extent;
          // A call into the function's own body is a retpoline: an indirect jump in disguise.
          if (extent && extent->contains(instruction->target) &&
              instruction->target != extent->start) {
            return give_up();
          }
      }
      if (instruction->flow == Flow::kNext && path.depth) {
        const auto growth = stack_growth(code);
        path.depth = growth ? std::optional(*path.depth + *growth) : std::nullopt;
      }
      if (!instruction->is_padding) is_after_call = instruction->flow == Flow::kCall;
      path.address = path.address + instruction->bytes;
      code.remove_prefix(instruction->bytes);
    }
  }

  void follow_jump(const Path& path, const Instruction& jump) {
    const ElfAddress slot = sites_.slot_of(jump);
    const Callee callee = sites_.callee_at(slot.value != 0 ? slot : jump.target);
    if (callee.returns_first_argument) {
      if (can_leave(path)) tail_calls_.insert(path.address);
    } else if (jump.flow == Flow::kJump) {
      branch(path, jump.target);
    } else if (callee.own_code) {
      branch(path, *callee.own_code);
    } else if (slot.value == 0 && path.depth == 0 && !sites_.initial_hooks_.empty()) {
      for (const ElfAddress hook : sites_.initial_hooks_) branch(path, hook);
    } else {
      jumps_out_.push_back(jump);
      give_up();
    }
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
  ElfRange symbol_;
  std::vector<Path> pending_;
  std::vector<ElfAddress> targets_;
  std::vector<Instruction> calls_;
  std::vector<Instruction> jumps_out_;
  std::set<ElfAddress> returns_;
  std::set<ElfAddress> tail_calls_;
  absl::flat_hash_set<std::pair<uint64_t, std::optional<int64_t>>> visited_;
  absl::flat_hash_map<uint64_t, uint8_t> lengths_;  // of the instructions seen, by address
  absl::flat_hash_set<const FrameEntry*> entered_;
  bool has_unfollowed_exit_ = false;
};

std::optional<ElfRange> ProbeSites::extent_around(ElfAddress address) {
  if (const FrameEntry* frame = frames_.find(address)) return ElfRange{frame->start, frame->end};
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
    std::ranges::sort(extents, {}, [](const ElfRange& extent) { return extent.start.value; });
  }
  const auto after = std::ranges::partition_point(
      *symbol_extents_, [&](const ElfRange& extent) { return extent.start <= address; });
  if (after == symbol_extents_->begin() || !after[-1].contains(address)) return std::nullopt;
  return after[-1];
}

// memset and memcpy are chosen at run time, or are hot enough that their own `ret`s must not be
// probed. A jump to one is as good as a return, since it gives back its first argument.
void ProbeSites::find_callees() {
  const auto returns_first_argument = [](const SymbolTable& table, const GElf_Sym& symbol) {
    const std::string_view name = table.name_of(symbol, sizeof "memmove");
    return name == "memset" || name == "memcpy" || name == "memmove";
  };
  auto& callees = callees_.emplace();
  std::set<uint64_t> hooks;
  for (const SymbolTable& table : symbols_) {
    for (size_t i = 0; i < table.size(); ++i) {
      const GElf_Sym symbol = table.at(i);
      if (symbol.st_shndx != SHN_UNDEF && returns_first_argument(table, symbol))
        callees[symbol.st_value].returns_first_argument = true;
      const std::string_view name = table.name_of(symbol, sizeof "__memalign_hook");
      if (name == "__malloc_hook" || name == "__realloc_hook" || name == "__memalign_hook")
        hooks.insert(symbol.st_value);
    }
  }
  // A static program has no dynamic section to list its relocations.
  std::vector<std::string_view> tables;
  if (const Section* section = file_.find_section(".rela.plt"))
    tables.push_back(file_.bytes_of(*section));
  for (const auto& [start, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    tables.push_back(clamped(file_.bytes_at({file_.dynamic_value(start).value_or(0)}), 0,
                             file_.dynamic_value(size).value_or(0)));
  }
  for (const std::string_view table : tables) {
    for (ByteReader reader(table); !reader.at_end();) {
      const auto relocation = reader.read<Elf64_Rela>();
      if (hooks.contains(relocation.r_offset)) {
        initial_hooks_.push_back({static_cast<uint64_t>(relocation.r_addend)});
      } else if (is_resolver_relocation(ELF64_R_TYPE(relocation.r_info))) {
        if (const auto resolver = callees.find(relocation.r_addend); resolver != callees.end())
          callees[relocation.r_offset] = resolver->second;
      } else if (is_linkage_relocation(ELF64_R_TYPE(relocation.r_info))) {
        const GElf_Sym symbol = symbols_.front().at(ELF64_R_SYM(relocation.r_info));
        Callee& callee = callees[relocation.r_offset];
        callee.returns_first_argument = returns_first_argument(symbols_.front(), symbol);
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
          callee.own_code = ElfAddress{symbol.st_value};
        if (symbol.st_shndx == SHN_UNDEF)
          callee.import = symbols_.front().name_of(symbol, kMaxImportBytes);
      }
    }
  }
}

ProbeSites::Callee ProbeSites::callee_at(ElfAddress slot_or_entry) {
  if (!callees_) find_callees();
  const auto found = callees_->find(slot_or_entry.value);
  return found == callees_->end() ? Callee() : found->second;
}

// The first instruction there, past an endbr64.
std::optional<Instruction> ProbeSites::first_at(ElfAddress address) const {
  const auto first = decode(file_.code_at(address), address);
  if (!first || !first->is_landing_mark) return first;
  return decode(file_.code_at(address + first->bytes), address + first->bytes);
}

// The slot that a jump or a call goes through, itself or by a PLT entry; otherwise 0.
ElfAddress ProbeSites::slot_of(const Instruction& transfer) const {
  if (transfer.target.value == 0) return transfer.slot;
  const auto stub = first_at(transfer.target);
  return stub && stub->flow == Flow::kIndirectJump ? stub->slot : ElfAddress{};
}

// Nothing if it leads to another file, or to where cannot be told.
std::optional<ElfAddress> ProbeSites::destination_of(const Instruction& transfer) {
  if (const ElfAddress slot = slot_of(transfer); slot.value != 0) return callee_at(slot).own_code;
  return transfer.target.value != 0 ? std::optional(transfer.target) : std::nullopt;
}

// Nothing if the jumps lead out of the file.
std::optional<ElfAddress> ProbeSites::follow_leading_jumps(ElfAddress entry) {
  std::optional<ElfAddress> start = entry;
  for (int jumps = 0; start && jumps < kMaxLeadingJumps; ++jumps) {
    const auto first = first_at(*start);
    if (!first || (first->flow != Flow::kJump &&
                   (first->flow != Flow::kIndirectJump || first->slot.value == 0))) {
      break;
    }
    start = destination_of(*first);
  }
  return start;
}

ProbeSites::Transfers ProbeSites::transfers_of(ElfAddress entry) {
  const Descent descent(*this, bounds_of(entry, 0));
  Transfers found{.jumps = descent.targets()};
  for (const auto* list : {&descent.calls(), &descent.jumps_out()}) {
    for (const Instruction& transfer : *list) {
      const std::string_view import = callee_at(slot_of(transfer)).import;
      if (const auto own = destination_of(transfer)) {
        found.calls.push_back(*own);
      } else if (!import.empty()) {
        found.imports.push_back(import);
      }
    }
  }
  return found;
}

void ProbeSites::analyse_for_hook(ElfAddress entry, uint64_t symbol_bytes,
                                  const std::set<ElfAddress>& listed, Function& function) {
  const std::optional<ElfAddress> start = follow_leading_jumps(entry);
  function.only_forwards = !start;
  const std::string_view code = start ? file_.code_at(*start) : std::string_view();
  if (!start || code.empty()) return;
  const ElfRange own = bounds_of(*start, start == entry ? symbol_bytes : 0);
  const Descent descent(*this, own);
  const auto is_other_listed = [&](std::optional<ElfAddress> target) {
    return target && target != start && listed.contains(*target);
  };
  function.calls_listed = std::ranges::any_of(descent.targets(), is_other_listed) ||
                          std::ranges::any_of(descent.calls(), [&](const Instruction& call) {
                            return is_other_listed(destination_of(call));
                          });
  function.prologue = find_prologue(code, *start, [&](ElfRange range) {
    const auto next = listed.lower_bound(range.start);
    return descent.branches_into(range) || (next != listed.end() && range.contains(*next)) ||
           (descent.has_unfollowed_exit() && sweep_finds_branch_into(own, range));
  });
  if (function.prologue) function.prologue->start = file_.offset_of(code);
}

ElfRange ProbeSites::bounds_of(ElfAddress entry, uint64_t symbol_bytes) {
  ElfRange own{entry, entry + std::min<uint64_t>(symbol_bytes, file_.code_at(entry).size())};
  if (symbol_bytes == 0) own.end = extent_around(entry).value_or(own).end;
  return own;
}

ElfAddress ProbeSites::first_emulated(ElfRange function) const {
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
bool ProbeSites::sweep_finds_branch_into(ElfRange function, ElfRange prefix) const {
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
  const ElfRange own = bounds_of(entry, symbol_bytes);
  const Descent descent(*this, own);

  Function function{.entry = file_.offset_of(code),
                    .has_unfollowed_exit = descent.has_unfollowed_exit()};
  for (const ElfAddress address : descent.returns()) {
    function.returns.push_back(file_.offset_of(file_.code_at(address)));
  }
  for (const ElfAddress address : descent.tail_calls()) {
    function.tail_calls.push_back(file_.offset_of(file_.code_at(address)));
  }

  const ElfAddress probe = first_emulated(own);
  const ElfRange prefix{entry + 1, probe + 1};
  const bool is_reached_once =
      probe != entry && !descent.branches_into(prefix) &&
      !(descent.has_unfollowed_exit() && sweep_finds_branch_into(own, prefix));
  function.probe = function.entry + (is_reached_once ? probe - entry : 0);
  const auto probed = decode(code.substr(function.probe - function.entry), {});
  function.probe_is_on_call = probed && probed->flow == Flow::kCall;
  return function;
}

}  // namespace alloctrace::symbolizer
