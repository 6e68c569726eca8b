#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/ingest.h"
#include "engine/reader.h"
#include "engine/symbolizer.h"
#include "engine/trace_config_merger.h"
#include "sources/ebpf/bpf_death_watch.h"

namespace alloctrace::engine {

// The parts of the engine, joined up. Data goes one way:
//
//   kernel -> reader -> ingest -> snapshot -> namer
//                         |-> prober, table loader -> kernel
class Pipeline {
 public:
  static Result<std::unique_ptr<Pipeline>> create(const EngineOptions& options);
  ~Pipeline();

  // Runs `task` on the ingest thread, after every event sent so far, and returns its result.
  template <class Task>
  auto ask(Task task) {
    return order(std::move(task)).get();
  }

  // The same without waiting, with a result and without.
  template <class Task>
  auto order(Task task) {
    using Answer = decltype(task(*ingest_));
    const auto job = std::make_shared<std::packaged_task<Answer(Ingest&)>>(std::move(task));
    std::future<Answer> answer = job->get_future();
    reader->post([this, job] { (*job)(*ingest_); });
    return answer;
  }
  void tell(std::function<void(Ingest&)> task);

  std::vector<model::CodeRef> code_of(uint32_t pid);

  // Returns when the prober has dealt with all code mapped so far.
  void settle();

  // The kernel's hooks are attached only while somebody holds them.
  enum class Holder { kCapture, kAgent };
  Status hold_hooks(Holder holder);
  void release_hooks(Holder holder);

  EngineOptions options;
  std::unique_ptr<ebpf::Programs> programs;
  std::unique_ptr<ebpf::BpfDeathWatch> deaths;
  std::unique_ptr<ebpf::Tracefs> tracefs;
  std::unique_ptr<ebpf::PerfRings> side_band;
  std::unique_ptr<ebpf::PageFaultHook> page_faults;
  std::unique_ptr<Reader> reader;
  std::unique_ptr<UnwindTableLoader> tables;
  std::unique_ptr<TraceConfigMerger> wishes;
  std::unique_ptr<ProbeCatalog> probes;
  std::unique_ptr<ProbeManager> prober;
  std::unique_ptr<ProbeManager> wrapper_prober;  // for an agent whose mapping source is libc
  std::unique_ptr<Symbolizer> namer;

  std::mutex control;  // held while a capture starts or is taken down

 private:
  Status load_programs(uint64_t ring_bytes);
  void set_pace();

  std::unique_ptr<Ingest> ingest_;
  std::mutex hooks_mutex_;
  std::vector<UniqueFd> death_hooks_;
  std::vector<UniqueFd> hooks_;
  size_t captures_ = 0;
  size_t agents_ = 0;
  std::thread ingest_thread_;
};

}  // namespace alloctrace::engine
