#include "engine/engine.h"

#include "engine/pipeline.h"
#include "engine/process_capture.h"

namespace alloctrace::engine {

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

int Engine::process_map_fd() const { return pipeline_->programs->process_map_fd(); }

uint32_t Engine::image_of(pid_t pid) const {
  return pipeline_->programs->find_process(pid).value_or(traced_process{}).image;
}

DeathWatch& Engine::deaths() { return *pipeline_->deaths; }

EngineStatus Engine::status() {
  EngineStatus status = pipeline_->ask([](Ingest& ingest) { return ingest.status(); });
  status.files_parsed = pipeline_->reader->files_opened();
  status.return_probes = pipeline_->options.return_probes;
  return status;
}

}  // namespace alloctrace::engine
