#pragma once

#include <chrono>
#include <list>

#include "base/task_thread.h"
#include "engine/mapped_module.h"
#include "symbolizer/worker.h"

namespace alloctrace::engine {

// Has unwind tables compiled and loaded, on a thread and in a worker of its own. Any thread may
// call it.
class UnwindTableLoader {
 public:
  UnwindTableLoader();

  // Parses the files that a process runs, before there is anywhere to load their tables. Each gets
  // its summary, for `symbols`, along with its table.
  void parse_ahead(pid_t pid, symbolizer::InspectRequest symbols);

  void request(const ModuleRef& code);

  // Ahead of those that nobody waits for.
  void request_urgently(const ModuleRef& code);

  // The same, and false if the table is not ready in time.
  bool await(const ModuleRef& code);

  // Reads from the file on the loader's thread, so that a hung file system cannot stop the caller.
  // Nothing if that takes too long, and at once while such a read is still under way.
  std::optional<std::string> read(const ModuleRef& code, FileOffset offset, size_t bytes);

  // It is 0 until a file has turned out to have a language runtime, and changes with each such.
  uint64_t runtimes_found() const { return runtimes_found_; }

  // Gives back the memory that only a recently loaded table is worth.
  void rest();

 private:
  struct Parsed {
    UniqueFd file;  // so that no other can take its identity
    file_key identity;
    std::vector<unwind_row> rows;
    symbolizer::ElfSummary summary;
  };

  Result<std::vector<unwind_row>> compile(MappedModule& code);
  void load(const ModuleRef& code);

  std::unique_ptr<symbolizer::Worker> worker_;
  std::list<Parsed> ahead_;
  std::vector<std::weak_ptr<MappedModule>> fresh_,
      stale_;  // loaded since the last rest, and before it
  std::atomic<bool> is_reading_ = false;
  std::atomic<uint64_t> runtimes_found_ = 0;
  TaskThread thread_;
};

}  // namespace alloctrace::engine
