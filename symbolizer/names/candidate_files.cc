#include "symbolizer/names/candidate_files.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "base/text.h"
#include "proto/naming.pb.h"
#include "symbolizer/names/build_id.h"
#include "symbolizer/names/safe_open.h"

namespace alloctrace::symbolizer::names {
namespace {

using proto::FileQuery;

constexpr std::string_view kSystemDebugDir = "/usr/lib/debug";
constexpr int kOwnRoot = -1;

// With its last '/'.
std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string in_build_id_tree(std::string_view directory, std::string_view id) {
  return fmt::format("{}/.build-id/{}/{}", directory, id.substr(0, 2), id.substr(2));
}

}  // namespace

UniqueFd CandidateFiles::next(std::string_view serialized) {
  FileQuery query;
  if (!query.ParseFromArray(serialized.data(), static_cast<int>(serialized.size()))) return {};
  if (query.attempt() == 0) list(query);
  while (!pending_.empty()) {
    auto [root_fd, path] = std::move(pending_.front());
    pending_.pop_front();
    UniqueFd fd = open_elf_file(root_fd, path);
    struct stat info {};
    if (!fd || fstat(fd.get(), &info) != 0) continue;
    if (!offered_.emplace(info.st_dev, info.st_ino).second) continue;
    handed_over_.push_back(std::move(path));
    return fd;
  }
  return {};
}

std::string CandidateFiles::path(uint32_t number) const {
  return number >= 1 && number <= handed_over_.size() ? handed_over_[number - 1] : "";
}

void CandidateFiles::list(const FileQuery& query) {
  pending_.clear();
  offered_.clear();
  if (query.kind() == FileQuery::KIND_PACKAGE) return list_packages(query);
  if (root_fd_ >= 0) list_in_root(query, root_fd_);
  for (const std::string& directory : debug_dirs_) list_in_debug_dir(query, directory);
  list_in_root(query, kOwnRoot);
  for (auto [it, end] = known_.equal_range(query.build_id()); it != end; ++it) {
    pending_.emplace_back(kOwnRoot, it->second);
  }
}

void CandidateFiles::list_packages(const FileQuery& query) {
  const std::string beside_module = module_path_ + ".dwp";
  const std::string base(base_name(beside_module));
  std::vector<std::string> paths{beside_module};
  if (const std::string debug_file = path(query.referrer()); !debug_file.empty()) {
    paths.push_back(directory_of(debug_file) + base);
    paths.push_back(debug_file + ".dwp");
    if (debug_file.ends_with(".debug")) {
      paths.push_back(debug_file.substr(0, debug_file.rfind('.')) + ".dwp");
    }
  }
  paths.push_back(std::string(kSystemDebugDir) + beside_module);

  const auto add_all = [&](int root_fd) {
    for (const std::string& each : paths) pending_.emplace_back(root_fd, each);
  };
  if (root_fd_ >= 0) add_all(root_fd_);
  for (const std::string& directory : debug_dirs_) {
    pending_.emplace_back(kOwnRoot, fmt::format("{}/{}", directory, base));
    pending_.emplace_back(kOwnRoot, directory + beside_module);
  }
  add_all(kOwnRoot);
}

void CandidateFiles::list_in_root(const FileQuery& query, int root_fd) {
  const auto add = [&](std::string path) { pending_.emplace_back(root_fd, std::move(path)); };
  if (is_build_id(query.build_id())) {
    add(in_build_id_tree(kSystemDebugDir, query.build_id()) + ".debug");
  }
  const std::string& name = query.name();
  const std::string base(base_name(name));
  if (base.empty()) return;
  const std::string beside_module = directory_of(module_path_);
  if (query.kind() == FileQuery::KIND_DEBUG) {
    add(beside_module + base);
    add(beside_module + ".debug/" + base);
    add(std::string(kSystemDebugDir) + beside_module + base);
    return;
  }

  const std::string beside_referrer =
      query.referrer() == 0 ? beside_module : directory_of(path(query.referrer()));
  if (name.starts_with('/')) {
    add(name);
  } else {
    if (!query.directory().empty()) add(query.directory() + "/" + name);
    add(beside_referrer + name);
  }
  add(beside_referrer + base);
  add(beside_module + base);
}

void CandidateFiles::list_in_debug_dir(const FileQuery& query, const std::string& directory) {
  const auto add = [&](std::string path) { pending_.emplace_back(kOwnRoot, std::move(path)); };
  if (const std::string& id = query.build_id(); is_build_id(id)) {
    add(in_build_id_tree(directory, id) + ".debug");
    add(in_build_id_tree(directory, id));
    add(directory + "/" + id + "/debuginfo");
    add(directory + "/" + id + "/executable");
  }
  const std::string base(base_name(query.name()));
  if (base.empty()) return;
  add(directory + "/" + base);
  add(query.kind() == FileQuery::KIND_DEBUG ? directory + directory_of(module_path_) + base
                                            : directory + "/" + query.name());
}

}  // namespace alloctrace::symbolizer::names
