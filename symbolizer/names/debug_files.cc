#include "symbolizer/names/debug_files.h"

#include <dwarf.h>

#include <climits>

#include "proto/naming.pb.h"
#include "symbolizer/names/dwarf_attributes.h"
#include "symbolizer/names/parsed_file.h"

namespace alloctrace::symbolizer::names {
namespace {

proto::FileQuery query_for(proto::FileQuery::Kind kind, std::string_view name,
                           std::string_view build_id) {
  proto::FileQuery query;
  query.set_kind(kind);
  query.set_name(std::string(name.substr(0, PATH_MAX)));
  query.set_build_id(std::string(build_id.substr(0, PATH_MAX)));
  return query;
}

Failure of_another_build(const std::string& build_id) {
  if (build_id.empty()) return fail(ErrorKind::kInvalid, "is of another build (no build ID)");
  return fail(ErrorKind::kInvalid, "is of another build (build ID {})", build_id);
}

}  // namespace

bool DebugFiles::search(proto::FileQuery query, const std::function<Result<bool>(int fd)>& accept) {
  query.set_referrer(dwarf_holder_);
  const int earlier_problems = reply_.problems_size();
  for (;; query.set_attempt(query.attempt() + 1)) {
    const UniqueFd fd = parent_(query.SerializeAsString());
    if (!fd) break;
    ++received_;
    const Result<bool> done = accept(fd.get());
    if (!done) {
      add_problem(done.error().message, received_);
    } else if (*done) {
      // Wrong files along the way have cost nothing.
      while (reply_.problems_size() > earlier_problems) reply_.mutable_problems()->RemoveLast();
      return true;
    }
  }
  if (!query.build_id().empty()) reply_.add_missing_build_ids(query.build_id());
  return false;
}

void DebugFiles::add_problem(const std::string& text, uint32_t refused_file) {
  auto& problem = *reply_.add_problems();
  problem.set_text(text);
  problem.set_refused_file(refused_file);
}

std::vector<DebugFiles::Match> DebugFiles::find_debug_files(const ParsedFile* module,
                                                            const std::string& build_id,
                                                            bool read_dwarf) {
  const auto link = module != nullptr ? module->debug_link() : ParsedFile::DebugLink{};
  std::vector<Match> matches;
  if (build_id.empty() && link.name.empty()) return matches;
  search(query_for(proto::FileQuery::KIND_DEBUG, link.name, build_id), [&](int fd) -> Result<bool> {
    const auto opened = ParsedFile::open(fd);
    if (!opened) return fail(opened.error());
    ParsedFile& file = **opened;
    if (&file == module) return false;
    if (const std::string id = file.build_id(); !id.empty() && !build_id.empty()) {
      if (id != build_id) return of_another_build(id);
    } else if (link.name.empty()) {
      return of_another_build(id);
    } else if (file.crc() != link.crc) {
      return fail(ErrorKind::kInvalid, "is of another build (its checksum differs)");
    }

    matches.push_back({*opened, received_});
    if (!file.has_dwarf()) return false;
    if (!read_dwarf) return true;
    if (const auto dwarf = file.dwarf(); !dwarf) {
      return fail(ErrorKind::kInvalid, "has unusable debug information: {}", dwarf.error().message);
    }
    dwarf_holder_ = received_;
    return true;
  });
  return matches;
}

std::optional<ElfFile> DebugFiles::find_shared_file(std::string_view name,
                                                    const std::string& build_id) {
  std::optional<ElfFile> found;
  search(query_for(proto::FileQuery::KIND_SHARED, name, build_id), [&](int fd) -> Result<bool> {
    auto elf = ElfFile::open_whole(fd);
    if (!elf) return fail(elf.error());
    if (elf->build_id() != build_id) return of_another_build(elf->build_id());
    if (const auto dwarf = elf->dwarf(); !dwarf) return fail(dwarf.error());
    found = std::move(*elf);
    return true;
  });
  if (!found) {
    add_problem(
        fmt::format("inlined calls may be left out: no usable dwz file {} was found", name));
  }
  return found;
}

// A package has no build ID, so every candidate is kept, and each unit is sought in them by its ID.
const std::vector<DebugFiles::OfferedPackage>& DebugFiles::offered_packages() {
  if (offered_packages_) return *offered_packages_;
  std::vector<OfferedPackage> offered;
  search(query_for(proto::FileQuery::KIND_PACKAGE, "", ""), [&](int fd) -> Result<bool> {
    offered.push_back({DwarfPackage::open(fd), received_});
    return false;
  });
  return offered_packages_.emplace(std::move(offered));
}

std::optional<SplitUnit> DebugFiles::find_split_unit(const ElfFile& linked, Dwarf_Die skeleton,
                                                     Packages& known) {
  const auto open_in = [&](const std::shared_ptr<const DwarfPackage>& package) {
    return SplitUnit::open(package, linked, skeleton);
  };
  for (const auto& package : known) {
    if (auto split = open_in(package)) return std::move(*split);
  }
  std::vector<std::pair<std::string, uint32_t>> refusals;
  for (const auto& [package, number] : offered_packages()) {
    auto split = package.and_then(open_in);
    if (split) {
      known.push_back(*package);
      return std::move(*split);
    }
    refusals.emplace_back(split.error().message, number);
  }
  if (auto split = find_dwo_file(linked, skeleton)) return split;
  for (const auto& [why, number] : refusals) add_problem(why, number);
  add_problem(fmt::format("inlined calls are left out: no usable {} or .dwp package was found",
                          SplitUnit::file_name(skeleton)));
  return std::nullopt;
}

std::optional<SplitUnit> DebugFiles::find_dwo_file(const ElfFile& linked, Dwarf_Die skeleton) {
  auto query = query_for(proto::FileQuery::KIND_SPLIT, SplitUnit::file_name(skeleton), "");
  query.set_directory(std::string(string_of(skeleton, DW_AT_comp_dir).substr(0, PATH_MAX)));
  std::optional<SplitUnit> found;
  search(std::move(query), [&](int fd) -> Result<bool> {
    auto split = SplitUnit::open(fd, linked, skeleton);
    if (!split) return fail(split.error());
    found = std::move(*split);
    return true;
  });
  return found;
}

}  // namespace alloctrace::symbolizer::names
