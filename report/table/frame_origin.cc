#include "report/table/frame_origin.h"

#include <algorithm>
#include <array>

#include "report/function_names.h"

namespace alloctrace::report {

FrameOrigin origin_of(const Table& table, const Row& row, size_t depth) {
  constexpr std::array kSystemFolders{"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"};
  const uint32_t frame = row.stack.frames[depth];
  if (table.stacks.is_in_runtime(frame)) return FrameOrigin::kRuntime;
  if (const DisplayFrame& shown = table.stacks.frame(frame); shown.is_managed)
    return is_in_package(shown.file) ? FrameOrigin::kLibrary : FrameOrigin::kProgram;
  const proto::Module& module = table.stacks.module(table.stacks.frame(frame));
  if (table.stacks.managed_site(row.stack)) return FrameOrigin::kLibrary;
  if (module.path() == row.largest_part().process->executable()) return FrameOrigin::kProgram;
  const bool is_of_system = std::ranges::any_of(
      kSystemFolders, [&](const char* folder) { return module.path().starts_with(folder); });
  return is_of_system || module.kind() != proto::Module::KIND_FILE ? FrameOrigin::kLibrary
                                                                   : FrameOrigin::kProgram;
}

}  // namespace alloctrace::report
