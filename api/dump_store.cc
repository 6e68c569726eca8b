#include "api/dump_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/c_handle.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

namespace alloctrace::api {
namespace {

constexpr std::string_view kDumpSuffix = ".alloctrace";
constexpr std::string_view kDraftPrefix = ".draft-";
constexpr const char* kCheckpointName = ".checkpoint";

std::string dumps_folder(const std::string& state_dir) {
  return std::filesystem::path(state_dir) / "dumps";
}

std::string dump_file_name(std::string_view id) { return fmt::format("{}{}", id, kDumpSuffix); }

uint64_t modified_unix_ns(const struct stat& info) {
  return static_cast<uint64_t>(info.st_mtim.tv_sec) * 1'000'000'000 +
         static_cast<uint64_t>(info.st_mtim.tv_nsec);
}

Result<std::vector<std::string>> names_in_folder(const std::string& folder) {
  const CHandle<DIR, closedir> entries(opendir(folder.c_str()));
  if (!entries) return fail_errno("cannot read {}", printable(folder));
  std::vector<std::string> names;
  while (const dirent* entry = readdir(entries.get())) names.emplace_back(entry->d_name);
  return names;
}

}  // namespace

Result<std::vector<StoredDump>> list_dumps(const std::string& state_dir) {
  const std::string folder = dumps_folder(state_dir);
  const auto names = names_in_folder(folder);
  std::vector<StoredDump> dumps;
  if (!names && names.error().kind == ErrorKind::kNotFound) return dumps;
  if (!names) return fail(names.error());
  for (const std::string& name : *names) {
    const std::string path = fmt::format("{}/{}", folder, name);
    struct stat info {};
    if (!name.ends_with(kDumpSuffix) || lstat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) {
      continue;
    }
    dumps.push_back({name.substr(0, name.size() - kDumpSuffix.size()), path,
                     static_cast<uint64_t>(info.st_size), modified_unix_ns(info)});
  }
  std::ranges::sort(dumps, {},
                    [](const StoredDump& dump) { return std::tie(dump.written_unix_ns, dump.id); });
  return dumps;
}

Result<StoredDump> find_dump(const std::string& state_dir, std::string_view id,
                             const std::function<bool(const StoredDump&)>& is_visible) {
  const auto files = list_dumps(state_dir);
  if (!files) return fail(files.error());
  const auto file = std::find_if(files->rbegin(), files->rend(), [&](const auto& candidate) {
    return (id == "latest" || id == candidate.id) && is_visible(candidate);
  });
  if (file != files->rend()) return *file;
  return fail(ErrorKind::kNotFound, "there is no dump {}; `alloctrace dumps` lists them",
              id == "latest" ? "yet" : printable(id));
}

proto::Dump listing_of(const StoredDump& file) {
  proto::Dump listed;
  listed.set_id(printable(file.id));
  listed.set_path(printable(file.path));
  listed.set_file_bytes(file.bytes);
  listed.set_time_unix_ns(file.written_unix_ns);
  return listed;
}

std::string dump_id(uint64_t time_unix_ns, std::string_view label) {
  constexpr size_t kMaxLabelBytes = 64;
  std::string safe(label.substr(0, kMaxLabelBytes));
  std::ranges::replace_if(
      safe, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  const auto seconds = static_cast<time_t>(time_unix_ns / 1'000'000'000);
  return fmt::format("{:%Y%m%d-%H%M%S}.{:03}-{}", fmt::gmtime(seconds),
                     time_unix_ns / 1'000'000 % 1000, safe);
}

Result<DumpStore> DumpStore::open(const std::string& state_dir) {
  const std::string path = dumps_folder(state_dir);
  std::error_code error;
  std::filesystem::create_directories(state_dir, error);
  if (error) return fail(system_error(error.value(), "cannot create " + printable(state_dir)));
  if (mkdir(path.c_str(), S_IRWXU) == 0) {
    // The folder's own name must survive a reset too.
    fsync(UniqueFd(::open(state_dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  } else if (errno != EEXIST) {
    return fail_errno("cannot create {}", printable(path));
  }
  UniqueFd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return fail_errno("cannot open {}", printable(path));

  const bool shared = flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (const auto names = names_in_folder(path); names && !shared) {
    for (const std::string& name : *names) {
      if (name.starts_with(kDraftPrefix)) unlinkat(folder.get(), name.c_str(), 0);
    }
  }
  return DumpStore(state_dir, std::move(folder), shared);
}

std::string DumpStore::path_of(std::string_view id) const {
  return fmt::format("{}/{}", dumps_folder(state_dir_), dump_file_name(id));
}

// People remove or move the folder to free the disk.
Status DumpStore::reopen_if_gone() {
  std::error_code gone;
  if (std::filesystem::equivalent(path_of_fd(folder_.get()), dumps_folder(state_dir_), gone))
    return {};
  return open(state_dir_).map([this](DumpStore fresh) {
    drop_checkpoint();
    *this = std::move(fresh);
  });
}

Status DumpStore::publish(const std::string& name, std::string_view bytes) const {
  const std::string shown = printable(fmt::format("{}/{}", dumps_folder(state_dir_), name));
  const std::string draft = fmt::format("{}{}-{}", kDraftPrefix, getpid(), monotonic_ns());
  const UniqueFd file(openat(folder_.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             S_IRUSR | S_IWUSR));
  if (!file) return fail_errno("cannot write {}", shown);
  Status written = write_all(file.get(), bytes, shown);
  if (written && (fsync(file.get()) != 0 ||
                  renameat(folder_.get(), draft.c_str(), folder_.get(), name.c_str()) != 0 ||
                  fsync(folder_.get()) != 0)) {
    written = fail_errno("cannot write {}", shown);
  }
  if (!written) unlinkat(folder_.get(), draft.c_str(), 0);
  return written;
}

Status DumpStore::add(std::string_view id, std::string_view bytes) {
  return reopen_if_gone().and_then([&] { return publish(dump_file_name(id), bytes); });
}

void DumpStore::remove(std::string_view id) const {
  unlinkat(folder_.get(), dump_file_name(id).c_str(), 0);
}

void DumpStore::prune(uint64_t max_bytes, uint64_t oldest_unix_ns) {
  const auto dumps = reopen_if_gone().and_then([this] { return list_dumps(state_dir_); });
  if (!dumps) return;
  uint64_t total = 0;
  for (const StoredDump& dump : *dumps) total += dump.bytes;
  for (const StoredDump& dump : *dumps) {
    const bool over_limit = total > max_bytes && &dump != &dumps->back();
    if (!over_limit && dump.written_unix_ns >= oldest_unix_ns) break;
    remove(dump.id);
    total -= dump.bytes;
  }
}

Status DumpStore::save_checkpoint(std::string_view bytes) {
  return reopen_if_gone().and_then(
      [&] { return shared_ ? Status() : publish(kCheckpointName, bytes); });
}

void DumpStore::drop_checkpoint() const {
  if (!shared_ && unlinkat(folder_.get(), kCheckpointName, 0) == 0) fsync(folder_.get());
}

Result<std::optional<std::string>> DumpStore::adopt_checkpoint() const {
  struct stat info {};
  if (shared_ || fstatat(folder_.get(), kCheckpointName, &info, 0) != 0) return std::nullopt;
  std::string id = dump_id(modified_unix_ns(info), "checkpoint");
  if (renameat(folder_.get(), kCheckpointName, folder_.get(), dump_file_name(id).c_str()) != 0) {
    return fail_errno("cannot keep the last checkpoint as {}", printable(path_of(id)));
  }
  fsync(folder_.get());
  return id;
}

}  // namespace alloctrace::api
