#include "daemon/http/api_routes.h"

#include <algorithm>
#include <array>

#include "api/encoding.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/access/agent_view.h"
#include "daemon/http/query_parameters.h"

namespace alloctrace::daemon {

struct Api::Call {
  const HttpRequest& request;
  const Caller& caller;
  std::string_view id;  // what the route's * stood for
};

struct Api::Route {
  std::string_view method;
  std::string_view pattern;  // a * stands for an ID
  Result<HttpResponse> (Api::*handler)(const Call&);
  bool takes_query = false;
};

namespace {

// From before main(), so that the uptime covers all the CPU time that is set beside it.
const uint64_t kDaemonStartNs = monotonic_ns();

// The ID in `path`, which is empty for a pattern without one. Absent when the path does not match.
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) {
    return path == pattern ? std::optional(std::string_view()) : std::nullopt;
  }
  if (!path.starts_with(pattern.substr(0, star))) return {};
  const std::string_view id = path.substr(star, path.find('/', star) - star);
  if (id.empty() || path.substr(star + id.size()) != pattern.substr(star + 1)) return {};
  return id;
}

HttpResponse wrong_method(const HttpRequest& request, const std::string& allowed) {
  const Error error{ErrorKind::kInvalid,
                    fmt::format("{} takes {}, not {}", request.path, allowed, request.method)};
  HttpResponse response = error_response(request, error, 405);
  response.headers.emplace_back("Allow", allowed);
  return response;
}

HttpResponse body_too_large(const HttpRequest& request) {
  const Error error{ErrorKind::kLimit,
                    "the request's body is larger than " + format_bytes(kMaxBodyBytes)};
  return error_response(request, error, 413);
}

uint32_t pid_for_caller(const Caller& caller, uint32_t pid) {
  const auto pids = AccessRules::pid_namespace_of(caller);
  return pids ? pids->from_ours(static_cast<pid_t>(pid)).value_or(0) : 0;
}

proto::Capture describe_for(const Caller& caller, CaptureSession& session) {
  proto::Capture capture = session.describe();
  capture.set_pid(pid_for_caller(caller, capture.pid()));
  return capture;
}

// Those that the caller's namespace lacks are left out, as are those that have ended.
template <class Pids>
Pids to_daemons(os::PidNamespace& pids, const Pids& named) {
  Pids translated;
  for (const pid_t pid : named) {
    if (const auto ours = pids.to_ours(pid)) translated.insert(translated.end(), *ours);
  }
  return translated;
}

}  // namespace

Api::Api(const ApiParts& parts) : parts_(parts) {
  public_status_.set_version(ALLOCTRACE_VERSION);
  public_status_.set_pid(static_cast<uint32_t>(getpid()));
  public_status_.set_return_probes(parts_.engine.status().return_probes);
  public_status_.mutable_agent()->set_mapping_hook(parts_.agent.status().mapping_hook());
}

HttpResponse Api::handle(const HttpRequest& request, const Caller& caller) {
  auto response = dispatch(request, caller);
  return response ? *std::move(response) : error_response(request, response.error());
}

Result<HttpResponse> Api::dispatch(const HttpRequest& request, const Caller& caller) {
  static constexpr std::array kRoutes{
      Route{"GET", "/v1/status", &Api::get_status},
      Route{"GET", "/v1/processes", &Api::list_processes},
      Route{"GET", "/v1/dump", &Api::get_dump, true},
      Route{"GET", "/v1/dumps", &Api::list_stored_dumps},
      Route{"GET", "/v1/dumps/*", &Api::get_stored_dump, true},
      Route{"GET", "/v1/captures", &Api::list_captures},
      Route{"POST", "/v1/captures", &Api::start_capture},
      Route{"GET", "/v1/captures/*", &Api::get_capture},
      Route{"DELETE", "/v1/captures/*", &Api::delete_capture},
      Route{"GET", "/v1/captures/*/recording", &Api::get_recording, true},
      Route{"POST", "/v1/captures/*/stop", &Api::stop_capture},
  };

  if (request.body_too_large) return body_too_large(request);

  std::string allowed;
  for (const Route& route : kRoutes) {
    const auto id = match(route.pattern, request.path);
    if (!id) continue;
    if (route.method != request.method) {
      allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
      continue;
    }
    if (!route.takes_query && !request.query.empty()) {
      return fail(ErrorKind::kInvalid, "{} {} takes no query parameters", request.method,
                  request.path);
    }
    return (this->*route.handler)({request, caller, *id});
  }
  if (!allowed.empty()) return wrong_method(request, allowed);
  return fail(ErrorKind::kNotFound,
              "no such route: {}; try /v1/status, /v1/processes, /v1/dump or /v1/captures",
              printable(request.path));
}

