#include "daemon/http/page_routes.h"

#include <absl/strings/ascii.h>

#include "api/encoding.h"
#include "base/text.h"
#include "daemon/access/agent_view.h"
#include "daemon/access/redaction.h"
#include "daemon/pages/error_page.h"
#include "daemon/pages/front_page.h"
#include "daemon/pages/stale_links.h"
#include "proto/recording_file.h"

namespace alloctrace::daemon {
namespace {

constexpr std::string_view kDumpsPath = "/dumps/";

Result<HttpResponse> html_report(proto::Recording recording, report::Options options,
                                 const HttpRequest& request, const Caller& caller) {
  options.format = report::Format::kHtml;
  options.home_link = home_address(request);
  if (caller.over_tcp) redact(recording, options);
  return report::render(recording, options).map([](std::string&& page) {
    return bytes_response(api::kHtmlType, std::move(page));
  });
}

// The report's options go along, and the browser keeps the fragment.
HttpResponse redirect_to_dump(const HttpRequest& request, const proto::Dump& dump) {
  NamedValues options;
  for (const auto& [given, text] : request.query) {
    const std::string name = absl::AsciiStrToLower(given);
    if (name != "pid" && name != "service") options.emplace_back(name, text.empty() ? "on" : text);
  }
  return {.status = 303, .headers = {{"Location", address_of(dump) + query_string(options)}}};
}

}  // namespace

bool PageRoutes::serves(std::string_view path) {
  return path == "/" || path == "/report" || path.starts_with(kDumpsPath);
}

Result<HttpResponse> PageRoutes::handle(const HttpRequest& request, const Caller& caller) {
  return parts_.limiters.of(caller).run([&] {
    if (request.path == "/") return get_front_page(request, caller);
    return request.path == "/report" ? get_report(request, caller) : get_dump(request, caller);
  });
}

Result<HostListing> PageRoutes::list_host(const Caller& caller) {
  const auto scrape = parts_.scraper.take(Scraper::Stacks::kNo);
  if (!scrape) return fail(scrape.error());
  const auto visible = Selection().narrow_to(caller, parts_.access, (*scrape)->snapshot);
  if (!visible) return fail(visible.error());
  HostListing host{.scrape = *scrape,
                   .dumps = parts_.dumps.list(caller),
                   .ended = parts_.ended.list(caller),
                   .is_restricted = !caller.privileged};
  for (const ProcessMetrics& process : host.scrape->snapshot.processes) {
    if (visible->has(process)) host.processes.push_back(&process);
  }
  return host;
}

Result<HttpResponse> PageRoutes::get_front_page(const HttpRequest& request, const Caller& caller) {
  const auto query = ListingQuery::parse(request.query);
  if (!query) return fail(query.error());
  return list_host(caller).map([&](const HostListing& host) {
    return bytes_response(api::kHtmlType, write_front_page(host, *query));
  });
}

Result<HttpResponse> PageRoutes::get_report(const HttpRequest& request, const Caller& caller) {
  const auto query = ScrapeQuery::parse(request, ScrapeQuery::Takes::kFiltersAndReportOptions);
  if (!query) return fail(query.error());
  const auto scrape = parts_.scraper.take(Scraper::Stacks::kNo, 0);
  if (!scrape) return fail(scrape.error());
  const auto visible = query->selection.narrow_to(caller, parts_.access, (*scrape)->snapshot);
  if (!visible) return fail(visible.error());
  std::set<pid_t> pids;
  for (const ProcessMetrics& process : (*scrape)->snapshot.processes) {
    if (visible->has(process)) pids.insert(static_cast<pid_t>(process.row.pid()));
  }
  auto dump = (pids.empty() ? visible->nothing_found() : Status()).and_then([&] {
    return dump_visible(parts_.agent, parts_.access, caller, pids);
  });
  if (dump) return html_report(*std::move(dump), query->report, request, caller);
  if (dump.error().kind != ErrorKind::kNotFound || (!visible->pid && !visible->service))
    return fail(dump.error());
  return lead_from_ended(request, caller, {visible->pid, visible->service}, dump.error());
}

// A script gets no redirect, which it might take for the running process's report.
Result<HttpResponse> PageRoutes::lead_from_ended(const HttpRequest& request, const Caller& caller,
                                                 const Selection& selection, const Error& error) {
  return list_host(caller).map([&](const HostListing& host) {
    const proto::Dump* dump = find_dump_of_death(host, selection);
    if (dump != nullptr && is_from_browser(request)) return redirect_to_dump(request, *dump);
    return error_page(request, error, 0, alternatives_to_process(host, selection));
  });
}

Result<HttpResponse> PageRoutes::get_dump(const HttpRequest& request, const Caller& caller) {
  auto query = ScrapeQuery::parse(request, ScrapeQuery::Takes::kReportOptions);
  if (!query) return fail(query.error());
  const std::string_view id = std::string_view(request.path).substr(kDumpsPath.size());
  const auto file = parts_.dumps.fetch(caller, id);
  if (!file && file.error().kind == ErrorKind::kNotFound) {
    return list_host(caller).map([&](const HostListing& host) {
      return error_page(request, file.error(), 0, alternatives_to_dump(host, id));
    });
  }
  if (!file) return fail(file.error());
  return proto::decode_recording(**file, "dump " + printable(id))
      .and_then([&](proto::Recording&& dump) {
        return html_report(std::move(dump), query->report, request, caller);
      });
}

}  // namespace alloctrace::daemon
