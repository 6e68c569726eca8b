#include "engine/engine.h"

#include "base/units.h"
#include "engine/pipeline.h"
#include "engine/process_facts.h"
#include "engine/symbolizer.h"
#include "engine/trace_config_merger.h"
#include "os/self.h"

namespace alloctrace::engine {
namespace {

Status check_options(const EngineOptions& options) {
  if (options.buffer_bytes < kMinBufferBytes || options.buffer_bytes > kMaxBufferBytes) {
    return fail(ErrorKind::kInvalid, "the buffer must be between {} and {}",
                format_bytes(kMinBufferBytes), format_bytes(kMaxBufferBytes));
  }
  if (options.pools.size() > kMaxPools) {
    return fail(ErrorKind::kLimit, "at most {} pools can be traced", kMaxPools);
  }
  return {};
}

model::CodeRef code_at(model::Model& model, uint32_t pid, RuntimeAddress address) {
  const auto position = model.spaces().of(pid).locate(address);
  return position ? *position->code : nullptr;
}

}  // namespace

Engine::Engine(EngineOptions options) : options_(std::move(options)) {}

// Ingest and the probe manager call each other, so ingest stops before either goes.
Engine::~Engine() {
  injector_.reset();
  holds_.reset();
  if (pipeline_) pipeline_->stop();
}

Result<std::unique_ptr<Engine>> Engine::create(const EngineOptions& options,
                                               const OpenSource& open_source) {
  if (const Status valid = check_options(options); !valid) return fail(valid.error());
  os::allow_many_descriptors();  // each mapped file takes one, and each probed thread several
  std::unique_ptr<Engine> engine(new Engine(options));
  Engine& self = *engine;
  self.tables_ = std::make_unique<UnwindTableLoader>();
  if (options.first_target != 0)
    self.tables_->parse_ahead(options.first_target, allocator_symbols(options));
  auto source = open_source();
  if (!source) return fail(source.error());
  self.source_ = std::move(*source);

  self.runtimes_ = std::make_unique<Runtimes>(*self.source_);
  self.configs_ = std::make_unique<TraceConfigMerger>(*self.source_);
  self.symbolizer_ = std::make_unique<Symbolizer>(self.options_);
  self.probes_ = std::make_unique<ProbeManager>(
      *self.source_, self.options_, [&self](model::ImageId image, const auto& change) {
        self.pipeline_->post([=](Ingest& ingest) { ingest.model().annotate(image, change); });
      });
  self.pipeline_ = std::make_unique<Pipeline>(
      *self.source_, std::make_unique<Ingest>(*self.source_, *self.tables_, *self.runtimes_,
                                              *self.probes_, self.options_));
  auto holds = self.source_->on_hold({std::bind_front(&ProbeManager::protect, self.probes_.get()),
                                      std::bind_front(&Engine::finish_hold, &self)});
  if (!holds) return fail(holds.error());
  self.holds_ = std::move(*holds);
  return engine;
}

Result<std::unique_ptr<Capture>> Engine::start(const CaptureOptions& options) {
  return Capture::start(*this, captures_mutex_, options);
}

EngineStatus Engine::status() {
  EngineStatus status = pipeline_->call([](Ingest& ingest) { return ingest.status(); });
  status.files_parsed = source_->activity().files_opened;
  status.return_probes = options_.return_probes;
  return status;
}

uint32_t Engine::image_of(pid_t pid) const {
  return source_->find_process(pid).value_or(traced_process{}).image;
}

proto::Recording Engine::symbolize(model::Snapshot snapshot) {
  describe_tracer(options_, snapshot.recording());
  runtimes_->await_names();
  return symbolizer_->name(std::move(snapshot));
}

void Engine::prepare_names(const ModuleRef& module, FileOffset offset) {
  symbolizer_->prepare(module, offset);
}

void Engine::release_idle_memory() {
  symbolizer_->rest_if_unused();
  tables_->rest();
}

void Engine::settle() {
  pipeline_->call([](Ingest&) {});
  probes_->await_idle();
}

void Engine::catch_up(uint32_t pid, const std::function<bool()>& is_stopped,
                      std::optional<RuntimeAddress> only) {
  settle();
  const bool in_time = is_stopped();
  const auto code = pipeline_->call([&](Ingest& ingest) {
    model::Model& model = ingest.model();
    const auto image = model.image_of(pid);
    if (!image || !model.is_captured(*image)) return std::vector<model::CodeRef>();
    const model::CodeRef file = only ? code_at(model, pid, *only) : nullptr;
    model.annotate(*image, [&](proto::Process& facts) {
      for (proto::Allocator& allocator : *facts.mutable_allocators()) {
        if (in_time && (!only || (file && file->path == allocator.path())))
          allocator.clear_late_ns();
      }
    });
    return model.spaces().of(pid).code();
  });
  probes_->await_idle();  // detached events close after a round through ingest
  for (const model::CodeRef& file : code) tables_->await(module_of(file));
  if (tables_->runtimes_found() != 0)
    pipeline_->call([&](Ingest& ingest) { ingest.find_runtimes(pid); });
}

void Engine::await_jvm(uint32_t pid) {
  const auto code =
      pipeline_->call([&](Ingest& ingest) { return ingest.model().spaces().of(pid).code(); });
  for (const model::CodeRef& file : code) {
    if (!symbolizer::may_call_from_generated_code(file->path)) continue;
    tables_->await(module_of(file));
    pipeline_->call([&](Ingest& ingest) { ingest.find_runtimes(pid); });
    runtimes_->await_names();
  }
}

void Engine::finish_hold(const hold_request& request, const std::function<bool()>& is_paused) {
  const RuntimeAddress address{request.start};
  if (request.reason == HOLD_NEW_CODE || request.reason == HOLD_EXEC) {
    catch_up(request.pid, is_paused,
             request.reason == HOLD_NEW_CODE ? std::optional(address) : std::nullopt);
    if (request.reason == HOLD_NEW_CODE) {
      // The file may have had its probes already, and this mapping may be one to read.
      hold_request as_data = request;
      as_data.reason = HOLD_DATA_MAPPING;
      as_data.file.modified_ns = 0;
      if (probes_->step_aside(as_data)) settle();
    }
    const model::CodeRef code = pipeline_->call(
        [&](Ingest& ingest) { return code_at(ingest.model(), request.pid, address); });
    // A thread that was not paused may have mapped another file there by now.
    if (code && request.file.bytes != 0 &&
        (!module_of(code)->file || module_of(code)->identity.bytes == request.file.bytes)) {
      probes_->mark_prepared(request.pid, request.file, code);
    }
  } else {
    pipeline_->call([](Ingest&) {});
    if (probes_->step_aside(request)) settle();
  }
}

}  // namespace alloctrace::engine
