#include "symbolizer/unwind/inferred_rules.h"

#include <algorithm>
#include <bit>

#include "abi/arch.h"
#include "symbolizer/unwind/frame_layout.h"
#include "symbolizer/unwind/go_rules.h"
#include "symbolizer/unwind/uncovered_code.h"
#include "symbolizer/unwind/v8_rules.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kVisitsPerNode = 16;  // on average; compiled code takes fewer than 2
constexpr uint64_t kPaddedBoundary = 16;
constexpr unwind_rule kUnprovenFramePointer{.kind = UNWIND_NONE, .inferred = 1};

// The layout of the frame before each instruction.
class FrameAnalysis {
 public:
  FrameAnalysis(const ElfFile& file, const UncoveredCode& code)
      : file_(file),
        code_(code),
        facts_(code.nodes.size()),
        visits_left_(kVisitsPerNode * code.nodes.size()) {
    if (const uint32_t entry = code.node_at({file.header().e_entry}); entry < facts_.size())
      follow(entry, {.is_outermost = true}, Start::kProgram);
    for (uint32_t index = 0; index < facts_.size(); ++index) {
      if (code.nodes[index].is_function && !layout_at(index)) follow(index, {}, Start::kFunction);
    }
    // The target of a jump is better reached from that jump, so those come last.
    try_unreached_code(false);
    try_unreached_code(true);
  }

  const FrameLayout* layout_at(uint32_t index) const {
    return facts_[index].trial != 0 ? &facts_[index].layout : nullptr;
  }

 private:
  using Node = UncoveredCode::Node;

  enum class Start { kProgram, kFunction, kPerhapsFunction, kPerhapsCase };

  struct Fact {
    FrameLayout layout;
    uint32_t trial = 0;  // the one that reached it first
  };

  struct Trial {
    Start start = Start::kFunction;
    bool is_refuted = false;
    bool is_confirmed = false;
    bool has_passed_call = false;
    bool has_aligned_call = false;
    bool has_unaligned_call = false;

    bool is_guess() const {
      return start == Start::kPerhapsFunction || start == Start::kPerhapsCase;
    }
  };

  bool is_framed_indirect_jump(uint32_t index) const {
    const FrameLayout* layout = layout_at(index);
    return code_.nodes[index].instruction.flow == Flow::kIndirectJump && layout != nullptr &&
           layout->knows_cfa() && layout->sp != FrameLayout::kWord;
  }

  // The first in the function that starts at `index`, or kElsewhere.
  uint32_t first_indirect_jump(uint32_t index) const {
    for (; !is_framed_indirect_jump(index); ++index) {
      if (code_.nodes[index].ends_gap || code_.nodes[index + 1].is_function)
        return UncoveredCode::kElsewhere;
    }
    return index;
  }

  void try_unreached_code(bool with_jump_targets) {
    uint32_t jump = UncoveredCode::kElsewhere;
    bool starts_block = true;
    for (uint32_t index = 0; index < facts_.size() && visits_left_ != 0; ++index) {
      const Node& node = code_.nodes[index];
      if (node.is_function) jump = first_indirect_jump(index);
      if (!node.is_padding && starts_block && !layout_at(index) && !node.is_function &&
          (with_jump_targets || !node.is_jumped_to)) {
        const bool is_evident = starts_with_frame_pointer_setup(file_.code_at(node.address));
        if (!follow(index, {}, is_evident ? Start::kFunction : Start::kPerhapsFunction) &&
            !is_evident && jump != UncoveredCode::kElsewhere) {
          follow(index, FrameLayout(facts_[jump].layout), Start::kPerhapsCase);
        }
      }
      if (is_framed_indirect_jump(index)) jump = index;
      const Flow flow = node.instruction.flow;
      starts_block = node.is_padding || node.is_invalid || node.ends_gap ||
                     (flow != Flow::kNext && flow != Flow::kBranch);
    }
  }

  // False if the trial was undone.
  bool follow(uint32_t first, const FrameLayout& layout, Start start) {
    trial_ = {start};
    ++trials_;
    undo_.clear();
    pending_.clear();
    after_calls_.clear();
    merge_into(first, layout);
    while (!(trial_.is_refuted && trial_.is_guess()) && visits_left_ != 0 &&
           (!pending_.empty() || !after_calls_.empty())) {
      --visits_left_;
      std::vector<uint32_t>& queue = pending_.empty() ? after_calls_ : pending_;
      const uint32_t index = queue.back();
      queue.pop_back();
      &queue == &pending_ ? visit(index) : return_to_label(index);
    }
    // A function that never returns has only the ABI's alignment of its calls to show for itself.
    const bool is_confirmed =
        !trial_.is_guess() || trial_.is_confirmed ||
        (start == Start::kPerhapsFunction && trial_.has_aligned_call && !trial_.has_unaligned_call);
    if (is_confirmed && !trial_.is_refuted && visits_left_ != 0) return true;

    // A frame pointer holds whatever else is odd, as in a runtime's hand-written code.
    const bool keeps_frames = start == Start::kFunction && visits_left_ != 0;
    for (auto change = undo_.rbegin(); change != undo_.rend(); ++change) {
      Fact& fact = facts_[change->first];
      if (!keeps_frames || fact.trial != trials_ || !fact.layout.has_frame_pointer())
        fact = change->second;
    }
    return false;
  }

