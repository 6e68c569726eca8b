#include "daemon/config/config_values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <grp.h>
#include <pwd.h>

#include <filesystem>
#include <vector>

#include "base/text.h"
#include "base/units.h"

namespace alloctrace::daemon {
namespace {

constexpr double kMaxPercent = 100'000;                 // a thousand cores
constexpr size_t kAccountEntryBytes = size_t{1} << 20;  // a group's entry lists its members

std::string keyword_of(const std::string& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

Failure out_of_range(const std::string& text, const std::string& least, const std::string& most) {
  return fail(ErrorKind::kInvalid, "'{}' is not between {} and {}", printable(text), least, most);
}

template <class Entry, class Lookup>
Result<uint32_t> parse_account(const std::string& text, const char* kind, Lookup lookup,
                               uint32_t Entry::*id) {
  uint32_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number != UINT32_MAX) return number;
  if (const auto name = parse_text(text); !name) return fail(name.error());
  std::vector<char> buffer(kAccountEntryBytes);
  Entry entry{};
  Entry* found = nullptr;
  lookup(text.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) return entry.*id;
  return fail(ErrorKind::kInvalid, "there is no {} named '{}'; create it, or give a number", kind,
              printable(text));
}

}  // namespace

ValueParser<uint64_t> number_between(uint64_t least, uint64_t most) {
  return [=](const std::string& text) -> Result<uint64_t> {
    uint64_t number = 0;
    if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return number;
    return fail(ErrorKind::kInvalid, "'{}' is not a whole number from {} to {}", printable(text),
                least, most);
  };
}

ValueParser<uint64_t> bytes_between(uint64_t least, uint64_t most) {
  return [=](const std::string& text) -> Result<uint64_t> {
    auto bytes = parse_bytes(text);
    if (!bytes || (*bytes >= least && *bytes <= most)) return bytes;
    return out_of_range(text, format_bytes(least), format_bytes(most));
  };
}

ValueParser<std::chrono::milliseconds> duration_between(std::chrono::milliseconds least,
                                                        std::chrono::milliseconds most) {
  return [=](const std::string& text) -> Result<std::chrono::milliseconds> {
    const auto duration = parse_duration(text);
    if (!duration) return fail(duration.error());
    if (*duration >= least && *duration <= most) {
      return std::chrono::round<std::chrono::milliseconds>(*duration);
    }
    return out_of_range(text, format_duration(std::chrono::nanoseconds(least).count()),
                        format_duration(std::chrono::nanoseconds(most).count()));
  };
}

Result<double> parse_share(const std::string& text) {
  const std::string word = keyword_of(text);
  double percent = 0;
  // A bare 1 could mean 1% or all of it.
  if (!word.ends_with('%') || !absl::SimpleAtod(word.substr(0, word.size() - 1), &percent)) {
    return fail(ErrorKind::kInvalid, R"('{}' is not a percentage; write it like "1%" or "0.5%")",
                printable(text));
  }
  if (percent > 0 && percent <= kMaxPercent) return percent / 100;
  return fail(ErrorKind::kInvalid, "'{}' must be above 0% and at most {}%", printable(text),
              kMaxPercent);
}

Result<bool> parse_switch(const std::string& text) {
  const std::string word = keyword_of(text);
  bool on = word == "on";
  if (on || word == "off" || absl::SimpleAtob(word, &on)) return on;
  return fail(ErrorKind::kInvalid, "'{}' is neither true nor false", printable(text));
}

Result<std::string> parse_text(const std::string& text) {
  if (text.empty()) return fail(ErrorKind::kInvalid, "it is empty; leave it out instead");
  if (text.find('\0') == std::string::npos) return text;
  return fail(ErrorKind::kInvalid, "'{}' holds a NUL", printable(text));
}

Result<std::string> parse_absolute_path(const std::string& text) {
  if (text.empty() || text.starts_with('/')) return parse_text(text);
  return fail(ErrorKind::kInvalid, "'{}' must begin with /", printable(text));
}

Result<std::string> parse_url(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word.starts_with("http://") || word.starts_with("https://")) return parse_text(text);
  return fail(ErrorKind::kInvalid, "'{}' must begin with http:// or https://", printable(text));
}

Result<std::string> parse_log_level(const std::string& text) {
  const std::string word = keyword_of(text);
  for (const char* level : {"debug", "info", "warning", "warn", "error"}) {
    if (word == level) return word;
  }
  return fail(ErrorKind::kInvalid, "'{}' is not a log level; choose debug, info, warning or error",
              printable(text));
}

Result<Treatment> parse_treatment(const std::string& text) {
  const std::string word = keyword_of(text);
  if (word == "auto") return Treatment::kAuto;
  if (word == "pages") return Treatment::kPages;
  if (word == "ignore") return Treatment::kIgnore;
  return fail(ErrorKind::kInvalid, "'{}' is not a treatment; choose auto, pages or ignore",
              printable(text));
}

Result<Attach> parse_attach(const std::string& text) {
  const std::string word = keyword_of(text);
  if (word == "never") return Attach::kNever;
  if (word == "rising") return Attach::kRising;
  if (word == "always") return Attach::kAlways;
  return fail(ErrorKind::kInvalid, "'{}' is not a time to attach; choose never, rising or always",
              printable(text));
}

Result<uid_t> parse_user(const std::string& text) {
  return parse_account(text, "user", getpwnam_r, &passwd::pw_uid);
}

Result<gid_t> parse_group(const std::string& text) {
  return parse_account(text, "group", getgrnam_r, &group::gr_gid);
}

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
