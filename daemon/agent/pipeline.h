#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/agent/ingest.h"
#include "daemon/agent/namer.h"
#include "daemon/agent/reader.h"
#include "daemon/kernel/death_watch.h"

namespace alloctrace::agent {

class ProcessCapture;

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
    using Answer = decltype(task(*ingest_));
    const auto job = std::make_shared<std::packaged_task<Answer(Ingest&)>>(std::move(task));
    std::future<Answer> answer = job->get_future();
    reader->post([this, job] { (*job)(*ingest_); });
    return answer.get();
  }

  // Returns when the prober has dealt with all code mapped so far.
  void settle();

  // The tracepoints are attached only while there is a capture. Hold `control` for these two.
  Status enrol(ProcessCapture* capture);
  void withdraw(ProcessCapture* capture);

  EngineOptions options;
  std::unique_ptr<kernel::Programs> programs;
  std::unique_ptr<kernel::DeathWatch> deaths;
  std::unique_ptr<kernel::Tracefs> tracefs;
  std::unique_ptr<kernel::SideBand> side_band;
  std::unique_ptr<Reader> reader;
  std::unique_ptr<TableLoader> tables;
  std::unique_ptr<Prober> prober;
  std::unique_ptr<Namer> namer;

  std::mutex control;  // held while a capture starts or is taken down
  std::vector<ProcessCapture*> captures;

 private:
  std::unique_ptr<Ingest> ingest_;
  std::vector<UniqueFd> death_tracepoints_;
  std::vector<UniqueFd> tracepoints_;
  std::thread ingest_thread_;
};

}  // namespace alloctrace::agent
