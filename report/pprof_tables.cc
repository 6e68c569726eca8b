#include "report/pprof_tables.h"

#include "report/pprof_addresses.h"

namespace alloctrace::report {

int64_t PprofTables::intern(std::string_view text) {
  const auto entry = strings_.lazy_emplace(text, [&](const auto& construct) {
    const int index = profile_.string_table_size();
    construct(profile_.add_string_table()->assign(text), index);
  });
  return entry->second;
}

// The system name stays empty, or pprof would shorten the name as if it had demangled it.
uint64_t PprofTables::function_of(std::string_view name, std::string_view file) {
  const std::pair key{intern(name), intern(file)};
  const auto [entry, added] = functions_.try_emplace(key, functions_.size() + 1);
  if (added) {
    proto::pprof::Function& function = *profile_.add_function();
    function.set_id(entry->second);
    function.set_name(key.first);
    function.set_filename(key.second);
  }
  return entry->second;
}

void PprofTables::describe(proto::pprof::ValueType& type, std::string_view name,
                           std::string_view unit) {
  type.set_type(intern(name));
  type.set_unit(intern(unit));
}

void PprofTables::add_label(proto::pprof::Sample& sample, std::string_view key,
                            std::string_view text) {
  if (text.empty()) return;
  proto::pprof::Label& label = *sample.add_label();
  label.set_key(intern(key));
  label.set_str(intern(text));
}

proto::pprof::Mapping& PprofTables::add_mapping() {
  proto::pprof::Mapping& mapping = *profile_.add_mapping();
  mapping.set_id(profile_.mapping().size());
  return mapping;
}

void PprofTables::describe(proto::pprof::Mapping& mapping, std::string_view path,
                           std::string_view build_id, proto::Module::Names names) {
  mapping.set_memory_start(pprof_mapping_start(path, build_id));
  mapping.set_memory_limit(mapping.memory_start() + kPprofMappingBytes);
  mapping.set_filename(intern(path));
  mapping.set_build_id(intern(build_id));
  // Also when frames are unnamed: pprof would look for names in whatever file has this path.
  mapping.set_has_functions(true);
  const bool dwarf = names == proto::Module::NAMES_DWARF;
  mapping.set_has_filenames(dwarf || names == proto::Module::NAMES_GO_TABLE);
  mapping.set_has_line_numbers(mapping.has_filenames());
  mapping.set_has_inline_frames(dwarf);
}

}  // namespace alloctrace::report
