#pragma once

#include <optional>

#include "engine/engine.h"
#include "engine/probes/probe_manager.h"
#include "sources/shm/process_tracker.h"
#include "sources/shm/recorded_process.h"

namespace alloctrace::shm {

// Answers recorders' questions (see enum question_kind). It reads /proc but waits for nothing, so
// one thread serves every process. That thread owns it.
class Questions {
 public:
  // `wake` has the thread look again. It may be called after this object is gone.
  Questions(engine::Engine& engine, ProcessTracker& tracker, std::function<void()> wake)
      : engine_(engine), tracker_(tracker), wake_(std::move(wake)) {}

  // Answers what it can. The rest stay open, and the process's has_open_questions says so.
  void serve(const std::shared_ptr<RecordedProcess>& process);

  // Looks at the process's code again, and has any new allocator listed.
  void scan(RecordedProcess& process);

  // For a child that cannot connect. `done` is called when it may go on.
  void serve_unconnected(pid_t pid, model::ImageId image, const CodeMap& code,
                         const std::function<void()>& done);

 private:
  using Pending = RecordedProcess::Pending;

  std::optional<uint64_t> answer(const std::shared_ptr<RecordedProcess>& process, size_t slot,
                                 const word_pair& question);
  std::optional<uint64_t> find_rule(RecordedProcess& process, Pending& pending,
                                    const word_pair& question);
  bool start_runtimes(RecordedProcess& process, Pending& pending);
  void after_runtimes(Pending& pending);
  void add_code(RecordedProcess& process, const std::vector<model::CodeMapping>& added);
  uint64_t start(const std::shared_ptr<RecordedProcess>& process,
                 const std::function<void()>& done);
  std::optional<pid_t> find_named_process(const RecordedProcess& process, pid_t named);
  void note_exec(const RecordedProcess& process, const word_pair& question, std::string program);
  void report_missed(const engine::ModuleLoadEvent& event, bool misses_all,
                     const std::string& problem, const std::function<void()>& done);

  engine::Engine& engine_;
  ProcessTracker& tracker_;
  const std::function<void()> wake_;
};

}  // namespace alloctrace::shm
