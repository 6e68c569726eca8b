#include "symbolizer/unwind/uncovered_code.h"

#include <algorithm>
#include <map>

#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {
namespace {

constexpr unsigned kMaxPaddingRun = 240;
constexpr size_t kShortMeanInstructionBytes = 3;
constexpr int kMaxReturnPasses = 32;
constexpr size_t kMaxFunctionNameBytes = 4096;

unsigned padding_run(std::string_view code) {
  unsigned run = 0;
  while (run < kMaxPaddingRun) {
    const unsigned bytes = padding_bytes(code.substr(run));
    if (bytes == 0) break;
    run += bytes;
  }
  return run;
}

// Repeats of the first byte. A jump may lead to the second of two no-ops, but not into a long run.
unsigned filler_run(std::string_view code) {
  constexpr size_t kShortestRun = 4;
  code = code.substr(0, kMaxPaddingRun);
  const size_t run = std::min(code.find_first_not_of(code[0]), code.size());
  return run < kShortestRun ? 1 : static_cast<unsigned>(run);
}

// An executable segment may hold read-only data too, which only sections tell apart.
std::vector<ElfRange> ranges_of_code(const ElfFile& file) {
  std::vector<ElfRange> ranges;
  const auto add = [&](ElfAddress start, uint64_t bytes) {
    const ElfRange range{start, start + std::min<uint64_t>(bytes, file.code_at(start).size())};
    if (!range.empty()) ranges.push_back(range);
  };
  for (const Section& section : file.sections()) {
    if ((section.header.sh_flags & SHF_EXECINSTR) != 0)
      add({section.header.sh_addr}, section.header.sh_size);
  }
  if (ranges.empty()) {
    for (const Segment& segment : file.segments()) add(segment.address, segment.file_bytes);
  }
  std::ranges::sort(ranges, {}, [](const ElfRange& range) { return range.start.value; });
  return ranges;
}

// Sorted. The cold part of a function has a symbol too, but begins inside that function's frame.
std::vector<ElfAddress> functions_in(const std::vector<UncoveredCode::Gap>& gaps,
                                     const ElfFile& file) {
  std::vector<ElfAddress> functions;
  for (const SymbolTable& table : SymbolTable::all_in(file)) {
    for (size_t i = 0; i < table.size() && functions.size() < UncoveredCode::kMaxNodes; ++i) {
      const GElf_Sym symbol = table.at(i);
      if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      const ElfAddress address{symbol.st_value};
      const auto gap = std::ranges::partition_point(
          gaps, [&](const auto& each) { return each.start + each.code.size() <= address; });
      if (gap != gaps.end() && gap->start <= address &&
          table.name_of(symbol, kMaxFunctionNameBytes).find(".cold") == std::string_view::npos) {
        functions.push_back(address);
      }
    }
  }
  std::sort(functions.begin(), functions.end());
  return functions;
}

}  // namespace

std::vector<UncoveredCode::Gap> UncoveredCode::find_gaps(const ElfFile& file,
                                                         const FrameEntries& entries) {
  std::vector<UncoveredCode::Gap> gaps;
  auto entry = entries.all().begin();
  ElfAddress reached;
  for (const ElfRange& range : ranges_of_code(file)) {
    const std::string_view all = file.code_at(range.start);
    for (reached = std::max(reached, range.start); reached < range.end;) {
      while (entry != entries.all().end() && entry->end <= reached) ++entry;
      const bool has_entry = entry != entries.all().end() && entry->start < range.end;
      if (const ElfAddress end = has_entry ? entry->start : range.end; reached < end) {
        const std::string_view code = all.substr(reached - range.start, end - reached);
        if (padding_run(code) < code.size()) gaps.push_back({reached, code});
      }
      reached = has_entry ? entry->end : range.end;
    }
  }
  return gaps;
}

UncoveredCode::UncoveredCode(const ElfFile& file, const FrameEntries& entries)
    : gaps(find_gaps(file, entries)) {
  if (gaps.empty() || !can_decode(file.header().e_machine, file.word_bytes())) return;
  const std::vector<ElfAddress> functions = functions_in(gaps, file);
  size_t bytes = 0;
  for (const Gap& gap : gaps) bytes += gap.code.size();
  nodes.reserve(std::min(bytes / kShortMeanInstructionBytes, kMaxNodes));
  for (Gap& gap : gaps) decode(gap, functions);
  link(file, entries);
  find_loops();
  find_dead_ends();
  find_returns();
}

