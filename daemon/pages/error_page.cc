#include "daemon/pages/error_page.h"

#include <algorithm>
#include <array>

#include "api/encoding.h"
#include "base/text.h"
#include "daemon/pages/markup.h"

namespace alloctrace::daemon {
namespace {

std::string_view title_of_status(unsigned status) {
  switch (status) {
    case 400: return "That link has a mistake";
    case 401: return "Sign in";
    case 403: return "Not allowed";
    case 404: return "Not here";
    case 429: return "The daemon is busy";
    default: return "That did not work";
  }
}

}  // namespace

bool is_from_browser(const HttpRequest& request) {
  return negotiate(request.accept, std::array{"text/plain", "text/html"}) == "text/html";
}

std::string home_address(const HttpRequest& request) {
  std::string address;
  for (auto depth = std::ranges::count(request.path, '/'); depth > 1; --depth) address += "../";
  return address.empty() ? "./" : address;
}

HttpResponse error_page(const HttpRequest& request, const Error& error, unsigned status,
                        const Alternatives& alternatives) {
  HttpResponse plain = plain_error_response(error, status);
  if (!is_from_browser(request)) {
    std::string text = *plain.body;
    for (const std::string& sentence : alternatives.sentences) text += printable(sentence) + "\n";
    for (const PageLink& link : alternatives.links)
      text += fmt::format("{}: /{}\n", printable(link.text), link.address);
    plain.body = std::make_shared<const std::string>(std::move(text));
    return plain;
  }

  const std::string home = home_address(request);
  const std::string_view title = title_of_status(plain.status);
  std::string body = fmt::format("<h1>{}</h1>\n<p>{}\n", title, as_html(error.message));
  for (const std::string& sentence : alternatives.sentences)
    body += fmt::format("<p>{}\n", as_html(sentence));
  body += "<ul>\n";
  for (const PageLink& link : alternatives.links)
    body += fmt::format("<li>{}\n", link_to(home + link.address, link.text));
  body += fmt::format("<li>{}\n</ul>\n", link_to(home, "All services"));
  HttpResponse page = bytes_response(api::kHtmlType, whole_page(title, body));
  page.status = plain.status;
  return page;
}

}  // namespace alloctrace::daemon
