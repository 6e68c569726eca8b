#include "symbolizer/elf/inspect.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <climits>
#include <map>

#include "symbolizer/elf/instruction.h"
#include "symbolizer/elf/probe_sites.h"
#include "symbolizer/elf/symbol_table.h"
#include "symbolizer/elf/usdt_notes.h"

namespace alloctrace::symbolizer {
namespace {

// Of several definitions of a name, the one that a program linked today would call wins.
enum class Rank { kUndefined, kLocal, kOldVersion, kDefault };

struct Definition {
  Rank rank = Rank::kUndefined;
  GElf_Sym symbol{};
  bool is_listed_function = false;
  bool is_listed_marker = false;
};

using Definitions = absl::flat_hash_map<std::string_view, Definition>;

Rank rank_of(const GElf_Sym& symbol, bool is_old_version) {
  if (GELF_ST_BIND(symbol.st_info) == STB_LOCAL) return Rank::kLocal;
  return is_old_version ? Rank::kOldVersion : Rank::kDefault;
}

Definitions find_definitions(const std::vector<SymbolTable>& tables,
                             const InspectRequest& request) {
  Definitions definitions;
  size_t longest = 0;
  for (const auto* names : {&request.functions, &request.markers}) {
    for (const std::string& name : *names) {
      definitions.try_emplace(name);
      longest = std::max(longest, name.size());
    }
  }
  if (definitions.empty()) return definitions;

  for (const SymbolTable& table : tables) {
    for (size_t i = 0; i < table.size(); ++i) {
      const GElf_Sym symbol = table.at(i);
      if (symbol.st_shndx == SHN_UNDEF || GELF_ST_TYPE(symbol.st_info) == STT_FILE) continue;
      const std::string_view full = table.name_of(symbol, longest + 2);  // room for "@@"
      const std::string_view name = full.substr(0, full.find('@'));
      const auto found = definitions.find(name);
      if (found == definitions.end()) continue;
      const std::string_view version = full.substr(name.size());
      const Rank rank = rank_of(
          symbol, table.has_hidden_version(i) || (!version.empty() && !version.starts_with("@@")));
      if (rank > found->second.rank) found->second = {rank, symbol};
    }
  }
  return definitions;
}

// For Function::reaches. It does not look into what it reaches.
std::vector<std::string> trace_calls(ProbeSites& sites, ElfAddress entry,
                                     const Definitions& definitions) {
  constexpr size_t kMaxFunctions = 256;
  std::map<ElfAddress, std::string_view> names;
  for (const auto& [name, definition] : definitions) {
    if (definition.rank != Rank::kUndefined && definition.symbol.st_value != entry.value)
      names[{definition.symbol.st_value}] = name;
  }
  std::set<std::string_view> reached;
  std::set<ElfAddress> seen{entry};
  for (std::vector pending{entry}; !pending.empty();) {
    const ProbeSites::Transfers transfers = sites.transfers_of(pending.back());
    pending.pop_back();
    for (const std::string_view import : transfers.imports) {
      if (definitions.contains(import)) reached.insert(import);
    }
    for (const ElfAddress target : transfers.jumps) {
      if (names.contains(target)) reached.insert(names.at(target));
    }
    for (const ElfAddress callee : transfers.calls) {
      if (names.contains(callee)) {
        reached.insert(names.at(callee));
      } else if (seen.insert(callee).second) {
        pending.push_back(callee);
      }
    }
    if (seen.size() > kMaxFunctions) return {};
  }
  return {reached.begin(), reached.end()};
}

// Analyses each address once, since allocators give one function many names.
class FunctionFinder {
 public:
  FunctionFinder(const ElfFile& file, const std::vector<SymbolTable>& tables)
      : file_(file), tables_(tables) {}

  // Call it for all, before at().
  void list(const GElf_Sym& symbol) {
    if (!is_function(symbol) || !can_decode(file_.header().e_machine, file_.word_bytes())) return;
    if (!sites_) sites_.emplace(file_, tables_);
    const ElfAddress entry{symbol.st_value};
    listed_.insert({entry, sites_->follow_leading_jumps(entry).value_or(entry)});
  }

