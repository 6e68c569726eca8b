#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/result.h"
#include "daemon/agent/engine.h"
#include "daemon/server/access_rules.h"
#include "daemon/server/capture_table.h"
#include "daemon/server/http.h"
#include "daemon/server/work_gate.h"

namespace alloctrace::server {

// The routes under /v1. Any thread may call it.
class Api {
 public:
  Api(agent::Engine& engine, CaptureTable& captures, const AccessRules& access)
      : engine_(engine), captures_(captures), access_(access) {}

  HttpResponse handle(const HttpRequest& request);

 private:
  struct Call;
  struct Route;

  Result<HttpResponse> dispatch(const HttpRequest& request);

  Result<HttpResponse> get_status(const Call& call);
  Result<HttpResponse> list_captures(const Call& call);
  Result<HttpResponse> start_capture(const Call& call);
  Result<HttpResponse> get_capture(const Call& call);
  Result<HttpResponse> get_recording(const Call& call);
  Result<HttpResponse> stop_capture(const Call& call);
  Result<HttpResponse> delete_capture(const Call& call);

  agent::Engine& engine_;
  CaptureTable& captures_;
  const AccessRules& access_;
  const uint64_t started_ns_ = monotonic_ns();
  WorkGate recording_gate_{4, 64};
};

}  // namespace alloctrace::server
