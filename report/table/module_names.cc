#include "report/table/module_names.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "base/text.h"

namespace alloctrace::report {

std::vector<std::string_view> module_names(const proto::Recording& recording, int base_modules) {
  absl::flat_hash_map<std::pair<bool, std::string_view>, const proto::Module*> first_of_name;
  absl::flat_hash_set<std::string_view> ambiguous;
  for (int i = 0; i < recording.modules_size(); ++i) {
    const proto::Module& module = recording.modules(i);
    const std::string_view name = base_name(module.path());
    const bool is_of_base = i >= recording.modules_size() - base_modules;
    const proto::Module& first =
        *first_of_name.try_emplace({is_of_base, name}, &module).first->second;
    const bool is_copy = !module.build_id().empty() && module.build_id() == first.build_id();
    if (!is_copy && module.path() != first.path()) ambiguous.insert(name);
  }
  std::vector<std::string_view> names;
  names.reserve(recording.modules().size());
  for (const proto::Module& module : recording.modules()) {
    const std::string_view name = base_name(module.path());
    names.push_back(ambiguous.contains(name) ? module.path() : name);
  }
  return names;
}

}  // namespace alloctrace::report
