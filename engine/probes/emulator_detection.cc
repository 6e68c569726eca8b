#include "engine/probes/emulator_detection.h"

#include <fmt/format.h>

#include "base/deleted_path.h"
#include "base/text.h"

namespace alloctrace::engine {
namespace {

std::string_view emulator_in(std::string_view path) {
  std::string_view name = base_name(path);
  if (name.starts_with("memfd:")) name.remove_prefix(sizeof "memfd:" - 1);
  const bool is_tool =
      name.ends_with("-amd64-linux") && path.find("valgrind") != std::string_view::npos;
  if (is_tool || name.starts_with("vgpreload_core-")) return "valgrind";
  if (name == "qemu-x86_64" || name == "qemu-x86_64-static") return "QEMU";
  if (name == "libdynamorio.so") return "DynamoRIO";
  if (name.starts_with("frida-agent") || name.find("frida-gadget") != std::string_view::npos)
    return "Frida";
  if (name.starts_with("libfunchook.so")) return "funchook";
  if (name.starts_with("libdobby.so")) return "Dobby";
  return name == "pinbin" ? "Pin" : "";
}

}  // namespace

std::string emulator_problem(const std::vector<model::CodeRef>& code) {
  for (const model::CodeRef& file : code) {
    const std::string_view emulator = emulator_in(without_deleted_mark(file->path));
    if (!emulator.empty())
      return fmt::format("it runs under {}, where a probe would kill it", emulator);
  }
  return {};
}

}  // namespace alloctrace::engine