WorkLimiter& Api::limiter_for(const Call& call) const { return parts_.limiters.of(call.caller); }

Result<Authorization> Api::authorize_in_scope(const Caller& caller, pid_t pid) const {
  auto authorization = parts_.access.authorize(caller, pid);
  // The agent also knows the descendants whose parents have died.
  if (!authorization || parts_.scope.holds(*authorization->process) || parts_.agent.watches(pid)) {
    return authorization;
  }
  return fail(ErrorKind::kDenied, "process {} is outside the daemon's scope{}", pid,
              caller.privileged ? ", which is " + parts_.scope.describe() : "");
}

Result<HttpResponse> Api::get_status(const Call& call) {
  proto::DaemonStatus status = public_status_;
  status.set_pid(pid_for_caller(call.caller, status.pid()));
  status.set_uptime_ns(monotonic_ns() - kDaemonStartNs);
  status.set_restricted(!call.caller.privileged);
  for (const auto& capture : parts_.captures.list(call.caller)) {
    if (const auto finished = capture->finished()) {
      status.set_finished_captures(status.finished_captures() + 1);
      status.set_kept_bytes(status.kept_bytes() + finished->bytes);
    } else {
      status.set_running_captures(status.running_captures() + 1);
    }
  }
  if (status.restricted()) return message_response(call.request, status);

  status.set_scope_pid(static_cast<uint32_t>(parts_.scope.scope().pid));
  status.set_scope_cgroup(printable(parts_.scope.scope().cgroup));
  *status.mutable_agent() = parts_.agent.status();
  const engine::EngineStatus engine = parts_.engine.status();
  status.set_traced_processes(engine.traced_processes);
  status.set_events(engine.events);
  status.set_deferred_stacks(engine.deferred_stacks);
  status.set_files_parsed(engine.files_parsed);
  status.set_lost_events(engine.lost_events);
  status.set_lost_processes(engine.lost_processes);
  status.set_lost_side_band_records(engine.lost_perf_records);
  return message_response(call.request, status);
}

Result<HttpResponse> Api::list_processes(const Call& call) {
  const auto list = [&] { return list_visible(parts_.agent, parts_.access, call.caller); };
  return (call.caller.privileged ? list() : limiter_for(call).run(list))
      .map([&](const auto& found) { return message_response(call.request, found); });
}

Result<HttpResponse> Api::get_dump(const Call& call) {
  auto query = RecordingQuery::parse(call.request, RecordingQuery::Pid::kChoosesProcess);
  if (!query) return fail(query.error());
  return limiter_for(call).run([&] {
    return dump_chosen(call.caller, *query).and_then([&](const proto::Recording& made) {
      return query->answer(made);
    });
  });
}

Result<proto::Recording> Api::dump_chosen(const Caller& caller, RecordingQuery& query) {
  if (!query.pid() && !query.pids()) return dump_visible(parts_.agent, parts_.access, caller);
  auto pids = AccessRules::pid_namespace_of(caller);
  if (!pids) return fail(pids.error());
  if (query.pids())
    return dump_visible(parts_.agent, parts_.access, caller, to_daemons(*pids, *query.pids()));
  return AccessRules::translate(caller, *pids, *query.pid())
      .and_then([&](pid_t pid) {
        query.renumber_pid(pid);
        return authorize_in_scope(caller, pid);
      })
      .and_then([&](const Authorization& one) { return dump_authorized(parts_.agent, one); });
}

