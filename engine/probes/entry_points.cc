#include "engine/probes/entry_points.h"

#include <initializer_list>
#include <utility>

namespace alloctrace::engine {
namespace {

using Table = std::map<std::string, EntryPoint>;
using Sites = std::initializer_list<std::pair<const char*, probe_site>>;

// The numbers say which argument is which.
constexpr probe_site allocates(uint8_t size, uint8_t count = 0) {
  return {.role = ROLE_ALLOCATE, .size_argument = size, .count_argument = count};
}

constexpr probe_site reallocates(uint8_t pointer, uint8_t size, uint8_t count = 0) {
  return {ROLE_REALLOCATE, size, count, pointer};
}

constexpr probe_site kFrees{.role = ROLE_FREE, .pointer_argument = 1};
constexpr probe_site kStores{ROLE_ALLOCATE, 3, 0, 1, RESULT_STORED};
constexpr probe_site kResizes{ROLE_REALLOCATE, 2, 0, 1, RESULT_RESIZED};
constexpr probe_site kNews{.role = ROLE_ALLOCATE, .size_argument = 1, .transparent = 1};

void add(Table& table, const std::string& prefix, Family family, Sites sites) {
  for (const auto& [name, site] : sites) table[prefix + name] = {site, family};
}

void add_standard(Table& table, const std::string& prefix, Family family) {
  add(table, prefix, family,
      {{"malloc", allocates(1)},
       {"calloc", allocates(2, 1)},
       {"realloc", reallocates(1, 2)},
       {"reallocarray", reallocates(1, 3, 2)},
       {"free", kFrees},
       {"cfree", kFrees},
       {"free_sized", kFrees},
       {"free_aligned_sized", kFrees},
       {"posix_memalign", kStores},
       {"aligned_alloc", allocates(2)},
       {"memalign", allocates(2)},
       {"valloc", allocates(1)},
       {"pvalloc", allocates(1)}});
}

void add_jemalloc(Table& table, const std::string& prefix) {
  add(table, prefix, Family::kJemalloc,
      {{"mallocx", allocates(1)},
       {"rallocx", reallocates(1, 2)},
       {"xallocx", kResizes},
       {"dallocx", kFrees},
       {"sdallocx", kFrees}});
  if (!prefix.empty()) add_standard(table, prefix, Family::kJemalloc);
}

void add_tcmalloc(Table& table) {
  add_standard(table, "tc_", Family::kTcmalloc);
  add(table, "tc_", Family::kTcmalloc, {{"malloc_skip_new_handler", allocates(1)}});
  for (const std::string shape : {"", "array"}) {
    for (const char* form : {"", "_nothrow", "_aligned", "_aligned_nothrow"}) {
      table["tc_new" + shape + form] = {kNews, Family::kTcmalloc};
      table["tc_delete" + shape + form] = {kFrees, Family::kTcmalloc};
    }
    add(table, "tc_delete" + shape, Family::kTcmalloc,
        {{"_sized", kFrees}, {"_sized_aligned", kFrees}});
  }
}

// Most of mimalloc's functions come again with a heap as their first argument.
void add_mimalloc(Table& table) {
  add_standard(table, "mi_", Family::kMimalloc);
  for (const auto& [name, site] : Sites{{"malloc", allocates(1)},
                                        {"zalloc", allocates(1)},
                                        {"calloc", allocates(2, 1)},
                                        {"realloc", reallocates(1, 2)},
                                        {"rezalloc", reallocates(1, 2)},
                                        {"recalloc", reallocates(1, 3, 2)},
                                        {"mallocn", allocates(2, 1)},
                                        {"reallocn", reallocates(1, 3, 2)}}) {
    probe_site in_heap = site;
    for (__u8* argument :
         {&in_heap.size_argument, &in_heap.count_argument, &in_heap.pointer_argument}) {
      if (*argument != 0) ++*argument;
    }
    for (const char* form : {"", "_small", "_aligned", "_aligned_at"}) {
      table[std::string("mi_") + name + form] = {site, Family::kMimalloc};
      table[std::string("mi_heap_") + name + form] = {in_heap, Family::kMimalloc};
    }
  }
  probe_site new_n = kNews;
  new_n.count_argument = 2;
  add(table, "mi_", Family::kMimalloc,
      {{"free_size", kFrees},
       {"free_aligned", kFrees},
       {"free_size_aligned", kFrees},
       {"new", kNews},
       {"new_nothrow", kNews},
       {"new_aligned", kNews},
       {"new_aligned_nothrow", kNews},
       {"new_n", new_n}});
}

void add_cxx_operators(Table& table) {
  for (const std::string form :
       {"", "RKSt9nothrow_t", "St11align_val_t", "St11align_val_tRKSt9nothrow_t"}) {
    for (const char* name : {"_Znwm", "_Znam"}) table[name + form] = {kNews, Family::kAny, true};
    for (const char* name : {"_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"}) {
      table[name + form] = {kFrees, Family::kAny, true};
    }
  }
}

Table build_table() {
  Table table;
  add_standard(table, "", Family::kAny);
  add_standard(table, "__libc_", Family::kAny);
  for (const char* prefix : {"", "je_", "_rjem_"}) add_jemalloc(table, prefix);
  add_tcmalloc(table);
  add_mimalloc(table);
  add_cxx_operators(table);
  for (const char* prefix : {"", "__"}) {  // a static program may have only libc's inner names
    add(table, prefix, Family::kAny,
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
