#include "engine/module_cache.h"

#include <absl/hash/hash.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "base/clock.h"
#include "base/deleted_path.h"
#include "base/files.h"
#include "base/in_root.h"
#include "base/private_mount.h"
#include "base/text.h"
#include "engine/runtimes/runtime_code.h"
#include "os/process.h"
#include "os/vdso.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kSpareFiles = 256;
constexpr uint64_t kSpareFileNs = 15'000'000'000;
constexpr uint64_t kRemovableSpareFileNs = 1'000'000'000;

bool is_from_kernel(std::string_view path) {
  return path == "[vdso]" || path == "[vsyscall]" || path.starts_with("[uprobes");
}

// Runtimes that map their code twice, once writable, use these.
bool may_be_shared_memory(std::string_view path) {
  return path.starts_with("/memfd:") || path.starts_with("/dev/zero") ||
         path.starts_with("/SYSV") || path.starts_with("/anon_hugepage");
}

bool is_elf(int fd) {
  std::array<char, SELFMAG> magic{};
  return pread(fd, magic.data(), SELFMAG, 0) == SELFMAG &&
         std::memcmp(magic.data(), ELFMAG, SELFMAG) == 0;
}

// To be preempted between the two clocks would shift the result, so then they are read again.
uint64_t as_unix_ns(uint64_t time_ns) {
  constexpr uint64_t kCloseEnoughNs = 100'000;
  constexpr int kMaxTries = 8;
  for (int tries = 1;; ++tries) {
    const uint64_t before_ns = monotonic_ns();
    const uint64_t now_ns = unix_ns();
    if (monotonic_ns() - before_ns < kCloseEnoughNs || tries == kMaxTries)
      return now_ns - (before_ns - time_ns);
  }
}

// A time stamp in the future is only a wrong clock.
bool written_since(const file_key& file, uint64_t time_ns) {
  return file.modified_ns > as_unix_ns(time_ns) && file.modified_ns <= unix_ns();
}

// A writer may have put the mtime back. Deleting or renaming a file moves its ctime as well, and
// changes nothing in it.
bool changed_in_place_since(int fd, std::string_view path, uint64_t time_ns) {
  struct stat info {};
  if (fstat(fd, &info) != 0 || info.st_nlink != 1 ||
      !written_since({.modified_ns = change_time_ns(info)}, time_ns)) {
    return false;
  }
  std::error_code failed;
  return base_name(printable(std::filesystem::read_symlink(path_of_fd(fd), failed).native())) ==
         base_name(path);
}