  void merge_into(uint32_t index, const FrameLayout& layout) {
    Fact& fact = facts_[index];
    const auto merged = fact.trial != 0 ? fact.layout.merged_with(layout) : layout;
    const bool is_settled = fact.trial != 0 && fact.trial != trials_;
    if (!merged || (is_settled && trial_.is_guess() && *merged != fact.layout)) {
      trial_.is_refuted = true;
      return;
    }
    trial_.is_confirmed |= is_settled && merged->knows_cfa();
    if (fact.trial != 0 && *merged == fact.layout) return;
    undo_.emplace_back(index, fact);
    fact = {*merged, is_settled ? fact.trial : trials_};
    pending_.push_back(index);
  }

  // By a return or a tail call.
  void leave(const FrameLayout& layout) {
    if (layout.sp == FrameLayout::kUnknown) return;
    const bool is_restored = layout.callers_fp == FrameLayout::kInRegister &&
                             layout.callers_bx == FrameLayout::kInRegister;
    const bool fits = layout.sp == FrameLayout::kWord && !layout.is_outermost &&
                      (is_restored || !trial_.is_guess());
    (fits ? trial_.is_confirmed : trial_.is_refuted) = true;
  }

  void jump(const Node& node, const FrameLayout& layout) {
    const bool is_inside = node.target < facts_.size();
    if (is_inside && !code_.nodes[node.target].is_function) {
      merge_into(node.target, layout);
    } else if (is_inside || node.target == UncoveredCode::kCoveredFunction) {
      leave(layout);
    }
  }

  void step_on(uint32_t index, const FrameLayout& layout) {
    if (!code_.nodes[index].ends_gap && !code_.nodes[index + 1].is_function)
      merge_into(index + 1, layout);
  }

  // Whether a function in another file returns is not known here. Padding, a label or an address
  // that is taken hints that it does not.
  void call(uint32_t index, const FrameLayout& layout) {
    const Node& node = code_.nodes[index];
    if (layout.sp != FrameLayout::kUnknown && !layout.is_outermost) {
      const bool is_aligned = layout.sp % CALL_ALIGNMENT_BYTES == 0;
      (is_aligned ? trial_.has_aligned_call : trial_.has_unaligned_call) = true;
      // Compilers skip the alignment only for a callee that they can see.
      trial_.is_refuted |= !is_aligned && node.target >= facts_.size() &&
                           !layout.has_frame_pointer() &&
                           (trial_.is_guess() || trial_.has_passed_call);
    }
    const uint32_t next = code_.next_instruction(index);
    if (next == UncoveredCode::kElsewhere || !code_.callee_may_return(node)) return;
    const Node& following = code_.nodes[next];
    if (following.is_function) return;
    trial_.has_passed_call = true;
    // Unoptimised code has no-ops that align nothing.
    const bool is_padded = next != index + 1 && following.address.value % kPaddedBoundary == 0;
    if (following.is_jumped_to) {
      after_calls_.push_back(index);
    } else if (layout.is_outermost || (!following.is_address_taken && !is_padded)) {
      step_on(index, layout);
    }
  }

  // Once the jumps to that label have been followed. One that only other code jumps to may
  // begin the cold part of another function.
  void return_to_label(uint32_t call_index) {
    const FrameLayout layout = facts_[call_index].layout;
    const uint32_t label = code_.next_instruction(call_index);
    const bool continues = facts_[label].trial == 0
                               ? code_.nodes[label].is_loop_head
                               : facts_[label].layout.merged_with(layout).has_value();
    if (continues) return step_on(call_index, layout);
    // The call may be one that never returns, but compilers align the stack for those.
    trial_.is_refuted |=
        trial_.is_guess() && layout.sp % CALL_ALIGNMENT_BYTES != 0 && !layout.has_frame_pointer();
  }

