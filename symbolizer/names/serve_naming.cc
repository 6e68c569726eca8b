#include "symbolizer/names/serve_naming.h"

#include <absl/container/flat_hash_map.h>

#include "base/units.h"
#include "proto/naming.pb.h"
#include "proto/recording.pb.h"
#include "symbolizer/names/debug_files.h"
#include "symbolizer/names/demangle.h"
#include "symbolizer/names/name_text.h"
#include "symbolizer/names/parsed_file.h"
#include "symbolizer/names/perf_map.h"

namespace alloctrace::symbolizer {
namespace names {
namespace {

using proto::Module;
using proto::NamingReply;
using proto::NamingRequest;

// Appends call chains to a reply. Their text must outlive it.
class ChainWriter {
 public:
  ChainWriter(const NamingRequest& request, NamingReply& reply)
      : reply_(reply), wants_short_names_(request.wants_short_names()) {
    reply_.add_strings();
  }

  void add(const CallChain& chain) {
    reply_.add_depths(static_cast<uint32_t>(chain.size()));
    for (const SourceLocation& place : chain) {
      reply_.add_functions(intern(place.function, true));
      reply_.add_files(intern(place.file, false));
      reply_.add_lines(place.line);
      reply_.add_short_names(wants_short_names_ ? intern(place.short_name, false) : 0);
    }
  }

 private:
  uint32_t intern(std::string_view text, bool is_function) {
    if (text.empty()) return 0;
    const auto [entry, is_new] = indexes_.try_emplace({text, is_function}, reply_.strings_size());
    if (is_new) reply_.add_strings(is_function ? name_text(demangle(text)) : name_text(text));
    return entry->second;
  }

  struct Hash {
    size_t operator()(const std::pair<std::string_view, bool>& key) const {
      return std::hash<std::string_view>()(key.first);
    }
  };

  NamingReply& reply_;
  bool wants_short_names_;
  absl::flat_hash_map<std::pair<std::string_view, bool>, uint32_t, Hash> indexes_;
};

// Every source of names for one ELF module, for the length of one request.
class ModuleNames {
 public:
  ModuleNames(const NamingRequest& request, int fd, const FileProvider& parent, NamingReply& reply)
      : reply_(reply), debug_files_(parent, reply) {
    const bool read_dwarf = request.task() == NamingRequest::TASK_NAME_ELF;
    if (fd >= 0) open_module(fd, request.build_id());
    ParsedFile* module = files_.empty() ? nullptr : files_[0].file.get();
    if (module != nullptr && module->has_dwarf() && read_dwarf) {
      if (const auto dwarf = module->dwarf(); !dwarf) {
        reply_.add_problems()->set_text("its debug information is unusable: " +
                                        dwarf.error().message);
      } else {
        dwarf_ = *dwarf;
      }
    }
    if (dwarf_ == nullptr) {
      const std::string id = module != nullptr ? module->build_id() : request.build_id();
      for (auto& match : debug_files_.find_debug_files(module, id, read_dwarf)) {
        files_.push_back(std::move(match));
      }
    }
    choose_sources(read_dwarf);
  }

  CallChain find(uint64_t address) {
    CallChain chain = go_table_ != nullptr ? go_table_->find(address) : CallChain();
    if (!chain.empty()) return chain;
    if (dwarf_ != nullptr) chain = dwarf_->find(address, debug_files_);
    if (chain.empty()) chain.emplace_back();

    // A symbol has the public name, and the scope and parameters of a C++ function that DWARF
    // gives only a short name.
    std::string_view& function = chain.back().function;
    for (const DebugFiles::Match& match : files_) {
      const std::string_view symbol = match.file->symbols().find(address, function);
      if (symbol.empty()) continue;
      function = symbol;
      break;
    }
    if (function.empty()) chain.clear();
    return chain;
  }

