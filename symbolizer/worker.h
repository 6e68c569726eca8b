#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "abi/unwind_rule.h"
#include "base/result.h"
#include "proto/runtime_file.pb.h"
#include "symbolizer/elf_summary.h"
#include "symbolizer/layout/elf_layout.h"
#include "symbolizer/worker/channel.h"
#include "symbolizer/worker/worker_process.h"

namespace alloctrace::symbolizer {

// Call first in main(). A worker is this same program started again: in one, this never returns.
void serve_if_worker(int argc, char** argv);

// The worker cannot open anything, so in mid-request it asks its parent for further files. The
// parent does not trust `query`, and gives an empty descriptor when it has no such file.
using FileProvider = std::function<UniqueFd(std::string_view query)>;
inline UniqueFd provide_no_file(std::string_view /*query*/) { return {}; }

struct WorkerLimits {
  std::chrono::milliseconds deadline{20'000};  // for each request but name()
  uint64_t memory_bytes = uint64_t{2} << 30;
};

// An unprivileged process that parses ELF files, which it receives as descriptors. It starts on
// first use, and again after it has crashed or passed its deadline or memory cap; the request
// that met that fails. One thread at a time may use it.
class Worker {
 public:
  Worker() = default;
  explicit Worker(const WorkerLimits& limits) : limits_(limits) {}

  // Optional: starts the process without waiting for it, so that the first request is quick.
  Status start();
  pid_t pid() const { return process_.pid(); }  // 0 while there is no process

  Result<ElfSummary> inspect(int fd, const InspectRequest& request,
                             const FileProvider& provide = provide_no_file);

  // Empty for a file without unwind information.
  Result<std::vector<unwind_row>> unwind_table(int fd);

  Result<ElfLayout> layout(int fd);

  // Empty for a file that holds no language runtime, or that cannot be read.
  proto::RuntimeFile runtime(int fd);

  // Has serve_naming() answer `request` in the worker. Time spent in `provide` does not count
  // against `deadline`. `fd` stays the caller's, and is -1 for none.
  Result<std::string> name(std::string_view request, int fd, std::chrono::milliseconds deadline,
                           const FileProvider& provide = provide_no_file);

 private:
  struct Request;

  static Result<Message> exchange(Channel& channel, const Request& request);
  Result<std::string> call(const Request& request);
  Result<std::string> call_about(int fd, MessageKind kind, std::string_view body,
                                 size_t max_answer_bytes,
                                 const FileProvider& provide = provide_no_file);

  WorkerLimits limits_;
  WorkerProcess process_;
  std::optional<Channel> channel_;
};

}  // namespace alloctrace::symbolizer
