#include "cli/preload.h"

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
  return fail(ErrorKind::kNotFound, "the sampler is not installed: there is no {}",
              fmt::join(tried, " and no "));
}

void set_variable(std::vector<std::string>& environment, const std::string& name,
                  const std::string& value) {
  std::erase_if(environment,
                [&](const std::string& entry) { return entry.starts_with(name + "="); });
  environment.push_back(name + "=" + value);
}

}  // namespace

Result<std::string> find_sampler_library() {
  return find_beside_program({"lib/alloctrace/liballoctrace.so", "lib/liballoctrace.so"});
}

Result<std::string> find_sampler_drop_in() {
  return find_beside_program({"share/alloctrace/sampler.conf"});
}

Result<std::vector<std::string>> environment_with_sampler(uint64_t sample_bytes) {
  auto library = find_sampler_library();
  if (!library) return fail(library.error());
  if (library->find_first_of(" :") != std::string::npos) {
    return fail(ErrorKind::kInvalid,
                "cannot preload {}: the loader takes no path with a space or a colon in it",
                printable(*library));
  }
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  const char* others = std::getenv("LD_PRELOAD");
  if (others != nullptr && *others != '\0') *library += std::string(":") + others;
  set_variable(environment, "LD_PRELOAD", *library);
  if (sample_bytes != 0) {
    set_variable(environment, "ALLOCTRACE_SAMPLE_BYTES", std::to_string(sample_bytes));
  }
  return environment;
}

}  // namespace alloctrace::cli
