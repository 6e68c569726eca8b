#include "daemon/http/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <poll.h>

namespace alloctrace::daemon {

bool HttpRequest::client_has_left() const {
  pollfd watched{.fd = connection, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

std::string_view negotiate(std::string_view header, std::span<const char* const> offered) {
  std::string_view best = offered.front();
  double best_quality = 0;
  const std::string lowered = absl::AsciiStrToLower(std::string(header));
  for (const absl::string_view range : absl::StrSplit(lowered, ',')) {
    const std::vector<absl::string_view> parts = absl::StrSplit(range, ';');
    double quality = 1;
    for (absl::string_view part : parts) {
      part = absl::StripAsciiWhitespace(part);
      if (absl::ConsumePrefix(&part, "q=") && !absl::SimpleAtod(part, &quality)) quality = 0;
    }
    absl::string_view type = absl::StripAsciiWhitespace(parts.front());
    if (type == "application/protobuf") type = "application/x-protobuf";
    for (const char* candidate : offered) {
      if (type == candidate && quality > best_quality) {
        best = candidate;
        best_quality = quality;
      }
    }
  }
  return best;
}

}  // namespace alloctrace::daemon
