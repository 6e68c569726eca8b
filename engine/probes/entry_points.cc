#include "engine/probes/entry_points.h"

#include <initializer_list>
#include <utility>

namespace alloctrace::engine {
namespace {

using Table = std::map<std::string, EntryPoint>;
using Sites = std::initializer_list<std::pair<const char*, probe_site>>;

void add(Table& table, const std::string& prefix, allocator_family family, Sites sites) {
  for (const auto& [name, site] : sites) table[prefix + name] = {site, family};
}

Table build_table() {
  Table table;
  for (const entry_point& entry : ENTRY_POINTS)
    table[entry.name] = {entry.site, static_cast<allocator_family>(entry.family)};
  for (const char* prefix : {"", "__"}) {  // a static program may have only libc's inner names
    add(table, prefix, FAMILY_ANY,
        {{"mmap", {ROLE_MMAP}},
         {"munmap", {ROLE_MUNMAP}},
         {"mremap", {ROLE_MREMAP}},
         {"madvise", {ROLE_MADVISE}},
         {"brk", {ROLE_BRK}},
         {"shmat", {ROLE_SHMAT}},
         {"shmdt", {ROLE_SHMDT}}});
  }
  return table;
}

}  // namespace

const std::map<std::string, EntryPoint>& entry_points() {
  static const Table kTable = build_table();
  return kTable;
}

}  // namespace alloctrace::engine
