#include "symbolizer/unwind/go_rules.h"

#include "symbolizer/unwind/frame_layout.h"
#include "symbolizer/unwind/uncovered_code.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uint64_t kGoFunctionAlignment = 32;
constexpr size_t kMaxGoInstructions = 3'000'000;
// The runtime's Duff's devices are longer, and their callers set up a frame for them.
constexpr size_t kLongestStraightLeaf = 256;

class GoFunctionReader {
 public:
  explicit GoFunctionReader(std::vector<unwind_row>& rows) : rows_(rows) {}

  bool is_spent() const { return instructions_left_ == 0; }

  // Adds rows for the start of `code`, if it is a prologue or a whole leaf. Returns their extent.
  size_t read(std::string_view code, uint64_t offset) {
    const size_t rows_before = rows_.size();
    const size_t bytes = follow(code, offset);
    if (bytes == 0) {
      rows_.resize(rows_before);
    } else {
      rows_.push_back({static_cast<uint32_t>(offset + bytes), {.kind = UNWIND_NONE}});
    }
    return bytes;
  }

 private:
  void add_row(uint64_t offset, const FrameLayout& layout) {
    unwind_rule rule = layout.rule();
    rule.bx_slot = UNWIND_SLOT_LOST;  // Go's callees do not save it
    rows_.push_back({static_cast<uint32_t>(offset), rule});
  }

  size_t follow(std::string_view code, uint64_t offset) {
    FrameLayout layout;
    add_row(offset, layout);
    bool has_exit = false;
    bool has_return = false;
    bool has_branch = false;
    size_t at = 0;
    while (at < code.size() && !is_function_filler(code[at])) {
      const auto instruction = decode_frame_instruction(code.substr(at), {});
      if (is_spent() || !instruction || instruction->flow == Flow::kCall) return 0;
      --instructions_left_;
      at += instruction->bytes;
      const FrameEffect& effect = instruction->effect;
      if (effect.kind != FrameEffect::kNone || (effect.overwritten & FrameEffect::kFp) != 0) {
        const auto after = layout.after(effect);
        if (has_exit || !after) return 0;
        if (after->fp == 2 * FrameLayout::kWord) return at;
        if (after->sp <= layout.sp) return 0;
        layout = *after;
        add_row(offset + at, layout);
      }
      has_branch |= instruction->flow == Flow::kBranch;
      has_return |= instruction->flow == Flow::kReturn;
      has_exit |= instruction->flow != Flow::kNext && instruction->flow != Flow::kBranch;
    }
    const bool is_leaf = has_return && layout.sp == FrameLayout::kWord;
    return is_leaf && (has_branch || at <= kLongestStraightLeaf) ? at : 0;
  }

  std::vector<unwind_row>& rows_;
  size_t instructions_left_ = kMaxGoInstructions;
};

}  // namespace

// The linker fills the space between functions, so most entries are found without symbols.
std::vector<unwind_row> infer_go_rows(const ElfFile& file, const FrameEntries& entries) {
  std::vector<unwind_row> rows;
  if (!can_decode(file.header().e_machine, file.word_bytes())) return rows;
  GoFunctionReader reader(rows);
  for (const UncoveredCode::Gap& gap : UncoveredCode::find_gaps(file, entries)) {
    const uint64_t offset = file.offset_of(gap.code).value;
    if (offset + gap.code.size() > UINT32_MAX) continue;
    size_t reached = 0;
    for (size_t at = kGoFunctionAlignment - gap.start.value % kGoFunctionAlignment;
         at < gap.code.size() && !reader.is_spent(); at += kGoFunctionAlignment) {
      if (at >= reached && is_function_filler(gap.code[at - 1]))
        reached = at + reader.read(gap.code.substr(at), offset + at);
    }
  }
  return rows;
}

}  // namespace alloctrace::symbolizer
