#include "symbolizer/names/build_id_search.h"

#include <filesystem>

#include "base/units.h"
#include "proto/naming.pb.h"
#include "symbolizer/names/build_id.h"
#include "symbolizer/names/safe_open.h"

namespace alloctrace::symbolizer::names {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxDirectoryEntries = 100'000;

std::string read_build_id(const std::string& path, Worker& worker) {
  const UniqueFd fd = open_elf_file(-1, path);
  if (!fd) return {};
  proto::NamingRequest request;
  request.set_task(proto::NamingRequest::TASK_READ_BUILD_ID);
  const auto bytes = worker.name(request.SerializeAsString(), fd.get(), std::chrono::seconds(10));
  proto::NamingReply reply;
  return bytes && reply.ParseFromString(*bytes) ? reply.build_id() : "";
}

}  // namespace

bool BuildIdSearch::search_further(const std::string& build_id) {
  if (!std::exchange(has_indexed_, true)) {
    for (const std::string& directory : search_.debug_dirs) index_directory(directory);
    if (known_.contains(build_id)) return true;
  }
  if (search_.debuginfod_urls.empty() || downloads_.contains(build_id)) return false;
  if (!debuginfod_) debuginfod_ = std::make_shared<Debuginfod>(search_);
  Result<std::string> path = debuginfod_->fetch(build_id);
  if (path && !open_elf_file(-1, *path)) {
    debuginfod_->discard(*path);
    path = fail(ErrorKind::kInvalid, "debuginfod sent a file that is not ELF");
  }
  if (path) known_.emplace(build_id, *path);
  return downloads_.emplace(build_id, std::move(path)).first->second.has_value();
}

std::string BuildIdSearch::problem(const std::string& build_id) const {
  const auto download = downloads_.find(build_id);
  if (download == downloads_.end() || download->second) return index_problem_;
  return download->second.error().message + (index_problem_.empty() ? "" : "; " + index_problem_);
}

bool BuildIdSearch::was_complete(const std::string& build_id) const {
  const auto download = downloads_.find(build_id);
  return index_problem_.empty() && (download == downloads_.end() || download->second ||
                                    download->second.error().kind == ErrorKind::kNotFound);
}

void BuildIdSearch::refuse(const std::string& path) {
  for (const auto& [build_id, download] : downloads_) {
    if (debuginfod_ && download == path) debuginfod_->discard(path);
  }
}

void BuildIdSearch::index_directory(const std::string& directory) {
  std::error_code error;
  uint64_t count = 0;
  for (fs::recursive_directory_iterator
           it(directory, fs::directory_options::skip_permission_denied, error),
       end;
       !error && it != end; it.increment(error)) {
    if (++count > kMaxDirectoryEntries) {
      index_problem_ = fmt::format("only the first {} files in {} were searched",
                                   format_count(kMaxDirectoryEntries), directory);
      return;
    }
    // The files in the folder's own tree are found by name.
    if (it.depth() == 0 && it->path().filename() == ".build-id") it.disable_recursion_pending();
    if (std::string id = read_build_id(it->path(), worker_); is_build_id(id)) {
      known_.emplace(std::move(id), it->path());
    }
  }
  if (error) index_problem_ = fmt::format("cannot search {}: {}", directory, error.message());
}

}  // namespace alloctrace::symbolizer::names
