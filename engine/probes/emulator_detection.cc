#include "engine/probes/emulator_detection.h"

#include <fmt/format.h>

#include "base/deleted_path.h"
#include "base/text.h"

namespace alloctrace::engine {
namespace {

std::string_view translator_in(std::string_view path) {
  const std::string_view name = base_name(path);
  const bool is_tool =
      name.ends_with("-amd64-linux") && path.find("valgrind") != std::string_view::npos;
  if (is_tool || name.starts_with("vgpreload_core-")) return "valgrind";
  if (name == "qemu-x86_64" || name == "qemu-x86_64-static") return "QEMU";
  if (name == "libdynamorio.so") return "DynamoRIO";
  return name == "pinbin" ? "Pin" : "";
}

}  // namespace

std::string emulator_problem(const std::vector<model::CodeRef>& code) {
  for (const model::CodeRef& file : code) {
    const std::string_view translator = translator_in(without_deleted_mark(file->path));
    if (!translator.empty())
      return fmt::format("it runs under {}, where a probe would kill it", translator);
  }
  return {};
}

}  // namespace alloctrace::engine
