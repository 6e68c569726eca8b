#include "daemon/agent/engine.h"

#include "daemon/agent/meter/meter.h"
#include "daemon/agent/pipeline.h"
#include "daemon/agent/process_capture.h"
#include "daemon/agent/standing/standing_agent.h"

namespace alloctrace::agent {

Engine::Engine(std::unique_ptr<Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Engine::~Engine() = default;

Result<std::unique_ptr<Engine>> Engine::create(const EngineOptions& options) {
  auto pipeline = Pipeline::create(options);
  if (!pipeline) return fail(pipeline.error());
  return std::unique_ptr<Engine>(new Engine(std::move(*pipeline)));
}

Result<std::unique_ptr<Capture>> Engine::start(const CaptureOptions& options) {
  return ProcessCapture::start(*pipeline_, options);
}

Result<std::unique_ptr<Agent>> Engine::start_agent(const Scope& scope, const Policy& policy) {
  return StandingAgent::start(*pipeline_, scope, policy);
}

std::unique_ptr<Meter> Engine::start_meter() { return std::make_unique<Meter>(*pipeline_); }

int Engine::process_map_fd() const { return pipeline_->programs->process_map_fd(); }

uint32_t Engine::image_of(pid_t pid) const {
  return pipeline_->programs->find_process(pid).value_or(traced_process{}).image;
}

kernel::DeathWatch& Engine::deaths() { return *pipeline_->deaths; }

EngineStatus Engine::status() {
  EngineStatus status = pipeline_->ask([](Ingest& ingest) { return ingest.status(); });
  status.files_parsed = pipeline_->reader->files_opened();
  status.return_probes = pipeline_->options.return_probes;
  return status;
}

}  // namespace alloctrace::agent