template <class Map>
void erase_expired(Map& map) {
  absl::erase_if(map, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace

model::CodeMapping ModuleCache::resolve(uint32_t pid, const os::MappedCode& mapping,
                                        uint64_t time_ns) {
  const std::lock_guard lock(mutex_);
  sweep();
  if (is_from_kernel(mapping.path)) {
    return {mapping.start, mapping.end, FileOffset{},
            code_without_file(proto::Module::KIND_VDSO, mapping.path, {}, "")};
  }
  if (ModuleRef file = mapping.inode != 0 ? file_code(pid, mapping, time_ns) : nullptr) {
    file->last_mapped_ns = time_ns;
    return {mapping.start, mapping.end, mapping.offset, std::move(file)};
  }
  return {mapping.start, mapping.end, FileOffset{mapping.start.value}, generated_code(pid)};
}

// An inode's number cannot pass to another file while we hold it open, which saves the way through
// /proc. Where a device's numbers are not unique, as on btrfs, `stat` has given another device than
// the kernel's record does, and nothing is found.
ModuleRef ModuleCache::already_open(const os::MappedCode& mapping, const std::string& path,
                                    uint64_t time_ns) const {
  const auto found = inodes_.find(std::pair(mapping.device, mapping.inode));
  ModuleRef code = found != inodes_.end() ? found->second.lock() : nullptr;
  if (!code || code->path != path || !code->is_intact() || written_since(code->identity, time_ns))
    return nullptr;
  return code;
}

// Null for shared memory that holds generated code.
ModuleRef ModuleCache::file_code(uint32_t pid, const os::MappedCode& mapping, uint64_t time_ns) {
  const std::string path = printable(without_deleted_mark(mapping.path));
  if (ModuleRef code = already_open(mapping, path, time_ns)) return code;
  // Before the file, in case the process ends between the two.
  const UniqueFd mount_namespace = os::open_mount_namespace(static_cast<pid_t>(pid));
  auto file = os::open_mapped_file(static_cast<pid_t>(pid), mapping);
  if (may_be_shared_memory(path) && !(file && is_elf(file->get()))) return nullptr;
  const auto identity = file ? identify_file(file->get()) : std::nullopt;
  if (!identity) {
    return code_without_file(proto::Module::KIND_FILE, path, proto::Frame::UNNAMED_FILE_UNAVAILABLE,
                             file ? "it could not be read" : file.error().message);
  }
  if (written_since(*identity, time_ns) || changed_in_place_since(file->get(), path, time_ns)) {
    return code_without_file(proto::Module::KIND_FILE, path, proto::Frame::UNNAMED_FILE_DAMAGED,
                             kChangedSinceMapped);
  }

  auto& known = files_[{identity->device, identity->inode, identity->bytes, identity->modified_ns}];
  if (ModuleRef code = known.lock(); code && code->is_intact()) return code;
  const bool mount_is_free = move_to_private_mount(*file, mount_namespace);
  if (!*file) {
    return code_without_file(proto::Module::KIND_FILE, path, proto::Frame::UNNAMED_FILE_UNAVAILABLE,
                             "it could not be opened");
  }
  auto code = std::make_shared<MappedModule>(proto::Module::KIND_FILE, path, tables_);
  code->release_promptly = !mount_is_free || is_on_removable_storage(file->get());
  code->hold(std::move(*file), *identity);
  code->key = absl::HashOf(path, identity->device, identity->inode, identity->bytes,
                           identity->modified_ns, code->fingerprint());
  code->root = root_of(pid, *code, mount_namespace);
  code->table.bind(*identity);  // right on most file systems; elsewhere BPF will tell its key
  known = code;
  inodes_[{identity->device, identity->inode}] = code;
  ++files_opened_;
  auto& spares = code->release_promptly ? removable_spares_ : spares_;
  if (spares.size() == kSpareFiles) spares.pop_front();
  spares.push_back(code);
  return code;
}

ModuleRef ModuleCache::generated_code(uint32_t pid) {
  if (ModuleRef code = generated_[pid].lock()) return code;
  auto code = std::make_shared<MappedModule>(proto::Module::KIND_ANONYMOUS, "[anon]", tables_);
  code->key = absl::HashOf(pid, monotonic_ns());  // no other process has this code
  const auto process = static_cast<pid_t>(pid);
  const auto status = os::read_status(process);
  const UniqueFd mount_namespace = os::open_mount_namespace(process);
  UniqueFd folder = open_in_root(os::open_root(process).get(), "/tmp", O_PATH);
  if (status && folder) {
    move_to_private_mount(folder, mount_namespace);
    code->perf_map = {std::move(folder), status->namespace_pid, status->user,
                      status->started_unix_ns};
  }
  generated_[pid] = code;
  return code;
}

ModuleRef ModuleCache::code_without_file(proto::Module::Kind kind, const std::string& path,
                                         proto::Frame::Unnamed absence,
                                         const std::string& problem) {
  auto& known = without_file_[path + '\n' + problem];
  if (ModuleRef code = known.lock()) return code;
  auto code = std::make_shared<MappedModule>(kind, path, tables_);
  code->key = absl::HashOf(kind, path);
  code->absence = absence;
  code->problem = problem;
  known = code;
  return code;
}

std::shared_ptr<const UniqueFd> ModuleCache::root_of(uint32_t pid, const MappedModule& code,
                                                     const UniqueFd& mount_namespace) {
  UniqueFd root = os::open_root(static_cast<pid_t>(pid));
  struct statx info {};
  if (!root || statx(root.get(), "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &info) != 0) {
    return nullptr;
  }
  // Processes with another root may go on using the file long after this one has ended.
  const uint64_t device = identify_file(root.get()).value_or(file_key()).device;
  if (device != code.identity.device && is_on_removable_storage(root.get())) return nullptr;

  // The key of a root that has moved to a private mount can pass to another mount.
  auto& known = roots_[{info.stx_mnt_id, info.stx_ino}];
  if (auto shared = known.lock();
      shared && identify_file(shared->get()).value_or(file_key()).device == device)
    return shared;
  move_to_private_mount(root, mount_namespace);
  if (!root) return nullptr;
  auto shared = std::make_shared<const UniqueFd>(std::move(root));
  known = shared;
  return shared;
}

ModuleRef ModuleCache::native_vdso() {
  const std::lock_guard lock(mutex_);
  if (native_vdso_) return native_vdso_;
  native_vdso_ = std::make_shared<MappedModule>(proto::Module::KIND_VDSO, "[vdso]", tables_);
  auto copy = os::copy_vdso(getpid());
  if (const auto identity = copy ? identify_file(copy->get()) : std::nullopt)
    native_vdso_->hold(std::move(*copy), *identity);
  return native_vdso_;
}

std::shared_ptr<RuntimeCode> ModuleCache::new_runtime_code(std::string language) {
  return std::make_shared<RuntimeCode>(std::move(language), tables_);
}

void ModuleCache::restart_process(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  generated_.erase(pid);
}

bool ModuleCache::has_removable_spares() const {
  const std::lock_guard lock(mutex_);
  return !removable_spares_.empty();
}

void ModuleCache::release_removable_spares() {
  const std::lock_guard lock(mutex_);
  removable_spares_.clear();
}

void ModuleCache::release_spare_files(uint64_t now_ns) {
  const std::lock_guard lock(mutex_);
  const auto unmapped_for = [now_ns](uint64_t ns) {
    return [=](const ModuleRef& code) { return code->last_mapped_ns + ns < now_ns; };
  };
  std::erase_if(removable_spares_, unmapped_for(kRemovableSpareFileNs));
  if (now_ns < next_release_ns_) return;
  std::erase_if(spares_, unmapped_for(kSpareFileNs));
  next_release_ns_ = now_ns + kSpareFileNs / 4;
}

void ModuleCache::release_all_spare_files() {
  const std::lock_guard lock(mutex_);
  spares_.clear();
  removable_spares_.clear();
}

void ModuleCache::sweep() {
  const auto entries = [this] { return files_.size() + generated_.size() + without_file_.size(); };
  if (entries() < sweep_at_) return;
  erase_expired(files_);
  erase_expired(inodes_);
  erase_expired(generated_);
  erase_expired(without_file_);
  erase_expired(roots_);
  sweep_at_ = 2 * entries() + 1024;
}

}  // namespace alloctrace::engine
