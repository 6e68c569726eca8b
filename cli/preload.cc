#include "cli/preload.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace alloctrace::cli {
namespace {

// `places` are relative to the parent of this program's folder.
Result<std::string> find_beside_program(std::initializer_list<const char*> places) {
  std::error_code error;
  const auto prefix =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  std::vector<std::string> tried;
  for (const char* place : places) {
    std::string path = prefix / place;
    if (access(path.c_str(), R_OK) == 0) return path;
    tried.push_back(printable(path));
  }
  return fail(ErrorKind::kNotFound, "liballoctrace.so is not installed: there is no {}",
              fmt::join(tried, " and no "));
}

void set_variable(std::vector<std::string>& environment, const std::string& variable) {
  const std::string start = variable.substr(0, variable.find('=') + 1);
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(start); });
  environment.push_back(variable);
}

}  // namespace

Result<std::string> find_sampler_library() {
  return find_beside_program({"lib/alloctrace/liballoctrace.so", "lib/liballoctrace.so"});
}

Result<std::string> find_sampler_drop_in() {
  return find_beside_program({"share/alloctrace/sampler.conf"});
}

// The loader takes no path with a space or a colon in it.
Result<PreloadedLibrary> PreloadedLibrary::find() {
  return find_sampler_library().map([](const std::string& found) {
    std::error_code gone;
    PreloadedLibrary library{std::filesystem::canonical(found, gone), found};
    if (found.find_first_of(" :") == std::string::npos) return library;
    library.file.reset(open(found.c_str(), O_RDONLY | O_CLOEXEC));
    library.preload_name = fmt::format("/proc/{}/fd/{}", getpid(), library.file.get());
    return library;
  });
}

std::vector<std::string> PreloadedLibrary::environment_with(const std::string& variable) const {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  const char* others = std::getenv("LD_PRELOAD");
  set_variable(environment,
               fmt::format("LD_PRELOAD={}{}{}", preload_name, others != nullptr ? ":" : "",
                           others != nullptr ? others : ""));
  if (!variable.empty()) set_variable(environment, variable);
  return environment;
}

}  // namespace alloctrace::cli