  std::optional<Function> at(const GElf_Sym& symbol) {
    if (!is_function(symbol)) return std::nullopt;
    if (!sites_) {
      const FileOffset entry = file_.offset_of(file_.code_at({symbol.st_value}));
      return Function{.entry = entry, .probe = entry, .has_unfollowed_exit = true};
    }
    const auto [known, is_new] = analysed_.try_emplace(symbol.st_value);
    if (is_new) {
      known->second = sites_->analyse({symbol.st_value}, symbol.st_size);
      sites_->analyse_for_hook({symbol.st_value}, symbol.st_size, listed_, known->second);
    }
    return known->second;
  }

  std::vector<std::string> trace(const GElf_Sym& symbol, const Definitions& definitions) {
    return sites_ ? trace_calls(*sites_, {symbol.st_value}, definitions)
                  : std::vector<std::string>();
  }

 private:
  bool is_function(const GElf_Sym& symbol) const {
    return GELF_ST_TYPE(symbol.st_info) == STT_FUNC && !file_.code_at({symbol.st_value}).empty();
  }

  const ElfFile& file_;
  const std::vector<SymbolTable>& tables_;
  std::optional<ProbeSites> sites_;
  std::set<ElfAddress> listed_;
  std::map<uint64_t, Function> analysed_;
};

// Libraries such as libdw call ptrace only for debuggers, so only a program's import counts.
bool needs_ptrace(const SymbolTable& dynamic_symbols, bool is_program) {
  constexpr std::string_view kSanitizerMarker = "__sanitizer_get_allocated_size";
  for (size_t i = 0; i < dynamic_symbols.size(); ++i) {
    const GElf_Sym symbol = dynamic_symbols.at(i);
    const std::string_view name = dynamic_symbols.name_of(symbol, kSanitizerMarker.size() + 1);
    if (symbol.st_shndx == SHN_UNDEF ? is_program && name == "ptrace" : name == kSanitizerMarker)
      return true;
  }
  return false;
}

}  // namespace

ElfSummary inspect_file(const ElfFile& file, const InspectRequest& request,
                        const std::vector<SymbolTable>& more_symbols) {
  ElfSummary summary{.build_id = file.build_id(),
                     .is_64_bit = file.word_bytes() == 8,
                     .is_go = file.is_go(),
                     .has_interpreter = file.find_program_header(PT_INTERP) != nullptr,
                     .segments = file.segments()};
  if (const auto soname = file.dynamic_value(DT_SONAME)) {
    summary.soname = string_at(file.dynamic_strings(), *soname, NAME_MAX);
  }

  std::vector<SymbolTable> tables = SymbolTable::all_in(file);
  tables.insert(tables.end(), more_symbols.begin(), more_symbols.end());
  summary.needs_ptrace = needs_ptrace(tables.front(), summary.has_interpreter);
  Definitions definitions = find_definitions(tables, request);
  FunctionFinder finder(file, tables);
  for (const std::string& name : request.functions) finder.list(definitions[name].symbol);
  for (const std::string& name : request.functions) {
    Definition& definition = definitions[name];
    if (std::exchange(definition.is_listed_function, true)) continue;
    if (auto function = finder.at(definition.symbol)) {
      function->name = name;
      if (std::ranges::count(request.traced, name) != 0)
        function->reaches = finder.trace(definition.symbol, definitions);
      summary.functions.push_back(std::move(*function));
    }
  }
  for (const std::string& name : request.markers) {
    Definition& definition = definitions[name];
    if (definition.rank != Rank::kUndefined && !std::exchange(definition.is_listed_marker, true)) {
      summary.markers.push_back(name);
    }
  }
  summary.usdt_probes = read_usdt_probes(file, tables, request.providers);
  return summary;
}

}  // namespace alloctrace::symbolizer
