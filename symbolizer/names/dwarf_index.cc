#include "symbolizer/names/dwarf_index.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "base/text.h"
#include "symbolizer/names/dwarf_attributes.h"
#include "symbolizer/names/split_unit.h"

namespace alloctrace::symbolizer::names {
namespace {

constexpr uint32_t kNoScope = UINT32_MAX;
constexpr int kMaxNesting = 1024;

// From the function's entry, its abstract origin or its declaration.
std::string_view inherited_string(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
  return text == nullptr ? "" : text;
}

std::string_view function_name(Dwarf_Die& die) {
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (const std::string_view text = inherited_string(die, name); !text.empty()) return text;
  }
  return {};
}

std::vector<PcRange> ranges_of(Dwarf_Die& die) {
  std::vector<PcRange> ranges;
  Dwarf_Addr base = 0, begin = 0, end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &begin, &end)) > 0;) {
    ranges.push_back({begin, end});
  }
  return ranges;
}

bool may_hold_functions(int tag) {
  switch (tag) {
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:  // Rust puts an enum's methods there
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block: return true;
    default: return false;
  }
}

}  // namespace

class DwarfIndex::Unit {
 public:
  Unit(Dwarf_Die root, DwarfIndex& index, DebugFiles& files)
      : lines_(index.line_sections_, number_of(root, DW_AT_stmt_list, UINT64_MAX),
               string_of(root, DW_AT_comp_dir), index.code_) {
    if (!SplitUnit::file_name(root).empty()) {
      split_ = files.find_split_unit(index.elf_, root, index.packages_);
      lacks_split_ = !split_;
    }
    add_children(split_ ? split_->root() : root, kNoScope, 0, index.code_);
    scopes_.shrink_to_fit();
    scope_ranges_.seal();
  }

  bool lacks_split() const { return lacks_split_; }

  CallChain find(uint64_t address) {
    SourceLocation place;
    if (const LineTable::Row* row = lines_.find(address)) {
      place = {.file = lines_.path(row->file), .line = row->line};
    }
    // A scope is numbered after all that enclose it.
    uint32_t scope = kNoScope;
    scope_ranges_.visit(address, [&](uint32_t index) {
      if (scope == kNoScope || index > scope) scope = index;
    });

    CallChain chain;
    for (; scope != kNoScope && scopes_[scope].caller != kNoScope; scope = scopes_[scope].caller) {
      Dwarf_Die& call = scopes_[scope].die;
      place.function = function_name(call);
      place.short_name = inherited_string(call, DW_AT_name);
      if (!place.function.empty() && chain.size() + 1 < kMaxInlineDepth) chain.push_back(place);
      place = {.file = lines_.path(number_of(call, DW_AT_call_file, UINT64_MAX)),
               .line = static_cast<uint32_t>(number_of(call, DW_AT_call_line))};
    }
    if (scope != kNoScope) place.function = function_name(scopes_[scope].die);
    chain.push_back(place);
    return chain;
  }

 private:
  // A function with code of its own, or one inlined call.
  struct Scope {
    Dwarf_Die die;
    uint32_t caller;
  };

  void add_children(Dwarf_Die parent, uint32_t scope, int nesting, const RangeIndex& code) {
    Dwarf_Die die;
    if (nesting > kMaxNesting || dwarf_child(&parent, &die) != 0) return;
    do {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_subprogram) {
        // Even one without code may hold a lambda or a local class that has some.
        add_children(die, add_scope(die, kNoScope, code), nesting + 1, code);
      } else if (tag == DW_TAG_inlined_subroutine && scope != kNoScope) {
        const uint32_t call = add_scope(die, scope, code);
        add_children(die, call, nesting + 1, code);
      } else if (may_hold_functions(tag)) {
        add_children(die, scope, nesting + 1, code);
      }
    } while (dwarf_siblingof(&die, &die) == 0);
  }

  // kNoScope for a function that is only declared, or that the linker discarded.
  uint32_t add_scope(Dwarf_Die& die, uint32_t caller, const RangeIndex& code) {
    bool has_code = false;
    for (const PcRange range : split_ ? split_->ranges(die) : ranges_of(die)) {
      if (!code.contains(range.start)) continue;
      scope_ranges_.add(range, scopes_.size());
      has_code = true;
    }
    if (!has_code && caller == kNoScope) return kNoScope;
    scopes_.push_back({die, caller});
    return static_cast<uint32_t>(scopes_.size() - 1);
  }

  LineTable lines_;
  std::optional<SplitUnit> split_;
  bool lacks_split_ = false;
  std::vector<Scope> scopes_;
  RangeIndex scope_ranges_;
};

DwarfIndex::DwarfIndex(const ElfFile& elf, Dwarf* dwarf)
    : elf_(elf),
      dwarf_(dwarf),
      line_sections_{elf.debug_bytes("line"), elf.debug_bytes("line_str"), elf.debug_bytes("str")} {
  for (const Section& section : elf.sections()) {
    const GElf_Shdr& header = section.header;
    if ((header.sh_flags & SHF_EXECINSTR) == 0) continue;
    code_.add({header.sh_addr, header.sh_addr + header.sh_size}, 0);
  }
  code_.seal();

  Dwarf_Die root;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &root, nullptr) == 0;) {
    if (root.cu == nullptr) continue;  // of a version that libdw does not know
    for (const PcRange range : ranges_of(root)) {
      if (code_.contains(range.start)) unit_ranges_.add(range, roots_.size());
    }
    roots_.push_back(root);
  }
  units_.resize(roots_.size());
  unit_ranges_.seal();
}

DwarfIndex::~DwarfIndex() = default;

void DwarfIndex::prepare(DebugFiles& files) {
  for (auto& unit : units_) {
    if (unit && unit->lacks_split()) unit.reset();
  }
  if (shared_) return;
  const char* name = nullptr;
  const void* id = nullptr;
  const ssize_t id_bytes = dwelf_dwarf_gnu_debugaltlink(dwarf_, &name, &id);
  if (id_bytes <= 0) return;
  shared_ = files.find_shared_file(
      name, to_hex({static_cast<const char*>(id), static_cast<size_t>(id_bytes)}));
  if (!shared_) return;
  dwarf_setalt(dwarf_, *shared_->dwarf());
  for (auto& unit : units_) unit.reset();  // their directories may be named in it
}

CallChain DwarfIndex::find(uint64_t address, DebugFiles& files) {
  // Every unit with a copy of an inline function may claim the one that was kept: the first's.
  const auto first = unit_ranges_.lowest_value(address);
  if (!first) return {};
  auto& unit = units_[*first];
  if (!unit) unit = std::make_unique<Unit>(roots_[*first], *this, files);
  return unit->find(address);
}

}  // namespace alloctrace::symbolizer::names
