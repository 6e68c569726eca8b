#pragma once

#include <chrono>
#include <optional>

#include "base/result.h"
#include "daemon/http/http.h"
#include "daemon/metrics/selection.h"

namespace alloctrace::daemon {

struct ScrapeQuery {
  static constexpr std::chrono::seconds kLongestDelta{600};

  enum class Takes { kNothing, kFilters, kFiltersAndSeconds };
  static Result<ScrapeQuery> parse(const HttpRequest& request, Takes takes);

  Selection selection;
  std::optional<std::chrono::seconds> delta;
};

}  // namespace alloctrace::daemon
