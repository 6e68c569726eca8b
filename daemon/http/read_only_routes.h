#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string_view>

#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "daemon/access/work_limiter.h"
#include "daemon/http/http.h"
#include "daemon/http/page_routes.h"
#include "daemon/http/query_parameters.h"
#include "daemon/metrics/live_profile.h"
#include "daemon/metrics/scraper.h"

namespace alloctrace::daemon {

// The metrics, the profiles and the pages: all that --listen serves, and the Unix socket too. Any
// thread may call it.
class ReadOnlyRoutes {
 public:
  explicit ReadOnlyRoutes(const PageRoutes::Parts& parts) : parts_(parts), pages_(parts) {}

  static bool serves(std::string_view path);

  HttpResponse handle(const HttpRequest& request, const Caller& caller);

  // Ends the requests that are waiting for a delta.
  void close();

 private:
  Result<HttpResponse> dispatch(const HttpRequest& request, const Caller& caller);
  Status await_delta(const HttpRequest& request, const Caller& caller, uint64_t until_ns);

  // `make` takes the selection, narrowed to what the caller may see.
  Scrape::Body make_body(const Caller& caller, const Selection& selection, const Scrape& scrape,
                         const std::string& key,
                         const std::function<Result<std::string>(const Selection&)>& make);

  Result<HttpResponse> get_metrics(const HttpRequest& request, const Caller& caller);
  Result<HttpResponse> get_profile(const HttpRequest& request, const Caller& caller,
                                   ProfileKind kind);

  const PageRoutes::Parts parts_;
  PageRoutes pages_;
  ProfileLimiter limiter_;
  std::mutex mutex_;
  std::condition_variable closing_;
  bool closed_ = false;
  std::map<const WorkLimiter*, size_t> waiting_;  // for deltas, by class of caller
};

}  // namespace alloctrace::daemon
