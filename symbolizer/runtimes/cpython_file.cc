#include "symbolizer/runtimes/cpython_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "abi/recorder_state.h"
#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/elf/instruction.h"

namespace alloctrace::symbolizer {
namespace {

template <class Visit>
void for_each_instruction(const ElfFile& elf, const FrameEntry& function, Visit visit) {
  constexpr uint64_t kMostBytes = 1 << 20;
  for (ElfAddress at = function.start; at < std::min(function.end, function.start + kMostBytes);) {
    const auto instruction = decode(elf.code_at(at), at);
    if (!instruction) return;
    visit(*instruction);
    at = at + instruction->bytes;
  }
}

// The cold part is the only other code that the loop jumps into the middle of.
void find_python_loop(const ElfFile& elf, const FrameEntries& functions, proto::RuntimeFile& file) {
  const FrameEntry* loop = functions.find({symbol_address(file, kPythonLoop, 0)});
  if (loop == nullptr) return;
  std::vector parts{loop};
  for_each_instruction(elf, *loop, [&](const Instruction& instruction) {
    if (instruction.flow != Flow::kJump && instruction.flow != Flow::kBranch) return;
    const FrameEntry* other = functions.find(instruction.target);
    if (parts.size() == 1 && other != nullptr && other != loop &&
        other->start != instruction.target)
      parts.push_back(other);
  });
  for (const FrameEntry* part : parts) {
    proto::RuntimeFile::Range& range = *file.add_loop();
    range.set_address(part->start.value);
    range.set_bytes(part->end - part->start);
  }
}

// The variables that a function may read, either directly or from the address of _PyRuntime.
std::set<uint64_t> places_read_by(const char* name, const ElfFile& elf,
                                  const FrameEntries& functions, const proto::RuntimeFile& file) {
  constexpr int64_t kLeastTableOffset = 64;  // less is a field of a pool or a local variable
  std::set<uint64_t> places;
  const FrameEntry* function = functions.find({symbol_address(file, name, 0)});
  if (function == nullptr) return places;
  for_each_instruction(elf, *function, [&](const Instruction& instruction) {
    if (instruction.data.value != 0) {
      places.insert(instruction.data.value);
    } else if (static_cast<int64_t>(instruction.displacement) >= kLeastTableOffset) {
      places.insert(symbol_address(file, kPythonRuntime, 0) + instruction.displacement);
    }
  });
  return places;
}

// Each function reads the table's context and its own entry. Only one other place fits all four:
// the table for large blocks, whose callers may be inlined.
std::optional<uint64_t> find_pymalloc_table(const ElfFile& elf, const FrameEntries& functions,
                                            const proto::RuntimeFile& file, size_t table) {
  std::map<uint64_t, size_t> fits;
  for (size_t i = 0; i < PYMALLOC_FUNCTIONS; ++i) {
    const std::set<uint64_t> places =
        places_read_by(PYMALLOC_NAMES[table][i], elf, functions, file);
    for (const uint64_t place : places) {
      if (places.contains(place + offsetof(pymalloc_table, functions) + i * sizeof place))
        ++fits[place];
    }
  }
  for (const uint64_t place : places_read_by("PyMem_RawMalloc", elf, functions, file))
    fits.erase(place);
  std::erase_if(fits, [&](const auto& fit) {
    ByteReader contents(elf.bytes_at({fit.first}));
    return fit.second != PYMALLOC_FUNCTIONS || contents.read<pymalloc_table>().context != 0 ||
           contents.failed();
  });
  return fits.size() == 1 ? std::optional(fits.begin()->first) : std::nullopt;
}

}  // namespace

void inspect_cpython(const ElfFile& elf, proto::RuntimeFile& file) {
  const FrameEntries functions(elf);
  find_python_loop(elf, functions, file);
  for (size_t table = 0; table < PYMALLOC_TABLES; ++table) {
    const auto address = find_pymalloc_table(elf, functions, file, table);
    if (!address) return file.clear_pymalloc_tables();
    file.add_pymalloc_tables(*address);
  }
}

}  // namespace alloctrace::symbolizer
