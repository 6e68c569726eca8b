#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "abi/control.h"
#include "base/held_file.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "model/events.h"
#include "symbolizer/worker.h"

namespace alloctrace::engine {

// As `stat` gives it, with the device in the kernel's own encoding.
std::optional<file_key> identify_file(int fd);
// When anything of the file last changed. Unlike its mtime, no writer can put that back.
uint64_t change_time_ns(const struct stat& info);
bool same_file(const file_key& a, const file_key& b);

// The kernel's copies of unwind tables. A table is used once a file is bound to it.
class UnwindTableStore {
 public:
  virtual Result<unwind_table> add_table(std::span<const unwind_row> rows) = 0;
  virtual void remove_table(unwind_table table) = 0;
  virtual std::optional<unwind_chunk> read_chunk(unwind_chunk_key key) const = 0;
  virtual Status bind_table(const file_key& file, unwind_table table) const = 0;
  virtual void unbind_table(const file_key& file, unwind_table table) const = 0;

 protected:
  ~UnwindTableStore() = default;
};

// The unwind table of one piece of code, here and in BPF. Any thread may use it.
class LoadedTable {
 public:
  explicit LoadedTable(UnwindTableStore& store) : store_(store) {}
  ~LoadedTable();

  // Each is true for its first caller alone.
  bool claim_request() { return !requested_.exchange(true); }
  bool claim_urgency() { return !urgent_.exchange(true); }

  bool is_ready() const { return ready_; }
  void fill(std::vector<unwind_row> rows);

  // BPF is to use the table, once it is ready, for the file that the kernel knows by `key`.
  void bind(const file_key& key);

  // False if it is not ready by then. After one such wait, no other is made.
  bool await(std::chrono::milliseconds patience);

  // When it is ready.
  unwind_rule find(FileOffset offset);
  size_t count_rows();
  std::vector<unwind_row> copy_rows();  // none if the kernel does not give them back

  // Drops the copy of the rows that is kept here. The few walks that still come this way then read
  // the kernel's.
  void shrink();

 private:
  UnwindTableStore& store_;
  std::atomic<bool> requested_ = false;
  std::atomic<bool> urgent_ = false;
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  std::condition_variable filled_;
  bool given_up_ = false;
  std::vector<unwind_row> rows_;
  std::vector<uint32_t> chunk_starts_;  // the first offset of each chunk, once shrunk
  std::optional<unwind_table> in_kernel_;
  std::deque<file_key> keys_;
};

// The perf map that a process may write for its generated code.
struct PerfMapPlace {
  UniqueFd folder;  // the process's own /tmp
  pid_t namespace_pid = 0;
  uid_t user = 0;
  uint64_t started_unix_ns = 0;
};

// What the agent keeps behind each model::Code. The public fields are set before it is shared.
class MappedModule : public model::Code {
 public:
  MappedModule(proto::Module::Kind its_kind, std::string its_path, UnwindTableStore& store)
      : Code(its_kind, std::move(its_path)), table(store) {}

  // False once the file has been written to or truncated: it is no longer what was mapped.
  bool is_intact() const;
  // Sets `file` and what tells whether it is intact.
  void hold(UniqueFd opened, const file_key& its_identity);
  size_t fingerprint() const { return fingerprint_; }

  // Parsed on first use. Every caller passes the same request.
  const Result<symbolizer::ElfSummary>& summary(symbolizer::Worker& worker,
                                                const symbolizer::InspectRequest& request);
  void offer_summary(symbolizer::ElfSummary parsed);  // of this very version of the file

  // `runtime` is set before the table is ready.
  bool has_runtime() const {
    return table.is_ready() && runtime.kind() != proto::RuntimeFile::KIND_NONE;
  }
  // The latest word on why that runtime's frames could not be read in some process.
  void set_runtime_problem(std::string why);
  std::string runtime_problem() const;

  HeldFile file;  // absent for generated code, and for a file that was not to be had
  file_key identity{};
  bool release_promptly = false;         // holding `file` keeps a device or a mount in use
  std::shared_ptr<const UniqueFd> root;  // of the first process that mapped it
  proto::Frame::Unnamed absence = proto::Frame::UNNAMED_UNSPECIFIED;
  std::string problem;  // why there is no `file`
  PerfMapPlace perf_map;
  LoadedTable table;
  proto::RuntimeFile runtime;
  uint64_t last_mapped_ns = 0;  // the module cache's

 private:
  size_t fingerprint_ = 0;
  // The file's ctime when it was last found to have that fingerprint.
  mutable std::atomic<uint64_t> checked_change_ns_ = 0;
  std::once_flag inspected_;
  Result<symbolizer::ElfSummary> summary_;
  mutable std::mutex problem_mutex_;
  std::string runtime_problem_;
};

using ModuleRef = std::shared_ptr<MappedModule>;

// The agent gives the model no other kind.
inline ModuleRef module_of(const model::CodeRef& code) {
  return std::static_pointer_cast<MappedModule>(code);
}

inline constexpr const char* kChangedSinceMapped =
    "it was overwritten or truncated after it was mapped";

}  // namespace alloctrace::engine
