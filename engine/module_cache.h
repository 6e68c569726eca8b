#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>

#include "engine/mapped_module.h"
#include "os/process_maps.h"

namespace alloctrace::engine {

class RuntimeCode;

// Opens the file behind each new mapping while it can still be had, and knows a file again when
// another process maps it. Files and folders are held through private mounts, so that `umount`
// never has to wait for the tracer. Any thread may call it.
class ModuleCache {
 public:
  explicit ModuleCache(UnwindTableStore& tables) : tables_(tables) {}

  // `time_ns` is when the mapping was made, or found.
  model::CodeMapping resolve(uint32_t pid, const os::MappedCode& mapping, uint64_t time_ns);

  // A copy of the tracer's own, which every 64-bit process has too. It serves only for its unwind
  // rules, and has no file if it could not be read.
  ModuleRef native_vdso();

  std::shared_ptr<RuntimeCode> new_runtime_code(std::string language);

  // What `pid` generates from now on is another program's code.
  void restart_process(uint32_t pid);

  // A spare file is one that is kept only because it may be mapped again. It keeps its disk space
  // and its file system in use. This lets go of those that have not been mapped lately.
  void release_spare_files(uint64_t now_ns);
  void release_all_spare_files();

  // Those on removable storage are kept for only a second.
  bool has_removable_spares() const;
  void release_removable_spares();

  uint64_t files_opened() const { return files_opened_; }

 private:
  using FileKey = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;

  ModuleRef already_open(const os::MappedCode& mapping, const std::string& path,
                         uint64_t time_ns) const;
  ModuleRef file_code(uint32_t pid, const os::MappedCode& mapping, uint64_t time_ns);
  ModuleRef generated_code(uint32_t pid);
  ModuleRef code_without_file(proto::Module::Kind kind, const std::string& path,
                              proto::Frame::Unnamed absence, const std::string& problem);
  std::shared_ptr<const UniqueFd> root_of(uint32_t pid, const MappedModule& code,
                                          const UniqueFd& mount_namespace);
  void sweep();

  UnwindTableStore& tables_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<FileKey, std::weak_ptr<MappedModule>> files_;
  // The latest version of each, by device and inode.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::weak_ptr<MappedModule>> inodes_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<MappedModule>> generated_;
  absl::flat_hash_map<std::string, std::weak_ptr<MappedModule>> without_file_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const UniqueFd>> roots_;
  ModuleRef native_vdso_;
  std::deque<ModuleRef> spares_;
  std::deque<ModuleRef> removable_spares_;
  uint64_t next_release_ns_ = 0;
  size_t sweep_at_ = 0;
  std::atomic<uint64_t> files_opened_ = 0;
};

}  // namespace alloctrace::engine
