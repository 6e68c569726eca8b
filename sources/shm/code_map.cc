#include "sources/shm/code_map.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/clock.h"
#include "engine/text_copies.h"
#include "os/process.h"

namespace alloctrace::shm {
namespace {

bool is_same_mapping(const os::MappedCode& a, const os::MappedCode& b) {
  return a.start == b.start && a.end == b.end && a.offset == b.offset && a.inode == b.inode &&
         a.device == b.device;
}

bool is_same_copy(const model::CodeMapping& a, const model::CodeMapping& b) {
  return a.start == b.start && a.end == b.end && a.offset == b.offset && a.code == b.code;
}

}  // namespace

std::vector<model::CodeMapping> CodeMap::scan() {
  scanned_ns_ = monotonic_ns();
  const uint64_t initial_sp = os::read_initial_stack_pointer(static_cast<pid_t>(pid_));
  std::vector<os::MappedCode> mappings;
  bool is_same_image = false;
  static_cast<void>(
      os::read_maps_entries(static_cast<pid_t>(pid_), [&](const os::MapsEntry& entry) {
        is_same_image |=
            entry.inode == shared_inode_ && entry.path.starts_with("/memfd:alloctrace");
        if (entry.is_executable()) mappings.push_back(os::as_mapped_code(entry));
      }));
  if (!is_same_image) return {};  // or it has ended, or no longer lets us look
  initial_sp_ = initial_sp;
  std::vector<model::CodeMapping> added =
      replace_entries(std::move(mappings), {UINT64_MAX}, scanned_ns_);
  scan_took_ns_ = monotonic_ns() - scanned_ns_;
  return added;
}

// The kernel puts new mappings below the others. A later program has another initial stack pointer.
std::vector<model::CodeMapping> CodeMap::scan_lowest() {
  constexpr size_t kManyEntries = 64;
  if (entries_.size() < kManyEntries) return {};
  std::vector<os::MappedCode> mappings;
  RuntimeAddress end;
  const uint64_t now_ns = monotonic_ns();
  os::read_lowest_maps_entries(static_cast<pid_t>(pid_), [&](const os::MapsEntry& entry) {
    if (entry.is_executable()) mappings.push_back(os::as_mapped_code(entry));
    end = entry.range.end;
  });
  if (initial_sp_ == 0 || os::read_initial_stack_pointer(static_cast<pid_t>(pid_)) != initial_sp_)
    return {};
  return replace_entries(std::move(mappings), end, now_ns);
}

// A file that has since been deleted cannot be opened again, so a known mapping keeps its module.
// Anonymous memory looks the same whatever it holds, so a known copy is compared again.
std::vector<model::CodeMapping> CodeMap::replace_entries(std::vector<os::MappedCode> mappings,
                                                         RuntimeAddress end, uint64_t now_ns) {
  std::vector<Entry> entries;
  std::vector<model::CodeMapping> added;
  engine::TextCopyFinder finder(pid_, modules_, now_ns);
  for (os::MappedCode& found : mappings) {
    if (!entries.empty() && found.start < entries.back().found.end) continue;
    const Entry* known = entry_at(found.start);
    const engine::ModuleRef module = known ? engine::module_of(known->mapping.code) : nullptr;
    if (known && is_same_mapping(known->found, found) && (!module->file || module->is_intact()) &&
        (known->copies.empty() ||
         std::ranges::equal(known->copies, finder.find_in(found, module), is_same_copy))) {
      entries.push_back(*known);
    } else {
      const model::CodeMapping mapping = modules_.resolve(pid_, found, now_ns);
      std::vector<model::CodeMapping> copies = finder.find_in(found, mapping.code);
      entries.push_back({std::move(found), mapping, std::move(copies)});
      entries.back().append_to(added);
    }
  }
  const auto rest = std::ranges::partition_point(
      entries_, [&](const Entry& each) { return each.found.start < end; });
  entries.insert(entries.end(), std::move_iterator(rest), std::move_iterator(entries_.end()));
  entries_ = std::move(entries);
  return added;
}

void CodeMap::Entry::append_to(std::vector<model::CodeMapping>& mappings) const {
  mappings.push_back(mapping);
  mappings.insert(mappings.end(), copies.begin(), copies.end());
}

std::vector<model::CodeMapping> CodeMap::inherit(const CodeMap& parent) {
  entries_ = parent.entries_;
  return mappings();
}

std::vector<model::CodeMapping> CodeMap::mappings() const {
  std::vector<model::CodeMapping> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) entry.append_to(all);
  return all;
}

const CodeMap::Entry* CodeMap::entry_at(RuntimeAddress address) const {
  const auto entry = std::ranges::partition_point(
      entries_, [&](const Entry& each) { return each.found.end <= address; });
  return entry != entries_.end() && entry->found.start <= address ? &*entry : nullptr;
}

const model::CodeMapping* CodeMap::find(RuntimeAddress address) const {
  const Entry* entry = entry_at(address);
  if (entry == nullptr) return nullptr;
  for (const model::CodeMapping& copy : entry->copies) {
    if (copy.start <= address && address < copy.end) return &copy;
  }
  return &entry->mapping;
}

std::vector<model::CodeRef> CodeMap::code() const {
  std::vector<model::CodeRef> all;
  absl::flat_hash_set<const model::Code*> seen;
  for (const Entry& entry : entries_) {
    if (seen.insert(entry.mapping.code.get()).second) all.push_back(entry.mapping.code);
  }
  return all;
}

}  // namespace alloctrace::shm
