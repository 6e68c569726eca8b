#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "abi/unwind_rule.h"
#include "base/result.h"
#include "symbolizer/elf_summary.h"
#include "symbolizer/layout/elf_layout.h"
#include "symbolizer/worker/file_requester.h"

namespace alloctrace::symbolizer {

// Call first in main(). A worker is this same program started again: in one, this never returns.
void serve_if_worker(int argc, char** argv);

struct WorkerLimits {
  std::chrono::milliseconds deadline{20'000};  // for each request but name()
  uint64_t memory_bytes = uint64_t{2} << 30;
};

// An unprivileged process that parses ELF files, which it receives as descriptors. It starts on
// first use, and again after it has crashed or passed its deadline or memory cap; the request
// that met that fails. One thread at a time may use it.
class Worker {
 public:
  Worker();
  explicit Worker(const WorkerLimits& limits);
  ~Worker();

  // Optional: starts the process without waiting for it, so that the first request is quick.
  Status start();
  pid_t pid() const;  // 0 while there is no process

  Result<ElfSummary> inspect(int fd, const InspectRequest& request);

  // Empty for a file without unwind information.
  Result<std::vector<unwind_row>> unwind_table(int fd);

  Result<ElfLayout> layout(int fd);

  // Has serve_naming() answer `request` in the worker. Time spent in `provide` does not count
  // against `deadline`. The descriptors stay the caller's.
  Result<std::string> name(std::string_view request, std::span<const int> fds,
                           std::chrono::milliseconds deadline, const FileProvider& provide);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace alloctrace::symbolizer
