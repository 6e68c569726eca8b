#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/agent/ingest.h"
#include "daemon/agent/namer.h"
#include "daemon/agent/reader.h"
#include "daemon/agent/wishes.h"
#include "daemon/kernel/death_watch.h"

namespace alloctrace::agent {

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
  std::unique_ptr<kernel::Programs> programs;
  std::unique_ptr<kernel::DeathWatch> deaths;
  std::unique_ptr<kernel::Tracefs> tracefs;
  std::unique_ptr<kernel::SideBand> side_band;
  std::unique_ptr<Reader> reader;
  std::unique_ptr<TableLoader> tables;
  std::unique_ptr<Wishes> wishes;
  std::unique_ptr<ProbeCatalog> probes;
  std::unique_ptr<Prober> prober;
  std::unique_ptr<Prober> wrapper_prober;  // for an agent whose mapping source is libc
  std::unique_ptr<Namer> namer;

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

}  // namespace alloctrace::agent
