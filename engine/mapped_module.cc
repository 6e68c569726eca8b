#include "engine/mapped_module.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/files.h"
#include "symbolizer/inspect_module.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxKeys = 16;  // a key changes with the file's time stamp

unwind_rule rule_at(std::span<const unwind_row> rows, FileOffset offset) {
  const auto after = std::ranges::upper_bound(rows, offset.value, {}, &unwind_row::file_offset);
  return after == rows.begin() ? unwind_rule{} : std::prev(after)->rule;
}

uint64_t in_nanoseconds(timespec time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

// Of both ends of the file, which have its build ID and the last of its names.
size_t fingerprint_of(int fd, uint64_t file_bytes) {
  constexpr size_t kEndBytes = 16 << 10;
  const uint64_t last = file_bytes - std::min<uint64_t>(file_bytes, kEndBytes);
  return std::hash<std::string>()(read_at_most(fd, 0, kEndBytes) +
                                  read_at_most(fd, last, kEndBytes));
}

}  // namespace

uint64_t change_time_ns(const struct stat& info) { return in_nanoseconds(info.st_ctim); }

std::optional<file_key> identify_file(int fd) {
  struct stat info {};
  if (fstat(fd, &info) != 0) return std::nullopt;
  return file_key{
      .inode = info.st_ino,
      .bytes = static_cast<uint64_t>(info.st_size),
      .modified_ns = in_nanoseconds(info.st_mtim),
      .device = uint64_t{major(info.st_dev)} << 20 | minor(info.st_dev),
  };
}

bool same_file(const file_key& a, const file_key& b) {
  return a.inode == b.inode && a.bytes == b.bytes && a.modified_ns == b.modified_ns &&
         a.device == b.device;
}

LoadedTable::~LoadedTable() {
  if (!in_kernel_) return;
  for (const file_key& key : keys_) store_.unbind_table(key, *in_kernel_);
  store_.remove_table(*in_kernel_);
}

// Where the kernel has no room for a table or a key, BPF goes on handing those walks to the
// daemon: slower, and as right.
void LoadedTable::fill(std::vector<unwind_row> rows) {
  const auto added = store_.add_table(rows);
  const std::lock_guard lock(mutex_);
  rows_ = std::move(rows);
  if (added) {
    in_kernel_ = *added;
    for (const file_key& key : keys_) static_cast<void>(store_.bind_table(key, *added));
  }
  ready_ = true;
  filled_.notify_all();
}

void LoadedTable::bind(const file_key& key) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::none_of(keys_, [&](const file_key& known) { return same_file(known, key); })) {
    keys_.push_back(key);
  }
  if (keys_.size() > kMaxKeys) {
    if (in_kernel_) store_.unbind_table(keys_.front(), *in_kernel_);
    keys_.pop_front();
  }
  if (in_kernel_) static_cast<void>(store_.bind_table(key, *in_kernel_));
}

bool LoadedTable::await(std::chrono::milliseconds patience) {
  if (ready_) return true;
  std::unique_lock lock(mutex_);
  if (!given_up_) given_up_ = !filled_.wait_for(lock, patience, [this] { return ready_.load(); });
  return ready_;
}

unwind_rule LoadedTable::find(FileOffset offset) {
  const std::lock_guard lock(mutex_);
  const auto after = std::ranges::upper_bound(chunk_starts_, offset.value);
  if (after == chunk_starts_.begin() || !in_kernel_) return rule_at(rows_, offset);
  const auto index = static_cast<uint32_t>(after - chunk_starts_.begin() - 1);
  const auto chunk = store_.read_chunk({in_kernel_->id, index});
  if (!chunk) return {.kind = UNWIND_UNSUPPORTED};
  return rule_at({chunk->rows, std::min<size_t>(UNWIND_CHUNK_ROWS,
                                                in_kernel_->rows - index * UNWIND_CHUNK_ROWS)},
                 offset);
}

size_t LoadedTable::count_rows() {
  const std::lock_guard lock(mutex_);
  return in_kernel_ ? in_kernel_->rows : rows_.size();
}

std::vector<unwind_row> LoadedTable::copy_rows() {
  const std::lock_guard lock(mutex_);
  if (chunk_starts_.empty() || !in_kernel_) return rows_;
  std::vector<unwind_row> rows;
  for (uint32_t index = 0; index < chunk_starts_.size(); ++index) {
    const auto chunk = store_.read_chunk({in_kernel_->id, index});
    if (!chunk) return {};
    rows.insert(rows.end(), std::begin(chunk->rows), std::end(chunk->rows));
  }
  rows.resize(in_kernel_->rows);
  return rows;
}

void LoadedTable::shrink() {
  const std::lock_guard lock(mutex_);
  if (!in_kernel_) return;
  for (size_t i = 0; i < rows_.size(); i += UNWIND_CHUNK_ROWS)
    chunk_starts_.push_back(rows_[i].file_offset);
  rows_ = std::vector<unwind_row>();
}

void MappedModule::hold(UniqueFd opened, const file_key& its_identity) {
  identity = its_identity;
  struct stat info {};
  if (fstat(opened.get(), &info) == 0) checked_change_ns_ = change_time_ns(info);
  fingerprint_ = fingerprint_of(opened.get(), identity.bytes);
  file = HeldFile(std::move(opened));
}

// `cp -p` and `rsync --inplace` put the mtime back. The ctime also moves when the file is deleted
// or renamed, so then the contents decide.
bool MappedModule::is_intact() const {
  const auto now = file.status();
  if (!now || static_cast<uint64_t>(now->st_size) != identity.bytes ||
      in_nanoseconds(now->st_mtim) != identity.modified_ns) {
    return false;
  }
  if (change_time_ns(*now) == checked_change_ns_) return true;
  if (fingerprint_of(file.open().get(), identity.bytes) != fingerprint_) return false;
  checked_change_ns_ = change_time_ns(*now);
  return true;
}

void MappedModule::set_runtime_problem(std::string why) {
  const std::lock_guard lock(problem_mutex_);
  runtime_problem_ = std::move(why);
}

std::string MappedModule::runtime_problem() const {
  const std::lock_guard lock(problem_mutex_);
  return runtime_problem_;
}

void MappedModule::offer_summary(symbolizer::ElfSummary parsed) {
  std::call_once(inspected_, [&] { summary_ = std::move(parsed); });
}

const Result<symbolizer::ElfSummary>& MappedModule::summary(
    symbolizer::Worker& worker, const symbolizer::InspectRequest& request) {
  std::call_once(inspected_, [&] {
    if (!file) {
      summary_ = fail(Error{ErrorKind::kNotFound, problem});
      return;
    }
    const UniqueFd opened = file.open();
    summary_ =
        symbolizer::inspect_module(worker, {opened.get(), root ? root->get() : -1}, path, request);
    if (!is_intact()) summary_ = fail(Error{ErrorKind::kInvalid, kChangedSinceMapped});
  });
  return summary_;
}

}  // namespace alloctrace::engine
