#include "symbolizer/inspect_module.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "proto/naming.pb.h"
#include "symbolizer/names/candidate_files.h"

namespace alloctrace::symbolizer {

// A false symbol would put a probe inside an instruction, in every process that runs the module. So
// a debug file counts only if whoever could write it could also have written the module: it has
// that owner or ours, and is not from a root folder that has merely borrowed the module.
Result<ElfSummary> inspect_module(Worker& worker, ModuleSource source, const std::string& path,
                                  const InspectRequest& request) {
  struct stat module {};
  struct stat root {};
  if (fstat(source.fd, &module) != 0) return fail_errno("cannot hand a file to the ELF worker");
  const bool is_its_root = fstat(source.root_fd, &root) == 0 && root.st_dev == module.st_dev;
  const names::FilesByBuildId none;
  names::CandidateFiles candidates(path, is_its_root ? source.root_fd : -1, request.debug_dirs,
                                   none);
  uint32_t offered = 0;
  const auto is_trusted = [&](int fd) {
    const std::string found = candidates.path(++offered);
    const auto holds_it = [&](const std::string& folder) {
      return found.starts_with(folder + "/");
    };
    struct stat file {};
    return fstat(fd, &file) == 0 &&
           (file.st_uid == module.st_uid || file.st_uid == geteuid() || file.st_uid == 0 ||
            std::ranges::any_of(request.debug_dirs, holds_it));
  };
  return worker.inspect(source.fd, request, [&](std::string_view serialized) {
    proto::FileQuery query;
    if (!query.ParseFromString(std::string(serialized))) return UniqueFd();
    for (;; query.set_attempt(1)) {
      UniqueFd file = candidates.next(query.SerializeAsString());
      if (!file || is_trusted(file.get())) return file;
    }
  });
}

}  // namespace alloctrace::symbolizer
