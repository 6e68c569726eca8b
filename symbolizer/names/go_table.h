#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/names/source_location.h"

namespace alloctrace::symbolizer::names {

// The table that Go's runtime prints its own stack traces from, and that stripping therefore
// leaves in. Go 1.18 and later.
class GoTable {
 public:
  // Nothing when `elf` has no table of a known layout.
  static std::optional<GoTable> read(const ElfFile& elf);

  // Empty outside Go code.
  CallChain find(uint64_t address) const;

 private:
  struct Function;
  struct InlinedCall {
    std::string_view name;
    uint64_t call_offset;  // of an instruction that has the line of the call
  };

  std::string_view bytes_at(uint64_t address) const;
  uint64_t pointer_at(uint64_t address) const;
  bool read_moduledata(uint64_t module);
  void find_inline_trees(uint64_t module);

  uint32_t entry_of(uint64_t index) const;
  Function function(uint64_t index) const;
  int32_t value_at(uint32_t table, uint64_t offset) const;
  std::optional<InlinedCall> inlined_call(const Function& function, int32_t index) const;

  std::vector<std::pair<uint64_t, std::string_view>> loaded_;  // sections, with their addresses
  std::vector<std::pair<uint64_t, uint64_t>> relocated_;       // pointers, by their addresses
  uint64_t pointer_bytes_ = 8;
  bool since_1_20_ = false;
  uint64_t instruction_bytes_ = 1;
  uint64_t function_count_ = 0;
  uint64_t text_ = 0;
  std::string_view names_, unit_files_, file_names_, value_tables_, functions_;
  std::string_view function_data_;  // empty when it was not found: no inlined calls then
};

}  // namespace alloctrace::symbolizer::names
