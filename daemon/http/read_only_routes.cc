#include "daemon/http/read_only_routes.h"

#include <algorithm>
#include <array>

#include "api/encoding.h"
#include "base/clock.h"
#include "base/text.h"
#include "daemon/config/listen_settings.h"
#include "daemon/metrics/metrics_text.h"
#include "daemon/pages/error_page.h"
#include "proto/gzip.h"

namespace alloctrace::daemon {
namespace {

using Stacks = Scraper::Stacks;
using Takes = ScrapeQuery::Takes;

constexpr std::string_view kProfilesPath = "/debug/pprof/";
constexpr size_t kMaxDeltasWaiting = 8;  // each holds a snapshot
// Well inside Prometheus's usual timeout of 10 s.
constexpr std::chrono::seconds kSiteNamingTimeout{2};
constexpr std::chrono::milliseconds kHangUpCheckPeriod{500};

// Compressing is a sixth of a scrape's cost, and saves nothing within a host.
proto::Effort effort_for(const HttpRequest& request, const Caller& caller) {
  const bool nearby = !caller.over_tcp || SocketAddress::of_peer(request.connection).is_loopback();
  return nearby ? proto::Effort::kNone : proto::Effort::kLeast;
}

}  // namespace

bool ReadOnlyRoutes::serves(std::string_view path) {
  return PageRoutes::serves(path) || path == "/metrics" || path == "/debug/pprof" ||
         path.starts_with(kProfilesPath);
}

HttpResponse ReadOnlyRoutes::handle(const HttpRequest& request, const Caller& caller) {
  if (request.method != "GET") {
    HttpResponse refusal = plain_error_response(
        {ErrorKind::kInvalid,
         fmt::format("this is read-only: it takes GET, not {}", request.method)},
        405);
    refusal.headers.emplace_back("Allow", "GET, HEAD");
    return refusal;
  }
  if (request.body_too_large) {
    return plain_error_response({ErrorKind::kLimit, "this takes no request body"}, 413);
  }
  auto response = dispatch(request, caller);
  return response ? *std::move(response) : error_page(request, response.error());
}

Result<HttpResponse> ReadOnlyRoutes::dispatch(const HttpRequest& request, const Caller& caller) {
  const std::string_view path = request.path;
  if (PageRoutes::serves(path)) return pages_.handle(request, caller);
  if (path == "/debug/pprof/heap") return get_profile(request, caller, ProfileKind::kHeap);
  if (path == "/debug/pprof/allocs") return get_profile(request, caller, ProfileKind::kAllocs);
  if (path == "/debug/pprof/resident") return get_profile(request, caller, ProfileKind::kResident);
  if (path.starts_with("/debug/pprof")) {
    return fail(ErrorKind::kNotFound,
                "no such profile; under /debug/pprof/ there are heap, allocs and resident");
  }
  if (!serves(path)) {
    return fail(ErrorKind::kNotFound,
                "no such route: {}; try /, /metrics or /debug/pprof/heap. The API is served only "
                "on the Unix socket",
                printable(path));
  }
  if (const auto query = ScrapeQuery::parse(request, Takes::kNothing); !query) {
    return fail(query.error());
  }
  return get_metrics(request, caller);
}

void ReadOnlyRoutes::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  closing_.notify_all();
}

Scrape::Body ReadOnlyRoutes::make_body(
    const Caller& caller, const Selection& selection, const Scrape& scrape, const std::string& key,
    const std::function<Result<std::string>(const Selection&)>& make) {
  const auto shared = [](std::string&& body) {
    return std::make_shared<const std::string>(std::move(body));
  };
  const auto visible = [&] { return selection.narrow_to(caller, parts_.access, scrape.snapshot); };
  if (!caller.privileged) {
    return parts_.limiters.ordinary.run([&] { return visible().and_then(make).map(shared); });
  }
  return visible().and_then([&](const Selection& all) {
    return scrape.shared_body(fmt::format("{} {}", all.pid.value_or(0), key),
                              [&] { return make(all).map(shared); });
  });
}