  void visit(uint32_t index) {
    const Node& node = code_.nodes[index];
    const auto after = facts_[index].layout.after(node.instruction.effect);
    if (!after || node.is_invalid ||
        (trial_.is_guess() && (after->is_outermost || !after->knows_cfa()))) {
      trial_.is_refuted = true;
      return;
    }
    switch (node.instruction.flow) {
      case Flow::kNext: return step_on(index, *after);
      case Flow::kBranch: jump(node, *after); return step_on(index, *after);
      case Flow::kJump: return jump(node, *after);
      case Flow::kCall: return call(index, *after);
      case Flow::kReturn: return leave(*after);
      case Flow::kIndirectJump:
        if (node.instruction.target.value != 0) leave(*after);
        return;
      case Flow::kTrap: return;
    }
  }

  const ElfFile& file_;
  const UncoveredCode& code_;
  std::vector<Fact> facts_;
  size_t visits_left_;
  uint32_t trials_ = 0;
  Trial trial_;
  std::vector<std::pair<uint32_t, Fact>> undo_;
  std::vector<uint32_t> pending_;
  std::vector<uint32_t> after_calls_;
};

bool keeps_frame_pointers(const UncoveredCode::Gap& gap, const UncoveredCode& code,
                          const FrameAnalysis& analysis) {
  size_t calls = 0;
  size_t framed = 0;
  for (uint32_t index = gap.first_node; index < gap.end_node; ++index) {
    const FrameLayout* layout = analysis.layout_at(index);
    if (layout == nullptr || code.nodes[index].instruction.flow != Flow::kCall) continue;
    ++calls;
    if (layout->has_frame_pointer()) ++framed;
  }
  return 4 * framed >= 3 * calls;
}

void add_rows_of_gap(const UncoveredCode::Gap& gap, uint64_t offset, const UncoveredCode& code,
                     const FrameAnalysis& analysis, std::vector<unwind_row>& rows) {
  const size_t first_row = rows.size();
  const auto add = [&](uint64_t at, const unwind_rule& rule) {
    if (rows.size() == first_row ||
        std::bit_cast<uint64_t>(rows.back().rule) != std::bit_cast<uint64_t>(rule)) {
      rows.push_back({static_cast<uint32_t>(offset + at), rule});
    }
  };
  const unwind_rule unknown = keeps_frame_pointers(gap, code, analysis)
                                  ? kUnprovenFramePointer
                                  : unwind_rule{.kind = UNWIND_UNSUPPORTED, .inferred = 1};
  uint64_t decoded = 0;
  uint64_t trampoline_end = 0;
  for (uint32_t index = gap.first_node; index < gap.end_node; ++index) {
    const UncoveredCode::Node& node = code.nodes[index];
    const uint64_t at = node.address - gap.start;
    decoded = at + node.instruction.bytes;
    if (at < trampoline_end) continue;
    const FrameLayout* layout = analysis.layout_at(index);
    const bool follows_padding = index != gap.first_node && code.nodes[index - 1].is_padding;
    if (const unsigned bytes = follows_padding ? sigreturn_bytes(gap.code.substr(at)) : 0) {
      // Its address is planted as a return address, and those are looked up a byte earlier.
      add(at - 1, {.cfa_offset = SIGNAL_CONTEXT_SP, .kind = UNWIND_SIGNAL, .inferred = 1});
      trampoline_end = at + bytes;
    } else if (layout != nullptr) {
      add(at, layout->rule());
    } else if (!node.is_padding) {
      add(at, unknown);
    }
  }
  if (decoded < gap.code.size()) add(decoded, kUnprovenFramePointer);
  add(gap.code.size(), {.kind = UNWIND_NONE});
}

std::vector<unwind_row> infer_from_all_paths(const ElfFile& file, const FrameEntries& entries) {
  const UncoveredCode code(file, entries);
  const FrameAnalysis analysis(file, code);
  std::vector<unwind_row> rows;
  const UncoveredCode::Gap* v8_builtins = find_v8_builtins(file, code);
  for (const UncoveredCode::Gap& gap : code.gaps) {
    const size_t first_row = rows.size();
    const uint64_t offset = file.offset_of(gap.code).value;
    if (offset + gap.code.size() <= UINT32_MAX) add_rows_of_gap(gap, offset, code, analysis, rows);
    if (&gap == v8_builtins) mark_as_v8_builtins(std::span(rows).subspan(first_row));
  }
  return rows;
}

}  // namespace

std::vector<unwind_row> infer_unwind_rows(const ElfFile& file, const FrameEntries& entries) {
  std::vector<unwind_row> rows =
      file.is_go() ? infer_go_rows(file, entries) : infer_from_all_paths(file, entries);
  std::ranges::stable_sort(rows, {}, &unwind_row::file_offset);
  return rows;
}

}  // namespace alloctrace::symbolizer
