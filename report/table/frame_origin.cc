#include "report/table/frame_origin.h"

#include <algorithm>

#include "base/text.h"
#include "report/function_names.h"

namespace alloctrace::report {

FrameOrigin origin_of(const Table& table, const Row& row, size_t depth) {
  constexpr std::array kSystemFolders{"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"};
  const DisplayFrame& frame = table.stacks.frame(row.stack.frames[depth]);
  const proto::Module& module = table.stacks.module(frame);
  if (is_runtime_module(base_name(module.path())) || is_standard_library(frame.name))
    return FrameOrigin::kRuntime;
  if (module.path() == row.largest_part().process->executable()) return FrameOrigin::kProgram;
  const bool is_of_system = std::ranges::any_of(
      kSystemFolders, [&](const char* folder) { return module.path().starts_with(folder); });
  return is_of_system || module.kind() != proto::Module::KIND_FILE ? FrameOrigin::kLibrary
                                                                   : FrameOrigin::kProgram;
}

}  // namespace alloctrace::report