Result<HttpResponse> Api::list_stored_dumps(const Call& call) {
  return limiter_for(call)
      .run([&] { return parts_.dumps.list(call.caller); })
      .map([&](const proto::DumpList& list) { return message_response(call.request, list); });
}

Result<HttpResponse> Api::get_stored_dump(const Call& call) {
  const auto query = RecordingQuery::parse(call.request);
  if (!query) return fail(query.error());
  return limiter_for(call).run([&] {
    return parts_.dumps.fetch(call.caller, call.id).and_then([&](const auto& file) {
      return query->answer(file, "dump " + printable(call.id));
    });
  });
}

Result<HttpResponse> Api::list_captures(const Call& call) {
  proto::CaptureList list;
  for (const auto& capture : parts_.captures.list(call.caller)) {
    *list.add_captures() = describe_for(call.caller, *capture);
  }
  return message_response(call.request, list);
}

Result<HttpResponse> Api::start_capture(const Call& call) {
  // Whatever is not protobuf is taken for JSON, because `curl -d` calls its data a form.
  const bool protobuf =
      negotiate(call.request.content_type, std::array{api::kJsonType, api::kProtobufType}) ==
      api::kProtobufType;
  auto request = protobuf ? start_request_from_protobuf(call.request.body)
                          : start_request_from_json(call.request.body);
  if (!request) return fail(request.error());
  if (!call.caller.privileged && (request->children || !request->more_pids.empty())) {
    return fail(
        ErrorKind::kDenied,
        "the daemon captures one process at a time for an ordinary user; `alloctrace capture "
        "--no-daemon` can take more");
  }
  auto pids = AccessRules::pid_namespace_of(call.caller);
  if (!pids) return fail(pids.error());
  const auto first = AccessRules::translate(call.caller, *pids, request->pid);
  if (!first) return fail(first.error());
  request->pid = *first;
  request->more_pids = to_daemons(*pids, request->more_pids);
  for (const pid_t pid : request->more_pids) {
    const auto other = authorize_in_scope(call.caller, pid);
    if (!other && other.error().kind != ErrorKind::kNotFound) return fail(other.error());
  }
  const auto authorize = [&] { return authorize_in_scope(call.caller, request->pid); };
  const auto capture = parts_.captures.start(call.caller, *request, authorize);
  if (!capture) return fail(capture.error());

  HttpResponse response = message_response(call.request, describe_for(call.caller, **capture));
  response.status = 201;
  response.headers.emplace_back("Location", "/v1/captures/" + (*capture)->id());
  return response;
}

Result<HttpResponse> Api::get_capture(const Call& call) {
  return parts_.captures.find(call.caller, call.id).map([&](const auto& capture) {
    return message_response(call.request, describe_for(call.caller, *capture));
  });
}

Result<HttpResponse> Api::get_recording(const Call& call) {
  const auto found = parts_.captures.find(call.caller, call.id);
  if (!found) return fail(found.error());
  CaptureSession& capture = **found;
  const auto query = RecordingQuery::parse(call.request);
  if (!query) return fail(query.error());
  const CaptureSession::LeaseHold hold(capture);
  const auto answer = [&]() -> Result<HttpResponse> {
    const auto file = capture.recording();
    if (!file) return fail(file.error());
    return query->answer(*file, "capture " + capture.id());
  };
  const bool already_encoded = query->wants_file() && capture.finished();
  return already_encoded ? answer() : limiter_for(call).run(answer);
}

Result<HttpResponse> Api::stop_capture(const Call& call) {
  return parts_.captures.find(call.caller, call.id).map([&](const auto& capture) {
    capture->stop();
    return message_response(call.request, describe_for(call.caller, *capture));
  });
}

Result<HttpResponse> Api::delete_capture(const Call& call) {
  return parts_.captures.find(call.caller, call.id).map([&](const auto& capture) {
    parts_.captures.remove(capture);
    return HttpResponse{.status = 204};
  });
}

}  // namespace alloctrace::daemon
