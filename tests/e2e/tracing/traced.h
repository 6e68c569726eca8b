// Traces a program with the real command line, and asks questions of the recording.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "proto/recording.pb.h"
#include "tests/support/child.h"
#include "tests/support/eventually.h"
#include "tests/support/requirements.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

using Words = std::vector<std::string>;

// The path of a file that is built in fixtures/, or that lies among its sources.
std::string fixture(std::string_view name);
std::string fixture_source(std::string_view name);

// The command that runs a scenario of the main fixture program.
Words scenario(const Words& words);

// How `run` sees the heap. kDefault leaves the choice to it, and kUnprivileged does so after taking
// away every capability.
enum class Source { kProbes, kDefault, kUnprivileged };
void PrintTo(Source source, std::ostream* out);

Words run_command(const Words& command, const std::string& file, const Words& flags = {},
                  Source source = Source::kProbes);

// Flags for `capture`. The second leaves the choice to it, as a user does who gives none.
inline const Words kWithProbes{"--heap-source", "probes"};
inline const Words kWithDefaultSource{"--heap-source", "auto"};

// It uses probes unless `flags` has a --heap-source.
Words capture_command(pid_t pid, const std::string& file, const Words& flags = {});

bool kernel_is_at_least(int major, int minor);

// One line of a fixture's own account (see fixtures/scenario.h).
struct LedgerEntry {
  uint32_t pid = 0;  // as the process sees itself
  std::string function;
  std::string view;
  uint64_t least_bytes = 0;
  uint64_t most_bytes = 0;
  int64_t count = 0;  // negative for any
};

struct Sum {
  uint64_t bytes = 0;
  uint64_t count = 0;
};

// Stacks of a recording, each with the process that used it. Valid as long as the recording.
class Selection {
 public:
  explicit Selection(const proto::Recording& recording);

  struct Row {
    const proto::Process* process;
    const proto::Usage* usage;
    const proto::Stack* stack;
  };
  const std::vector<Row>& rows() const { return rows_; }

  Selection where(const std::function<bool(const Row&)>& wanted) const;
  Selection of(const proto::Process& process) const;
  Selection through(std::string_view function) const;
  Selection complete() const;

  Sum sum(std::string_view view) const;

  // Innermost first, inlined calls included; an unnamed frame is left out.
  Words functions(const Row& row) const;

  // The largest stacks, for a failure message.
  std::string describe() const;

 private:
  const proto::Recording* recording_;
  std::vector<Row> rows_;
};

// The result of one `alloctrace run` or `alloctrace capture`.
struct Traced {
  // Throws, which fails the test, when `file` holds no recording.
  Traced(Outcome tracer_outcome, Outcome target_outcome, const std::string& file);

  Selection stacks() const { return Selection(recording); }
  std::vector<LedgerEntry> ledger() const;

  // The number after `label` in the target's output.
  uint64_t printed(std::string_view label) const;

  // The first allocator of that name in any process.
  std::optional<proto::Allocator> allocator(std::string_view name) const;

  std::string report(const std::string& format) const;
  std::string text_report() const { return report("text"); }

  Outcome tracer;
  Outcome target;  // under `run`, the same as the tracer's
  proto::Recording recording;
  std::string encoded;  // the file's bytes
};

Traced trace_run(const Words& command, const Words& flags = {}, const Words& environment = {},
                 Source source = Source::kProbes);

// A capture of a program that prints "ready" and then waits for a byte of input.
class Capture {
 public:
  // Returns once the probes or hooks are in. `pid_label` says which number in the program's output
  // is the PID to capture, when that is not the program's own.
  explicit Capture(const Words& command, const Words& flags = {}, std::string_view pid_label = {});

  Child& target() { return target_; }
  Child& tracer() { return *tracer_; }

  // Lets the target run to its end, which ends the capture.
  Traced finish();

  // Waits for the tracer alone.
  Traced finish_tracer();

 private:
  ScratchDir scratch_;
  Child target_;
  std::optional<Child> tracer_;
};

enum class Stacks { kComplete, kMayBeTruncated };

void expect_nothing_lost(const Traced& traced);
void expect_entry(const Traced& traced, const LedgerEntry& entry,
                  Stacks stacks = Stacks::kComplete);

// The target and the tracer succeeded, nothing was lost, and every line of the ledger holds.
void expect_ledger(const Traced& traced, Stacks stacks = Stacks::kComplete);

}  // namespace alloctrace::testing
