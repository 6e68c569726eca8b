//    0  wanted:  mov $index, %r11d;  jmp *thunk
//   31  entry:   put the stack pointer back;  save rax, r10 and r11 below it;  load r11
//   64           the check, which jumps to `wanted`;  restore the three
//      function: the prologue;  jmp back
//  352           unwind rules
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "sources/shm/attach/injected_file.h"
#include "sources/shm/attach/trampoline.h"

namespace alloctrace::shm {
namespace {

using namespace std::string_literals;
using engine::HookPoint;

constexpr size_t kEntry = 31;
constexpr size_t kEntryStateFrom = 39;
constexpr size_t kCheck = 64;
constexpr char kStackPointer = 7, kReturnAddress = 16;  // as DWARF numbers them

enum : uint8_t {
  DW_CFA_nop = 0x00,
  DW_CFA_advance_loc2 = 0x03,
  DW_CFA_def_cfa = 0x0c,
  DW_CFA_def_cfa_offset = 0x0e,
  DW_CFA_offset = 0x80,
  DW_EH_PE_sdata4 = 0x0b,
  DW_EH_PE_pcrel = 0x10,
  DW_EH_PE_omit = 0xff,
};

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

std::optional<std::string> distance(RuntimeAddress from, RuntimeAddress to) {
  const auto bytes = static_cast<int64_t>(to - from);
  if (!std::in_range<int32_t>(bytes)) return std::nullopt;
  return bytes_of(static_cast<int32_t>(bytes));
}

// Call frame instructions. They end where the frame can no longer be described.
class UnwindRules {
 public:
  void advance(size_t offset) {
    if (!is_known_) return;
    program_ += static_cast<char>(DW_CFA_advance_loc2) + bytes_of<uint16_t>(offset - end_);
    end_ = offset;
  }

  void set_depth(std::optional<int64_t> bytes) {
    is_known_ = is_known_ && bytes >= 0 && bytes < 8192;
    if (!is_known_) return;
    const int64_t cfa = bytes.value_or(0) + 8;
    program_ += {DW_CFA_def_cfa_offset, static_cast<char>(cfa | 0x80), static_cast<char>(cfa >> 7)};
  }

  void note_push(uint8_t saved, int64_t depth) {
    if (is_known_ && saved < kReturnAddress && depth < 512)
      program_ += {static_cast<char>(DW_CFA_offset | saved), static_cast<char>(depth / 8 + 1)};
  }

  // An .eh_frame_hdr without a table, then an .eh_frame of one CIE and one FDE.
  std::string section() const {
    constexpr char kRelative = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    const auto record = [](std::string body) {
      body.resize((body.size() + 3) / 4 * 4, DW_CFA_nop);
      return bytes_of<uint32_t>(body.size()) + body;
    };
    const auto omitted = static_cast<char>(DW_EH_PE_omit);
    const std::string header = std::string{1, kRelative, omitted, omitted} + bytes_of<int32_t>(4);
    const std::string cie =
        record("\0\0\0\0\1zR\0\1\x78"s +
               std::string{kReturnAddress, 1, kRelative, DW_CFA_def_cfa, kStackPointer, 8,
                           static_cast<char>(DW_CFA_offset | kReturnAddress), 1});
    const auto start =
        -static_cast<int32_t>(TRAMPOLINE_UNWIND_OFFSET + header.size() + cie.size() + 8);
    return header + cie +
           record(bytes_of<uint32_t>(cie.size() + 4) + bytes_of(start) + bytes_of<uint32_t>(end_) +
                  '\0' + program_) +
           bytes_of<uint32_t>(0);
  }

 private:
  std::string program_;
  size_t end_ = 0;
  bool is_known_ = true;
};

std::string code_before_function(const HookPoint& hook, const TrampolinePlaces& at) {
  const InjectedFile& file = InjectedFile::get();
  const injected_layout& layout = file.layout;
  std::string code = "\x41\xbb" + bytes_of(at.index) + "\xff\x25\0\0\0\0"s +
                     bytes_of(at.injected_base + file.offset_of(layout.thunk));
  code.resize(kEntry, '\x90');
  code += "\x48\x8d\xa4\x24" + bytes_of(hook.prologue.kept_stack_growth);
  code += "\x48\x89\x44\x24\xf8\x4c\x89\x54\x24\xf0\x4c\x89\x5c\x24\xe8";
  code += "\x49\xbb" + bytes_of(at.injected_base + file.layout_offset);
  if (hook.check == HookPoint::Check::kNone) return code + '\xeb' + static_cast<char>(-2 - kCheck);
  code += hook.check == HookPoint::Check::kAllocate
              ? file.between(layout.allocate_check, layout.free_check)
              : file.between(layout.free_check, layout.checks_end);
  return code + "\x48\x8b\x44\x24\xf8\x4c\x8b\x54\x24\xf0\x4c\x8b\x5c\x24\xe8";
}

bool has_false_breakpoint(const std::string& jump, FileOffset start, const TrampolinePlaces& at) {
  return std::ranges::any_of(at.probe_sites, [&](FileOffset site) {
    return site - start < jump.size() &&
           static_cast<uint8_t>(jump[site - start]) == BREAKPOINT_BYTE;
  });
}

}  // namespace

std::optional<Trampoline> make_trampoline(const HookPoint& hook, const TrampolinePlaces& at) {
  const symbolizer::Prologue& prologue = hook.prologue;
  Trampoline made{code_before_function(hook, at)};
  made.function = at.trampoline + made.code.size();
  made.jump_address = at.prologue + prologue.kept_bytes;
  UnwindRules rules;
  rules.advance(kEntry - 1);
  rules.set_depth(prologue.kept_stack_growth);
  rules.advance(kEntryStateFrom);
  rules.set_depth(0);

  int64_t depth = 0;
  for (const symbolizer::MovedInstruction& moved : prologue.moved) {
    const RuntimeAddress place = at.trampoline + made.code.size();
    if (moved.offset > prologue.kept_bytes &&
        moved.offset < prologue.kept_bytes + symbolizer::kJumpBytes)
      made.places.try_emplace(at.prologue + moved.offset, place);
    std::string code = moved.code;
    if (moved.link_at != 0) {
      const auto link =
          distance(place + code.size(), at.prologue + static_cast<uint64_t>(moved.link_target));
      if (!link) return std::nullopt;
      code.replace(moved.link_at, link->size(), *link);
    }
    made.code += code;
    if (moved.stack_growth == 0 && &moved != &prologue.moved.back()) continue;
    rules.advance(made.code.size());
    depth += moved.stack_growth.value_or(0);
    rules.set_depth(moved.stack_growth ? std::optional(depth) : std::nullopt);
    if (moved.saved_register) rules.note_push(*moved.saved_register, depth);
  }
  for (const size_t entry : {kEntry - 1, kEntry}) {  // a nop comes before it
    const auto link = distance(made.jump_address + symbolizer::kJumpBytes, at.trampoline + entry);
    if (link && !has_false_breakpoint('\xe9' + *link, prologue.start + prologue.kept_bytes, at))
      made.jump = '\xe9' + *link;
  }
  if (made.jump.empty() || made.code.size() > TRAMPOLINE_UNWIND_OFFSET) return std::nullopt;
  made.code.resize(TRAMPOLINE_UNWIND_OFFSET, '\xcc');
  made.code += rules.section();
  return made.code.size() <= TRAMPOLINE_BYTES ? std::optional(made) : std::nullopt;
}

}  // namespace alloctrace::shm