Result<HttpResponse> ReadOnlyRoutes::get_metrics(const HttpRequest& request, const Caller& caller) {
  const auto taken = parts_.scraper.take(Stacks::kUnlessBusy);
  if (!taken) return fail(taken.error());
  const Scrape& scrape = **taken;
  const bool named = scrape.stacks.valid() &&
                     scrape.stacks.wait_for(kSiteNamingTimeout) == std::future_status::ready;
  const StackFigureSet* stacks = named ? &scrape.stacks.get() : nullptr;
  const bool compressed =
      negotiate(request.accept_encoding, std::array{"identity", "gzip"}) == "gzip";
  const auto make = [&](const Selection& visible) -> Result<std::string> {
    std::string text = caller.privileged ? write_metrics(scrape, stacks)
                                         : write_restricted_metrics(scrape, stacks, visible);
    return compressed ? proto::gzip(text, proto::Effort::kLeast) : std::move(text);
  };
  const std::string key = fmt::format("metrics {} {}", named, compressed);
  return make_body(caller, {}, scrape, key, make).map([&](const auto& body) {
    HttpResponse response = bytes_response(kMetricsType, body);
    if (compressed) response.headers.emplace_back("Content-Encoding", "gzip");
    return response;
  });
}

Status ReadOnlyRoutes::await_delta(const HttpRequest& request, const Caller& caller,
                                   uint64_t until_ns) {
  std::unique_lock lock(mutex_);
  size_t& waiting = waiting_[&parts_.limiters.of(caller)];
  if (waiting == kMaxDeltasWaiting) {
    return fail(ErrorKind::kLimit, "{} requests with seconds are waiting already; try again",
                waiting);
  }
  ++waiting;
  uint64_t now_ns = 0;
  while ((now_ns = monotonic_ns()) < until_ns && !closed_ && !request.client_has_left()) {
    closing_.wait_for(lock, std::min<std::chrono::nanoseconds>(
                                kHangUpCheckPeriod, std::chrono::nanoseconds(until_ns - now_ns)));
  }
  --waiting;
  if (now_ns >= until_ns) return {};
  return fail(ErrorKind::kSystem, "the daemon is stopping, or the client has hung up");
}

Result<HttpResponse> ReadOnlyRoutes::get_profile(const HttpRequest& request, const Caller& caller,
                                                 ProfileKind kind) {
  const auto query = ScrapeQuery::parse(request, Takes::kFiltersAndSeconds);
  if (!query) return fail(query.error());
  const Selection& selection = query->selection;
  // A delta's ends are as good as exact, and those that are asked for together still share them.
  // An ordinary user's may begin earlier, or a loop of theirs would force 20 snapshots a second.
  constexpr uint64_t kDeltaSlackNs = 50'000'000;
  const bool exact = query->delta && caller.privileged;
  auto scrape = parts_.scraper.take(Stacks::kYes, exact ? kDeltaSlackNs : Scraper::kFreshNs);
  ScrapeRef before;
  if (scrape && query->delta) {
    before = *scrape;
    const auto length_ns = static_cast<uint64_t>(std::chrono::nanoseconds(*query->delta).count());
    parts_.scraper.expect_delta(length_ns);
    scrape = await_delta(request, caller, before->taken_ns + length_ns).and_then([&] {
      return parts_.scraper.take(Stacks::kYes, monotonic_ns() - before->taken_ns - length_ns);
    });
  }
  if (!scrape) return fail(scrape.error());
  const StackFigureSet& now = (*scrape)->stacks.get();
  const proto::Effort effort = effort_for(request, caller);
  const auto make = [&](const Selection& visible) {
    return write_live_profile(kind, visible, now, before ? &before->stacks.get() : nullptr, effort,
                              limiter_);
  };
  const std::string key = fmt::format("{} {} {} {} {}", request.path, static_cast<int>(effort),
                                      before ? before->taken_ns : 0, selection.all_stacks,
                                      selection.service.value_or(""));
  return make_body(caller, selection, **scrape, key, make).map([&](const auto& body) {
    HttpResponse response = bytes_response(api::kFileType, body);
    response.headers.emplace_back(
        "Content-Disposition",
        fmt::format(R"(attachment; filename="{}.pb.gz")", base_name(request.path)));
    return response;
  });
}

}  // namespace alloctrace::daemon
