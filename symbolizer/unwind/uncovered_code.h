#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/unwind/machine_code.h"

namespace alloctrace::symbolizer {

// The code of a file that has no call frame information, as a control flow graph. It refers to the
// file.
struct UncoveredCode {
  static constexpr size_t kMaxNodes = 1'500'000;  // about 6 MB of code

  // These stand for the index of a node.
  static constexpr uint32_t kNoTarget = UINT32_MAX;
  static constexpr uint32_t kCoveredFunction = UINT32_MAX - 1;  // its entry, or its PLT entry
  static constexpr uint32_t kElsewhere = UINT32_MAX - 2;

  struct Gap {
    ElfAddress start;
    std::string_view code;
    uint32_t first_node = 0, end_node = 0;  // they cover `code`, or as much as the limit allowed
  };

  // An instruction, a run of padding, or a byte that is neither.
  struct Node {
    ElfAddress address;
    FrameInstruction instruction;
    uint32_t target = kNoTarget;  // of a direct jump or call
    bool is_padding = false;
    bool is_invalid = false;
    bool ends_gap = false;
    bool is_function = false;  // a symbol or a call says so
    bool is_jumped_to = false;
    bool is_loop_head = false;  // jumped to from later in the same function
    bool is_dead_end = false;   // a call to a function that its callers expect never to return
    bool is_address_taken = false;
    bool may_return = false;  // some path from here leaves the function other than by a trap
  };

  static std::vector<Gap> find_gaps(const ElfFile& file, const FrameEntries& entries);

  UncoveredCode(const ElfFile& file, const FrameEntries& entries);

  uint32_t node_at(ElfAddress address) const;  // or kElsewhere

  // The first node after `index` that is not padding, or kElsewhere.
  uint32_t next_instruction(uint32_t index) const;

  bool callee_may_return(const Node& call) const {
    return !call.is_dead_end && (call.target >= nodes.size() || nodes[call.target].may_return);
  }

  std::vector<Gap> gaps;  // by address; none is mere padding
  std::vector<Node> nodes;

 private:
  void decode(Gap& gap, const std::vector<ElfAddress>& functions);
  void link(const ElfFile& file, const FrameEntries& entries);
  void find_loops();
  void find_dead_ends();
  bool leads_to_return(uint32_t index) const;
  void find_returns();
};

}  // namespace alloctrace::symbolizer
