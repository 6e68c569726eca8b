#pragma once

#include <string_view>

#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "daemon/access/work_limiter.h"
#include "daemon/dumps/dump_catalog.h"
#include "daemon/http/http.h"
#include "daemon/http/query_parameters.h"
#include "daemon/pages/host_listing.h"

namespace alloctrace::daemon {

// The front page and the HTML reports. Any thread may call it.
class PageRoutes {
 public:
  struct Parts {
    Agent& agent;
    Scraper& scraper;
    const AccessRules& access;
    DumpCatalog& dumps;
    const EndedProcesses& ended;
    WorkLimiters& limiters;
  };

  explicit PageRoutes(const Parts& parts) : parts_(parts) {}

  static bool serves(std::string_view path);

  Result<HttpResponse> handle(const HttpRequest& request, const Caller& caller);

 private:
  Result<HostListing> list_host(const Caller& caller);

  Result<HttpResponse> get_front_page(const HttpRequest& request, const Caller& caller);
  Result<HttpResponse> get_report(const HttpRequest& request, const Caller& caller);
  Result<HttpResponse> get_dump(const HttpRequest& request, const Caller& caller);
  Result<HttpResponse> lead_from_ended(const HttpRequest& request, const Caller& caller,
                                       const Selection& selection, const Error& error);

  const Parts parts_;
};

}  // namespace alloctrace::daemon
