#pragma once

#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "daemon/access/scope_boundary.h"
#include "daemon/access/work_limiter.h"
#include "daemon/agent/agent.h"
#include "daemon/dumps/dump_catalog.h"
#include "daemon/http/capture_table.h"
#include "daemon/http/http.h"
#include "daemon/http/query_parameters.h"
#include "engine/engine.h"

namespace alloctrace::daemon {

struct ApiParts {
  engine::Engine& engine;
  Agent& agent;
  CaptureTable& captures;
  const AccessRules& access;
  const ScopeBoundary& scope;
  DumpCatalog& dumps;
  WorkLimiters& limiters;
};

// The routes under /v1. Any thread may call it.
class Api {
 public:
  explicit Api(const ApiParts& parts);

  HttpResponse handle(const HttpRequest& request, const Caller& caller);

 private:
  struct Call;
  struct Route;

  Result<HttpResponse> dispatch(const HttpRequest& request, const Caller& caller);
  WorkLimiter& limiter_for(const Call& call) const;
  Result<Authorization> authorize_in_scope(const Caller& caller, pid_t pid) const;
  Result<proto::Recording> dump_chosen(const Caller& caller, RecordingQuery& query);

  Result<HttpResponse> get_status(const Call& call);
  Result<HttpResponse> list_processes(const Call& call);
  Result<HttpResponse> get_dump(const Call& call);
  Result<HttpResponse> list_stored_dumps(const Call& call);
  Result<HttpResponse> get_stored_dump(const Call& call);
  Result<HttpResponse> list_captures(const Call& call);
  Result<HttpResponse> start_capture(const Call& call);
  Result<HttpResponse> get_capture(const Call& call);
  Result<HttpResponse> get_recording(const Call& call);
  Result<HttpResponse> stop_capture(const Call& call);
  Result<HttpResponse> delete_capture(const Call& call);

  const ApiParts parts_;
  proto::DaemonStatus public_status_;  // what never changes, and says nothing of any process
};

}  // namespace alloctrace::daemon
