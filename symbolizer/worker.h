#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "bpf/unwind_rule.h"
#include "symbolizer/elf_summary.h"
#include "symbolizer/worker/file_requester.h"

namespace alloctrace::symbolizer {

// Call first in main(). A worker is this same program started again: in one, this never returns.
void serve_if_worker(int argc, char** argv);

// An unprivileged process that parses ELF files, which it receives as descriptors. It starts on
// first use, and again after it has crashed or passed its deadline or memory cap; the request
// that met that fails. One thread at a time may use it.
class Worker {
 public:
  Worker();
  ~Worker();

  Result<ElfSummary> inspect(int fd, const InspectRequest& request);

  // Empty for a file without unwind information.
  Result<std::vector<unwind_row>> unwind_table(int fd);

  // Has serve_naming() answer `request` in the worker. Time spent in `provide` does not count
  // against `deadline`. The descriptors stay the caller's.
  Result<std::string> name(std::string_view request, std::span<const int> fds,
                           std::chrono::milliseconds deadline, const FileProvider& provide);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace alloctrace::symbolizer
