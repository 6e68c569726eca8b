// Text that a process has copied onto other memory at the same address, to get huge pages.
//
// The kernel then knows no file for it, and it looks like generated code. It gets its file's names
// and unwind rules only once its bytes have been compared with the file's. There are two ways:
//
// - A scan of /proc reads the process's memory. The files to try are the executable and those that
//   are mapped on either side, since the rest of a loaded file stays where it was.
// - BPF sends a sample of the code, so the process need not live until the tracer looks. The file
//   to try is the one that the new mapping replaced. BPF defers its walks through such memory until
//   it has been told the outcome.
#pragma once

#include <optional>
#include <vector>

#include "abi/events.h"
#include "engine/module_cache.h"
#include "engine/unwind_table_loader.h"
#include "model/address_spaces.h"

namespace alloctrace::engine {

// `code` is what `mapping` was resolved to.
bool may_hold_text_copy(const os::MappedCode& mapping, const model::CodeRef& code);

// For one scan of a process. It reads nothing until it is asked.
class TextCopyFinder {
 public:
  TextCopyFinder(uint32_t pid, ModuleCache& modules, uint64_t time_ns);
  ~TextCopyFinder();

  // The parts of `mapping` that are copies. `code` is what it was resolved to.
  std::vector<model::CodeMapping> find_in(const os::MappedCode& mapping,
                                          const model::CodeRef& code);

 private:
  struct Process;

  const uint32_t pid_;
  ModuleCache& modules_;
  const uint64_t time_ns_;
  std::unique_ptr<Process> process_;
};

// Gives the sampled memory its file back if the bytes agree. Returns what BPF is to know of that
// memory, or nothing if that cannot be told yet.
std::optional<text_copy> apply_code_sample(const code_sample_event& sample,
                                           model::AddressSpaces& spaces, UnwindTableLoader& tables);

}  // namespace alloctrace::engine
