#include "symbolizer/unwind/unwind_table.h"

#include <algorithm>
#include <bit>

#include "abi/arch.h"
#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/unwind/architecture.h"
#include "symbolizer/unwind/cfa_program.h"
#include "symbolizer/unwind/inferred_rules.h"

namespace alloctrace::symbolizer {
namespace {

class TableBuilder {
 public:
  TableBuilder(const FrameRegisters& registers, std::vector<unwind_row> inferred)
      : registers_(registers), inferred_(std::move(inferred)) {}

  bool is_full() const { return rows_.size() > kMaxUnwindRows; }
  std::vector<unwind_row> take() {
    add_inferred_until(UINT32_MAX);
    if (!rows_.empty()) set_from(rows_.back().file_offset, {.kind = UNWIND_NONE});
    return std::move(rows_);
  }

  // `code` is the entry's, and starts at `offset` in the file.
  void add(const FrameEntry& entry, std::string_view code, uint64_t offset) {
    add_inferred_until(offset);
    for (CfaProgram program(entry, registers_); program.next() && !is_full();) {
      const uint64_t start = offset + (program.start() - entry.start);
      const unwind_rule rule =
          compact_rule(program.state(), entry.common->is_signal_frame, registers_);
      if (start == offset && offset > 0 && is_context_root(code, rule, registers_)) {
        // Its address is planted as a return address, and those are looked up a byte earlier.
        set_from(offset - 1, {.kind = UNWIND_ROOT});
        break;
      }
      set_from(start, rule);
      if (rule.kind == UNWIND_PLT) spell_out_unusual_plt(program, start);
    }
    set_from(offset + code.size(), {.kind = UNWIND_NONE});
  }

 private:
  void add_inferred_until(uint64_t offset) {
    for (; inferred_taken_ < inferred_.size(); ++inferred_taken_) {
      const unwind_row& row = inferred_[inferred_taken_];
      if (row.file_offset > offset) break;
      set_from(row.file_offset, row.rule);
    }
  }

  // Entries that start with endbr64 push their index at another place than UNWIND_PLT assumes.
  void spell_out_unusual_plt(const CfaProgram& program, uint64_t offset) {
    const uint64_t push_end = plt_push_end(program.state(), registers_).value_or(PLT_PUSH_END);
    if (push_end == PLT_PUSH_END) return;
    for (uint64_t i = 0; i < program.end() - program.start() && !is_full(); ++i) {
      const uint64_t distance =
          plt_cfa_offset(program.start().value + i, push_end, registers_.word_bytes);
      set_from(offset + i, {.cfa_offset = static_cast<int32_t>(distance), .kind = UNWIND_SP});
    }
  }

  void set_from(uint64_t offset, const unwind_rule& rule) {
    while (!rows_.empty() && rows_.back().file_offset >= offset) rows_.pop_back();
    const unwind_rule current = rows_.empty() ? unwind_rule{} : rows_.back().rule;
    if (std::bit_cast<uint64_t>(current) == std::bit_cast<uint64_t>(rule)) return;
    rows_.push_back({static_cast<uint32_t>(offset), rule});
  }

  FrameRegisters registers_;
  std::vector<unwind_row> inferred_;
  size_t inferred_taken_ = 0;
  std::vector<unwind_row> rows_;
};

}  // namespace

Result<std::vector<unwind_row>> compile_unwind_table(const ElfFile& file) {
  const auto registers = frame_registers(file.header().e_machine, file.word_bytes());
  if (!registers) {
    return fail(ErrorKind::kUnsupported, "an ELF file for another processor (machine {})",
                file.header().e_machine);
  }

  // Segments need not lie in the file in the order of their addresses.
  const FrameEntries entries(file);
  std::vector<std::pair<uint64_t, const FrameEntry*>> by_offset;
  by_offset.reserve(entries.all().size());
  for (const FrameEntry& entry : entries.all()) {
    by_offset.emplace_back(file.offset_of(file.code_at(entry.start)).value, &entry);
  }
  if (!std::ranges::is_sorted(by_offset)) std::ranges::sort(by_offset);

  TableBuilder builder(*registers, infer_unwind_rows(file, entries));
  for (const auto& [offset, entry] : by_offset) {
    const std::string_view code = file.image().substr(offset, entry->end - entry->start);
    if (offset + code.size() > UINT32_MAX) {
      return fail(ErrorKind::kLimit, "the file has code beyond its first 4 GiB");
    }
    builder.add(*entry, code, offset);
    if (builder.is_full()) {
      return fail(ErrorKind::kLimit, "the file has more than {} unwind rules", kMaxUnwindRows);
    }
  }
  return builder.take();
}

}  // namespace alloctrace::symbolizer