// No node reaches across a symbol, so data among the code misleads only as far as the next one.
void UncoveredCode::decode(Gap& gap, const std::vector<ElfAddress>& functions) {
  gap.first_node = static_cast<uint32_t>(nodes.size());
  auto function = std::lower_bound(functions.begin(), functions.end(), gap.start);
  for (size_t at = 0; at < gap.code.size() && nodes.size() < kMaxNodes;) {
    Node& node = nodes.emplace_back(Node{gap.start + at});
    for (; function != functions.end() && *function == node.address; ++function)
      node.is_function = true;
    const std::string_view code =
        gap.code.substr(at, function != functions.end() ? *function - node.address : SIZE_MAX);
    if (const unsigned bytes = padding_bytes(code) == 1 ? filler_run(code) : padding_bytes(code)) {
      node.is_padding = true;
      node.instruction.bytes = static_cast<uint8_t>(bytes);
    } else if (const auto instruction = decode_frame_instruction(code, node.address)) {
      node.instruction = *instruction;
    } else {
      node.is_invalid = true;
      node.instruction.bytes = 1;
    }
    at += node.instruction.bytes;
  }
  gap.end_node = static_cast<uint32_t>(nodes.size());
  if (gap.end_node != gap.first_node) nodes.back().ends_gap = true;
}

uint32_t UncoveredCode::node_at(ElfAddress address) const {
  const auto found =
      std::ranges::partition_point(nodes, [&](const Node& node) { return node.address < address; });
  return found != nodes.end() && found->address == address
             ? static_cast<uint32_t>(found - nodes.begin())
             : kElsewhere;
}

uint32_t UncoveredCode::next_instruction(uint32_t index) const {
  for (unsigned i = 0; i < kMaxPaddingRun && !nodes[index].ends_gap; ++i) {
    ++index;
    if (!nodes[index].is_padding || nodes[index].is_function) return index;
  }
  return kElsewhere;
}

void UncoveredCode::link(const ElfFile& file, const FrameEntries& entries) {
  for (Node& node : nodes) {
    const auto [address, effect, flow, bytes] = node.instruction;
    if (address.value == 0 || flow == Flow::kIndirectJump) continue;
    const uint32_t target = node_at(address);
    if (flow == Flow::kNext) {
      if (target != kElsewhere) nodes[target].is_address_taken = true;
      continue;
    }
    node.target = target;
    if (target != kElsewhere) {
      (flow == Flow::kCall ? nodes[target].is_function : nodes[target].is_jumped_to) = true;
      if (flow == Flow::kCall && is_plt_entry(file.code_at(address)))
        node.target = kCoveredFunction;
    } else if (const FrameEntry* entry = entries.find(address)) {
      if (entry->start == address || is_plt_entry(file.code_at(address)))
        node.target = kCoveredFunction;
    }
  }
}

void UncoveredCode::find_loops() {
  uint32_t function = 0;
  for (uint32_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    if (node.is_function) function = index;
    if (node.instruction.flow != Flow::kCall && node.target >= function && node.target <= index)
      nodes[node.target].is_loop_head = true;
    if (node.ends_gap) function = index + 1;
  }
}

// A function in another file cannot be read. But no call that returns is the last instruction of
// its own function, so a callee is taken for one that does not if a fair share of its calls are
// last.
void UncoveredCode::find_dead_ends() {
  constexpr uint32_t kFairShare = 8;
  struct Calls {
    uint32_t all = 0, last = 0;
  };
  const auto is_direct_call = [](const Node& node) {
    return node.instruction.flow == Flow::kCall && node.target != kNoTarget;
  };
  std::map<ElfAddress, Calls> by_callee;
  for (uint32_t index = 0; index < nodes.size(); ++index) {
    if (!is_direct_call(nodes[index])) continue;
    Calls& calls = by_callee[nodes[index].instruction.target];
    ++calls.all;
    const uint32_t next = next_instruction(index);
    if (next == kElsewhere || nodes[next].is_function) ++calls.last;
  }
  for (Node& node : nodes) {
    if (!is_direct_call(node)) continue;
    const Calls& calls = by_callee[node.instruction.target];
    node.is_dead_end = calls.last * kFairShare >= calls.all;
  }
}

bool UncoveredCode::leads_to_return(uint32_t index) const {
  const Node& node = nodes[index];
  const bool by_next = node.ends_gap || nodes[index + 1].may_return;
  switch (node.instruction.flow) {
    case Flow::kNext: return by_next || node.is_invalid;
    case Flow::kBranch: return by_next || callee_may_return(node);
    case Flow::kJump: return callee_may_return(node);
    case Flow::kCall: return by_next && callee_may_return(node);
    case Flow::kTrap: return false;
    default: return true;
  }
}

// What follows a call that never returns is unrelated code, with another frame.
void UncoveredCode::find_returns() {
  for (int pass = 0; pass < kMaxReturnPasses; ++pass) {
    bool changed = false;
    for (auto index = static_cast<uint32_t>(nodes.size()); index-- > 0;) {
      if (nodes[index].may_return || !leads_to_return(index)) continue;
      changed = nodes[index].may_return = true;
    }
    if (!changed) return;
  }
  for (Node& node : nodes) node.may_return = true;
}

}  // namespace alloctrace::symbolizer
