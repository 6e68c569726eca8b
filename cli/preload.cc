#include "cli/preload.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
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

std::vector<std::string> own_environment() {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

std::string preload_variable(const std::string& library) {
  const char* others = std::getenv("LD_PRELOAD");
  return "LD_PRELOAD=" + library + (others != nullptr ? std::string(":") + others : "");
}

void set_variable(std::vector<std::string>& environment, const std::string& variable) {
  const std::string start = variable.substr(0, variable.find('=') + 1);
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(start); });
  environment.push_back(variable);
}

}  // namespace

// The loader takes no path with a space or a colon in it.
Result<PreloadedLibrary> PreloadedLibrary::find() {
  return find_beside_program({"lib/alloctrace/liballoctrace.so", "lib/liballoctrace.so"})
      .map([](const std::string& found) {
        std::error_code gone;
        PreloadedLibrary library{std::filesystem::canonical(found, gone), found};
        if (found.find_first_of(" :") == std::string::npos) return library;
        library.file.reset(open(found.c_str(), O_RDONLY | O_CLOEXEC));
        library.preload_name = fmt::format("/proc/{}/fd/{}", getpid(), library.file.get());
        return library;
      });
}

std::vector<std::string> PreloadedLibrary::environment_for_sampler(uint64_t sample_bytes) const {
  std::vector<std::string> environment = own_environment();
  set_variable(environment, preload_variable(preload_name));
  if (sample_bytes != 0)
    set_variable(environment, fmt::format("ALLOCTRACE_SAMPLE_BYTES={}", sample_bytes));
  return environment;
}

std::vector<std::string> PreloadedLibrary::environment_for_recorder(
    const std::string& variable) const {
  std::vector<std::string> environment = own_environment();
  set_variable(environment, variable);
  const auto own = std::ranges::find_if(
      environment, [](const std::string& entry) { return entry.starts_with("LD_PRELOAD="); });
  if (own != environment.end()) {
    own->insert(0, variable);
    environment.pop_back();
  }
  set_variable(environment, preload_variable(preload_name));
  return environment;
}

}  // namespace alloctrace::cli
