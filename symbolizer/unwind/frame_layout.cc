#include "symbolizer/unwind/frame_layout.h"

#include <utility>

namespace alloctrace::symbolizer {
namespace {

int32_t* callers_value(FrameLayout& layout, FrameEffect::Register which) {
  if (which == FrameEffect::kOther) return nullptr;
  return which == FrameEffect::kFp ? &layout.callers_fp : &layout.callers_bx;
}

void overwrite(FrameLayout& layout, FrameEffect::Register which) {
  int32_t* place = callers_value(layout, which);
  if (place != nullptr && *place == FrameLayout::kInRegister) *place = FrameLayout::kUnknown;
  if (which == FrameEffect::kFp) layout.fp = FrameLayout::kUnknown;
}

// Sets SP to `bytes` below `base`. False if that is above the return address.
bool move_sp(FrameLayout& layout, int32_t base, int64_t bytes) {
  const int64_t sp = base + bytes;
  if (base == FrameLayout::kUnknown || sp > INT32_MAX) {
    layout.sp = FrameLayout::kUnknown;
    return true;
  }
  if (sp < FrameLayout::kWord) return false;
  layout.sp = static_cast<int32_t>(sp);
  // A function restores a register before it gives up the register's slot.
  for (int32_t* place : {&layout.callers_fp, &layout.callers_bx}) {
    if (*place > sp) *place = FrameLayout::kInRegister;
  }
  return true;
}

bool pop_into(FrameLayout& layout, FrameEffect::Register which) {
  overwrite(layout, which);
  return move_sp(layout, layout.sp, -FrameLayout::kWord);
}

int8_t slot_at(int32_t place) {
  const int32_t slot = -place / FrameLayout::kWord;
  const bool fits = place % FrameLayout::kWord == 0 && std::in_range<int8_t>(slot);
  return static_cast<int8_t>(fits ? slot : int32_t{UNWIND_SLOT_LOST});
}

}  // namespace

std::optional<FrameLayout> FrameLayout::after(const FrameEffect& effect) const {
  if (is_outermost) return *this;
  FrameLayout next = *this;
  for (const auto which : {FrameEffect::kFp, FrameEffect::kBx}) {
    if ((effect.overwritten & which) != 0) overwrite(next, which);
  }
  bool is_sound = true;
  switch (effect.kind) {
    case FrameEffect::kNone: break;
    case FrameEffect::kPush:
      move_sp(next, sp, kWord);
      if (int32_t* place = callers_value(next, effect.operand);
          place != nullptr && *place == kInRegister && next.sp != kUnknown) {
        *place = next.sp;
      }
      break;
    case FrameEffect::kPop: is_sound = pop_into(next, effect.operand); break;
    case FrameEffect::kGrow: is_sound = move_sp(next, sp, effect.amount); break;
    case FrameEffect::kSpFromFp: is_sound = move_sp(next, fp, -int64_t{effect.amount}); break;
    case FrameEffect::kLeave:
      is_sound = move_sp(next, fp, 0) && pop_into(next, FrameEffect::kFp);
      break;
    case FrameEffect::kLoseSp: next.sp = kUnknown; break;
    case FrameEffect::kFpFromSp:
      if (const int64_t place = int64_t{sp} - effect.amount;
          sp != kUnknown && place >= 0 && place <= INT32_MAX) {
        next.fp = static_cast<int32_t>(place);
      }
      break;
    // The ABI's mark of the outermost frame. Any other function saves its caller's FP first.
    case FrameEffect::kClearFp: next.is_outermost = *this == FrameLayout{}; break;
  }
  return is_sound ? std::optional(next) : std::nullopt;
}

std::optional<FrameLayout> FrameLayout::merged_with(const FrameLayout& other) const {
  if (is_outermost != other.is_outermost) return std::nullopt;
  const auto common = [](int32_t a, int32_t b) { return a == b ? a : kUnknown; };
  const FrameLayout merged{common(sp, other.sp), common(fp, other.fp),
                           common(callers_fp, other.callers_fp),
                           common(callers_bx, other.callers_bx), is_outermost};
  if (knows_cfa() && other.knows_cfa() && !merged.knows_cfa()) return std::nullopt;
  return merged;
}

// A frame pointer comes first: it stays right when a callee pops its arguments.
unwind_rule FrameLayout::rule() const {
  if (is_outermost) return {.kind = UNWIND_ROOT, .inferred = 1};
  if (!knows_cfa()) return {.kind = UNWIND_UNSUPPORTED, .inferred = 1};
  const bool by_fp = has_frame_pointer() || sp == kUnknown;
  return {by_fp ? fp : sp, static_cast<uint8_t>(by_fp ? UNWIND_FP : UNWIND_SP), slot_at(callers_fp),
          slot_at(callers_bx), 1};
}

}  // namespace alloctrace::symbolizer
