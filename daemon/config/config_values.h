// The kinds of value that the config file and the daemon's flags hold. Letter case never matters.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/result.h"
#include "daemon/agent/policy.h"

namespace alloctrace::daemon {

template <class T>
using ValueParser = std::function<Result<T>(const std::string&)>;

ValueParser<uint64_t> number_between(uint64_t least, uint64_t most);
ValueParser<uint64_t> bytes_between(uint64_t least, uint64_t most);
ValueParser<std::chrono::milliseconds> duration_between(std::chrono::milliseconds least,
                                                        std::chrono::milliseconds most);

// "1%" is 0.01. It must be above zero, and may pass 100%.
Result<double> parse_share(const std::string& text);

Result<bool> parse_switch(const std::string& text);
Result<std::string> parse_text(const std::string& text);  // not empty, and without NUL
Result<std::string> parse_absolute_path(const std::string& text);
Result<std::string> parse_url(const std::string& text);
Result<std::string> parse_log_level(const std::string& text);
Result<Treatment> parse_treatment(const std::string& text);
Result<Attach> parse_attach(const std::string& text);

// A name or a number.
Result<uid_t> parse_user(const std::string& text);
Result<gid_t> parse_group(const std::string& text);

// A rule's conditions as people write them, turned into what the kernel says of a process.

// Also takes the folder under /sys/fs/cgroup, and a slash too many or too few at either end.
Result<std::string> parse_cgroup_pattern(const std::string& text);

// Where a path or a command's name leads, if that is through a link, as python3 and /bin/sh are.
std::optional<std::string> program_behind_link(const std::string& pattern);

}  // namespace alloctrace::daemon