 private:
  void open_module(int fd, const std::string& build_id) {
    auto module = ParsedFile::open(fd);
    if (module && !build_id.empty() && (*module)->build_id() != build_id) {
      module = fail(ErrorKind::kInvalid, "has changed since it was mapped");
    }
    if (module) {
      files_.push_back({std::move(*module)});
    } else {
      reply_.set_is_damaged(true);
      reply_.add_problems()->set_text("the file " + module.error().message);
    }
  }

  void choose_sources(bool read_dwarf) {
    reply_.set_was_read(!files_.empty());
    std::stable_partition(files_.begin(), files_.end(),
                          [](const auto& match) { return match.file->has_symbol_table(); });
    if (!files_.empty() && !files_[0].file->symbols().empty()) {
      const bool is_whole = files_[0].file->has_symbol_table();
      reply_.set_names(is_whole ? Module::NAMES_SYMBOL_TABLE : Module::NAMES_EXPORTED_SYMBOLS);
      reply_.set_debug_file(files_[0].number);
    }
    for (const auto& [file, number] : files_) {
      if (const Status symbols = file->check_symbol_table(); !symbols) {
        reply_.add_problems()->set_text(fmt::format(
            "{} {}", number == 0 ? "the file" : "its debug file", symbols.error().message));
      }
      if (go_table_ == nullptr) go_table_ = file->go_table();
      if (dwarf_ != nullptr || !read_dwarf || number == 0 || !file->has_dwarf()) continue;
      dwarf_ = file->dwarf().value_or(nullptr);
      if (dwarf_ != nullptr) reply_.set_debug_file(number);
    }
    if (dwarf_ != nullptr) {
      dwarf_->prepare(debug_files_);
      reply_.set_names(Module::NAMES_DWARF);
    }
    if (go_table_ != nullptr) reply_.set_names(Module::NAMES_GO_TABLE);
  }

  NamingReply& reply_;
  DebugFiles debug_files_;
  std::vector<DebugFiles::Match> files_;  // those with whole symbol tables first
  DwarfIndex* dwarf_ = nullptr;
  const GoTable* go_table_ = nullptr;
};

void name_elf(const NamingRequest& request, int fd, const FileProvider& parent,
              NamingReply& reply) {
  ModuleNames module(request, fd, parent, reply);
  ChainWriter writer(request, reply);
  for (const uint64_t address : request.addresses()) writer.add(module.find(address));
}

void name_generated_code(const NamingRequest& request, int fd, NamingReply& reply) {
  const auto& addresses = request.addresses();
  auto map = read_perf_map(fd, {addresses.data(), static_cast<size_t>(addresses.size())});
  if (!map) {
    reply.add_problems()->set_text(map.error().message);
    map = PerfMapNames();
    map->names.resize(addresses.size());
  } else if (map->was_cut) {
    reply.add_problems()->set_text(
        fmt::format("only the last {} of the perf map were read", format_bytes(kMaxPerfMapBytes)));
  } else if (!map->has_entries) {
    reply.add_problems()->set_text("the perf map has no entries");
  }
  reply.set_was_read(true);
  if (map->has_entries) reply.set_names(Module::NAMES_PERF_MAP);
  ChainWriter writer(request, reply);
  for (const auto& name : map->names) writer.add(name ? CallChain{{*name}} : CallChain());
}

}  // namespace
}  // namespace names

Result<std::string> serve_naming(std::string_view request, int fd, const FileProvider& parent) {
  proto::NamingRequest parsed;
  if (!parsed.ParseFromArray(request.data(), static_cast<int>(request.size()))) {
    return fail(ErrorKind::kInvalid, "the request for names is malformed");
  }
  proto::NamingReply reply;
  if (parsed.task() == proto::NamingRequest::TASK_READ_BUILD_ID) {
    if (const auto elf = ElfFile::open_whole(fd)) reply.set_build_id(elf->build_id());
  } else if (parsed.task() == proto::NamingRequest::TASK_NAME_GENERATED_CODE) {
    names::name_generated_code(parsed, fd, reply);
  } else {
    names::name_elf(parsed, fd, parent, reply);
  }
  return reply.SerializeAsString();
}

}  // namespace alloctrace::symbolizer
