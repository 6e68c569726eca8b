#include "symbolizer/runtimes/hotspot_structs.h"

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxVmEntries = 4096;
constexpr size_t kMaxVmEntryBytes = 128;
constexpr size_t kMaxVmNameBytes = 96;

// Variables give the size of an entry and the offset of each of its columns.
class VmTable {
 public:
  VmTable(const TargetMemory& memory, const VmStructsSymbols& symbols, const std::string& name)
      : memory_(memory),
        symbols_(symbols),
        prefix_(name + "Entry"),
        next_(variable(name + "s")),
        stride_(variable(prefix_ + "ArrayStride")) {}

  uint64_t column(const char* name) const { return variable(prefix_ + name + "Offset"); }

  // Moves to the next entry. The last has no name.
  bool advance(uint64_t name_column) {
    if (stride_ > kMaxVmEntryBytes || entries_++ == kMaxVmEntries) return false;
    entry_ = memory_.read(next_, stride_);
    next_ += stride_;
    return at(name_column) != 0;
  }

  template <class T = uint64_t>
  T at(uint64_t offset) const {
    return ByteReader(clamped(entry_, offset)).read<T>();
  }

  std::string text_at(uint64_t offset) const { return read_vm_name(memory_, at(offset)); }

 private:
  uint64_t variable(const std::string& name) const {
    const auto found = symbols_.find(name);
    return found != symbols_.end() ? memory_.value(found->second) : 0;
  }

  const TargetMemory& memory_;
  const VmStructsSymbols& symbols_;
  const std::string prefix_;
  uint64_t next_;
  const uint64_t stride_;
  size_t entries_ = 0;
  std::string entry_;
};

void add_vm_fields(VmTable table, VmStructs& structs) {
  const uint64_t type = table.column("TypeName");
  const uint64_t field = table.column("FieldName");
  const uint64_t is_static = table.column("IsStatic");
  const uint64_t address = table.column("Address");
  const uint64_t offset = table.column("Offset");
  while (table.advance(type)) {
    structs[table.text_at(type) + "::" + table.text_at(field)] =
        table.at(table.at<int32_t>(is_static) != 0 ? address : offset);
  }
}

template <class T>
void add_vm_values(VmTable table, const char* name_column, const char* value_column,
                   VmStructs& structs) {
  const uint64_t name = table.column(name_column);
  const uint64_t value = table.column(value_column);
  while (table.advance(name)) structs[table.text_at(name)] = table.at<T>(value);
}

}  // namespace

VmStructs read_vm_structs(const TargetMemory& memory, const VmStructsSymbols& symbols) {
  VmStructs structs;
  add_vm_fields({memory, symbols, "Struct"}, structs);
  add_vm_values<uint64_t>({memory, symbols, "Type"}, "TypeName", "Size", structs);
  add_vm_values<int32_t>({memory, symbols, "IntConstant"}, "Name", "Value", structs);
  return structs;
}

std::string read_vm_name(const TargetMemory& memory, uint64_t address) {
  return std::string(string_at(memory.read(address, kMaxVmNameBytes), 0, kMaxVmNameBytes));
}

}  // namespace alloctrace::symbolizer
