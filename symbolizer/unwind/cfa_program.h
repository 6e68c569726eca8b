#pragma once

#include <vector>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/unwind/frame_state.h"

namespace alloctrace::symbolizer {

// Runs the DW_CFA_* instructions of an FDE once, row by row. libdw's dwarf_cfi_addrframe starts
// over for every row and copies every register, which takes ten times as long.
class CfaProgram {
 public:
  CfaProgram(const FrameEntry& entry, const FrameRegisters& registers);

  // Moves to the next row; false after the last. Rows are not empty and cover the entry. From an
  // instruction that is not understood onwards, the state has no CFA.
  bool next();

  ElfAddress start() const { return start_; }
  ElfAddress end() const { return end_; }
  const FrameState& state() const { return state_; }

 private:
  uint64_t run_until_advance();
  uint64_t execute(uint8_t opcode);
  void execute_extended(uint8_t opcode);
  void define_cfa(uint64_t number, int64_t offset);
  void set(uint64_t number, RegisterRule rule);
  void restore(uint64_t number);
  RegisterRule FrameState::*rule_of(uint64_t number) const;
  RegisterRule read_saved_at_expression();
  int64_t factored(uint64_t value) const;

  const FrameEntry& entry_;
  FrameRegisters registers_;
  ByteReader reader_;
  FrameState initial_;
  FrameState state_;
  std::vector<FrameState> remembered_;
  ElfAddress start_;
  ElfAddress end_;
};

}  // namespace alloctrace::symbolizer
