#include "daemon/metrics/scrape_query.h"

#include <absl/strings/ascii.h>

#include <limits>

#include "base/text.h"
#include "daemon/config/config_values.h"

namespace alloctrace::daemon {
namespace {

Status set_scrape_parameter(ScrapeQuery& query, const std::string& name, const std::string& text,
                            bool is_profile) {
  if (name == "pid") {
    return number_between(1, std::numeric_limits<pid_t>::max())(text).map(
        [&](uint64_t pid) { query.selection.pid = static_cast<uint32_t>(pid); });
  }
  if (name == "service") {
    return parse_text(text).map([&](const std::string& one) { query.selection.service = one; });
  }
  if (is_profile && name == "seconds") {
    return number_between(1, ScrapeQuery::kLongestDelta.count())(text).map(
        [&](uint64_t seconds) { query.delta = std::chrono::seconds(seconds); });
  }
  // Go's, which tools send out of habit.
  if (is_profile && (name == "gc" || (name == "debug" && text == "0"))) return {};
  if (is_profile && name == "debug")
    return fail(ErrorKind::kInvalid, "profiles have no text form; read them with go tool pprof");
  return fail(ErrorKind::kInvalid, "no such parameter; the parameters are {}",
              is_profile ? "pid, service and seconds" : "pid and service");
}

}  // namespace

Result<ScrapeQuery> ScrapeQuery::parse(const HttpRequest& request, Takes takes) {
  if (takes == Takes::kNothing && !request.query.empty()) {
    return fail(ErrorKind::kInvalid, "{} takes no query parameters", printable(request.path));
  }
  ScrapeQuery query;
  std::set<std::string> seen;
  for (const auto& [given, text] : request.query) {
    const std::string name = absl::AsciiStrToLower(given);
    const Status set =
        seen.insert(name).second
            ? set_scrape_parameter(query, name, text, takes == Takes::kFiltersAndSeconds)
            : fail(ErrorKind::kInvalid, "it is given twice");
    if (!set) return fail(ErrorKind::kInvalid, "{}: {}", printable(given), set.error().message);
  }
  return query;
}

}  // namespace alloctrace::daemon
