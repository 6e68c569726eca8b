#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/unique_fd.h"

namespace alloctrace::proto {
class FileQuery;
}

namespace alloctrace::symbolizer::names {

// Paths of debug files that were found by other means than their names.
using FilesByBuildId = std::multimap<std::string, std::string>;

// The parent's side of the search for the debug files of one module, during one request: knows
// where they may lie, and opens them for the worker to check.
class CandidateFiles {
 public:
  CandidateFiles(std::string module_path, int root_fd, const std::vector<std::string>& debug_dirs,
                 const FilesByBuildId& known)
      : module_path_(std::move(module_path)),
        root_fd_(root_fd),
        debug_dirs_(debug_dirs),
        known_(known) {}

  // Answers a serialized proto::FileQuery. Empty when no candidate is left.
  UniqueFd next(std::string_view serialized);

  // Of a file that was handed over, numbered from 1. Empty for any other number.
  std::string path(uint32_t number) const;

 private:
  void list(const proto::FileQuery& query);
  void list_packages(const proto::FileQuery& query);
  void list_in_root(const proto::FileQuery& query, int root_fd);
  void list_in_debug_dir(const proto::FileQuery& query, const std::string& directory);

  std::string module_path_;
  int root_fd_;
  const std::vector<std::string>& debug_dirs_;
  const FilesByBuildId& known_;

  std::deque<std::pair<int, std::string>> pending_;  // a root, and a path in it
  std::set<std::pair<dev_t, ino_t>> offered_;        // in this search
  std::vector<std::string> handed_over_;
};

}  // namespace alloctrace::symbolizer::names
