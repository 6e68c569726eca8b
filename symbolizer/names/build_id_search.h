#pragma once

#include <map>
#include <memory>
#include <string>

#include "symbolizer/module_source.h"
#include "symbolizer/names/candidate_files.h"
#include "symbolizer/names/debuginfod.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer::names {

// The slow ways to a debug file, for when no usual path has it: reading the build ID of every
// file in the debug folders, then debuginfod. One serves all modules of a recording.
class BuildIdSearch {
 public:
  BuildIdSearch(const DebugSearch& search, Worker& worker)
      : search_(search), worker_(worker), debuginfod_(search.debuginfod) {}

  // Tries the ways that are left for `build_id`. True if known() has gained a file for it.
  bool search_further(const std::string& build_id);

  const FilesByBuildId& known() const { return known_; }

  // Why the search for `build_id` gave nothing, or "".
  std::string problem(const std::string& build_id) const;
  // False if a folder or a server failed. One that only lacks the file has not.
  bool was_complete(const std::string& build_id) const;

  // Keeps a wrong download from being used again.
  void refuse(const std::string& path);

 private:
  void index_directory(const std::string& directory);

  const DebugSearch& search_;
  Worker& worker_;
  std::shared_ptr<Debuginfod> debuginfod_;
  FilesByBuildId known_;
  bool has_indexed_ = false;
  std::string index_problem_;
  std::map<std::string, Result<std::string>> downloads_;  // by build ID
};

}  // namespace alloctrace::symbolizer::names
