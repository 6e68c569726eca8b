// The errors of the read-only routes: a page with a way home for a browser, and text for others.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/http/http.h"

namespace alloctrace::daemon {

struct PageLink {
  std::string address;  // relative to the front page
  std::string text;
};

// What an error offers in place of what was asked for.
struct Alternatives {
  std::vector<std::string> sentences;
  std::vector<PageLink> links;
};

bool is_from_browser(const HttpRequest& request);

// The front page, relative to the page that was asked for.
std::string home_address(const HttpRequest& request);

// With the status that suits the error's kind, unless one is given.
HttpResponse error_page(const HttpRequest& request, const Error& error, unsigned status = 0,
                        const Alternatives& alternatives = {});

}  // namespace alloctrace::daemon
