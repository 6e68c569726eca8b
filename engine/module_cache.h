#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <tuple>

#include "engine/mapped_module.h"
#include "sources/ebpf/perf_record.h"

namespace alloctrace::engine {

// Opens the file behind each new mapping while it can still be had, and knows a file again when
// another process maps it. The reader's thread owns it.
class ModuleCache {
 public:
  explicit ModuleCache(ebpf::Programs& programs) : programs_(programs) {}

  // `time_ns` is when the mapping was made, or found.
  model::CodeMapping resolve(uint32_t pid, const os::MappedCode& mapping, uint64_t time_ns);

  // What `pid` generates from now on is another program's code.
  void restart_process(uint32_t pid) { generated_.erase(pid); }

  // Lets go of the files that are kept only because they may be mapped again, if that was
  // not since `time_ns`. An open file keeps its disk space and its mount in use.
  void release_spare_files(uint64_t time_ns);

  uint64_t files_opened() const { return files_opened_; }

 private:
  using FileKey = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;

  ModuleRef already_open(const os::MappedCode& mapping, const std::string& path,
                         uint64_t time_ns) const;
  ModuleRef file_code(uint32_t pid, const os::MappedCode& mapping, uint64_t time_ns);
  ModuleRef generated_code(uint32_t pid);
  ModuleRef code_without_file(proto::Module::Kind kind, const std::string& path,
                              proto::Frame::Unnamed absence, const std::string& problem);
  std::shared_ptr<const UniqueFd> root_of(uint32_t pid);
  void sweep();

  ebpf::Programs& programs_;
  absl::flat_hash_map<FileKey, std::weak_ptr<MappedModule>> files_;
  // The latest version of each, by device and inode.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::weak_ptr<MappedModule>> inodes_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<MappedModule>> generated_;
  absl::flat_hash_map<std::string, std::weak_ptr<MappedModule>> without_file_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const UniqueFd>> roots_;
  std::deque<ModuleRef> spare_;
  size_t sweep_at_ = 0;
  std::atomic<uint64_t> files_opened_ = 0;
};

}  // namespace alloctrace::engine
