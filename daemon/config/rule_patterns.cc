#include "daemon/config/rule_patterns.h"

#include <absl/strings/strip.h>

#include <filesystem>

#include "base/text.h"
#include "daemon/config/config_values.h"
#include "os/cgroups.h"

namespace alloctrace::daemon {

Result<std::string> parse_cgroup_pattern(const std::string& text) {
  return parse_text(text).map([](const std::string& given) {
    absl::string_view path = given;
    if (!absl::ConsumePrefix(&path, "/sys/fs/cgroup/unified"))
      absl::ConsumePrefix(&path, "/sys/fs/cgroup");
    absl::ConsumeSuffix(&path, "/");
    const bool has_start = path.find_first_of("/*?[\\") == 0;
    return (has_start ? "" : "/") + std::string(path);
  });
}

Result<std::string> parse_container_pattern(const std::string& text) {
  return parse_text(text).map([](const std::string& given) {
    const bool is_id = given.size() == os::kContainerIdDigits &&
                       given.find_first_not_of("0123456789abcdef") == std::string::npos;
    return is_id ? given.substr(0, os::kShortContainerIdDigits) : given;
  });
}

std::optional<std::string> program_behind_link(const std::string& pattern) {
  std::error_code missing;
  if (pattern.find('/') != std::string::npos) {
    if (!pattern.starts_with('/')) return {};
    const std::string program = std::filesystem::canonical(pattern, missing);
    return missing || program == pattern ? std::nullopt : std::optional(program);
  }
  for (const char* folder :
       {"/usr/local/sbin/", "/usr/local/bin/", "/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"}) {
    const std::string program = std::filesystem::canonical(folder + pattern, missing);
    if (!missing && base_name(program) != pattern) return program;
  }
  return {};
}

}  // namespace alloctrace::daemon
