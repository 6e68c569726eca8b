#include "tests/e2e/tracing/traced.h"

#include <sys/utsname.h>
#include <sys/wait.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/files.h"
#include "proto/recording_file.h"

namespace alloctrace::testing {
namespace {

constexpr const char* kAlloctrace = ALLOCTRACE_BIN_DIR "/alloctrace";

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

// So that "peak" finds "ns::peak()" and "peak.cold", but not "make_peak".
bool holds_word(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !is_word_character(text[at - 1])) &&
        (end == text.size() || !is_word_character(text[end]))) {
      return true;
    }
  }
  return false;
}

Sum amount(const proto::Usage& usage, std::string_view view) {
  const auto from = [](const proto::Amount& value) { return Sum{value.bytes(), value.count()}; };
  if (view == "live") return from(usage.live());
  if (view == "peak") return from(usage.peak());
  if (view == "allocated") return from(usage.allocated());
  if (view == "temporary") return from(usage.temporary());
  if (view == "mapped") return from(usage.mapped());
  if (view == "failed") return from(usage.failed());
  if (view == "resident") return from(usage.resident());
  if (view == "spacetime" && usage.byte_nanoseconds().high() == 0) {
    return {usage.byte_nanoseconds().low(), usage.block_nanoseconds().low()};
  }
  throw std::runtime_error("cannot sum the view " + std::string(view));
}

uint64_t number_after(const std::string& text, std::string_view label) {
  const size_t at = text.find(label);
  if (at == std::string::npos) throw std::runtime_error(std::string(label) + " is not in " + text);
  return std::stoull(text.substr(at + label.size()));
}

}  // namespace

std::string fixture(std::string_view name) { return FIXTURE_DIR "/" + std::string(name); }

std::string fixture_source(std::string_view name) {
  return ALLOCTRACE_SOURCE_DIR "/tests/e2e/tracing/fixtures/" + std::string(name);
}

Words scenario(const Words& words) { return Words{fixture("scenarios")} + words; }

void PrintTo(Source source, std::ostream* out) {
  *out << (source == Source::kProbes    ? "probes"
           : source == Source::kDefault ? "default"
                                        : "unprivileged");
}

Words run_command(const Words& command, const std::string& file, const Words& flags,
                  Source source) {
  return (source == Source::kUnprivileged ? without_privileges() : Words{}) +
         Words{kAlloctrace, "run", "-o", file} +
         (source == Source::kProbes ? Words{"--heap-source", "probes"} : Words{}) + flags +
         Words{"--"} + command;
}

Words capture_command(pid_t pid, const std::string& file, const Words& flags) {
  const bool has_source =
      std::ranges::any_of(flags, [](auto& flag) { return flag.starts_with("--heap-source"); });
  return Words{kAlloctrace, "capture", "--no-daemon", "--pid", std::to_string(pid), "-o", file} +
         (has_source ? Words{} : kWithProbes) + flags;
}

bool kernel_is_at_least(int major, int minor) {
  utsname system{};
  uname(&system);
  std::pair<int, int> version;
  std::sscanf(system.release, "%d.%d", &version.first, &version.second);
  return version >= std::pair(major, minor);
}

Selection::Selection(const proto::Recording& recording) : recording_(&recording) {
  for (const proto::Process& process : recording.processes()) {
    for (const proto::Usage& usage : process.usage()) {
      rows_.push_back({&process, &usage, &recording.stacks(usage.stack())});
    }
  }
}

Selection Selection::where(const std::function<bool(const Row&)>& wanted) const {
  Selection narrower = *this;
  std::erase_if(narrower.rows_, std::not_fn(wanted));
  return narrower;
}

Selection Selection::of(const proto::Process& process) const {
  return where([&](const Row& row) { return row.process == &process; });
}

Selection Selection::through(std::string_view function) const {
  return where([&](const Row& row) {
    const Words names = functions(row);
    return std::any_of(names.begin(), names.end(),
                       [&](const std::string& name) { return holds_word(name, function); });
  });
}

Selection Selection::complete() const {
  return where([](const Row& row) { return row.stack->end() == proto::Stack::END_ROOT; });
}

Sum Selection::sum(std::string_view view) const {
  Sum total;
  for (const Row& row : rows_) {
    const Sum part = amount(*row.usage, view);
    total.bytes += part.bytes;
    total.count += part.count;
  }
  return total;
}

Words Selection::functions(const Row& row) const {
  Words names;
  for (const uint32_t frame : row.stack->frames()) {
    for (const proto::Location& location : recording_->frames(frame).locations()) {
      names.push_back(recording_->strings(location.function()));
    }
  }
  return names;
}

std::string Selection::describe() const {
  constexpr size_t kMostRows = 12;
  constexpr int kMostFrames = 24;
  const auto weight = [](const Row& row) {
    return row.usage->allocated().bytes() + row.usage->mapped().bytes();
  };
  std::vector<Row> largest = rows_;
  std::sort(largest.begin(), largest.end(),
            [&](const Row& a, const Row& b) { return weight(a) > weight(b); });
  largest.resize(std::min(largest.size(), kMostRows));

  std::ostringstream text;
  text << "\n" << rows_.size() << " stacks\n";
  for (const Row& row : largest) {
    text << "pid " << row.process->pid() << " (" << row.process->name() << ")";
    for (const char* view : {"live", "allocated", "mapped", "failed"}) {
      const Sum part = amount(*row.usage, view);
      if (part.count != 0) text << " " << view << "=" << part.bytes << "/" << part.count;
    }
    text << "\n   ";
    for (int i = 0; i < std::min(row.stack->frames_size(), kMostFrames); i++) {
      const proto::Frame& frame = recording_->frames(row.stack->frames(i));
      for (const proto::Location& location : frame.locations()) {
        text << " " << recording_->strings(location.function()) << " <";
      }
      if (frame.locations().empty()) {
        text << " " << recording_->modules(frame.module()).path() << "+0x" << std::hex
             << frame.file_offset() << std::dec << " "
             << proto::Frame::Unnamed_Name(frame.unnamed()) << " <";
      }
    }
    text << " " << proto::Stack::End_Name(row.stack->end()) << " after " << row.stack->frames_size()
         << " frames\n";
  }
  return text.str();
}

Traced::Traced(Outcome tracer_outcome, Outcome target_outcome, const std::string& file)
    : tracer(std::move(tracer_outcome)), target(std::move(target_outcome)) {
  Result<proto::Recording> read = proto::read_recording(file);
  if (!read) {
    throw std::runtime_error("no valid recording; alloctrace ended with status " +
                             std::to_string(tracer.status) + " and said:\n" + tracer.err);
  }
  recording = std::move(*read);
  encoded = read_file(file, size_t{1} << 30).value();
}

std::vector<LedgerEntry> Traced::ledger() const {
  std::vector<LedgerEntry> entries;
  std::istringstream lines(target.out);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("ledger ")) continue;
    std::istringstream words(line.substr(line.find(' ')));
    LedgerEntry& entry = entries.emplace_back();
    if (!(words >> entry.pid >> entry.function >> entry.view >> entry.least_bytes >>
          entry.most_bytes >> entry.count)) {
      throw std::runtime_error("cannot read: " + line);
    }
  }
  return entries;
}

uint64_t Traced::printed(std::string_view label) const { return number_after(target.out, label); }

std::optional<proto::Allocator> Traced::allocator(std::string_view name) const {
  for (const proto::Process& process : recording.processes()) {
    for (const proto::Allocator& found : process.allocators()) {
      if (found.name() == name) return found;
    }
  }
  return std::nullopt;
}

std::string Traced::report(const std::string& format) const {
  const ScratchDir scratch;
  const Outcome report =
      run({kAlloctrace, "report", scratch.write("a.alloctrace", encoded), "--format", format});
  EXPECT_EQ(report.status, 0) << report.err;
  return report.out;
}

Traced trace_run(const Words& command, const Words& flags, const Words& environment,
                 Source source) {
  const ScratchDir scratch;
  const std::string file = scratch.path("run.alloctrace");
  // The environment is the command's alone: alloctrace must not load a preloaded allocator.
  const Words launcher = environment.empty() ? Words{} : Words{"/usr/bin/env"} + environment;
  const Outcome outcome = run(run_command(launcher + command, file, flags, source));
  return {outcome, outcome, file};
}

Capture::Capture(const Words& command, const Words& flags, std::string_view pid_label)
    : target_(command) {
  if (!target_.await("ready")) throw std::runtime_error("the target failed: " + target_.err());
  const pid_t pid = pid_label.empty() ? target_.pid()
                                      : static_cast<pid_t>(number_after(target_.out(), pid_label));
  tracer_.emplace(capture_command(pid, scratch_.path("capture.alloctrace"), flags));
  if (!tracer_->await("Capturing")) throw std::runtime_error("no capture: " + tracer_->err());
}

Traced Capture::finish() {
  const Outcome target_outcome = target_.finish();
  return {tracer().finish(), target_outcome, scratch_.path("capture.alloctrace")};
}

Traced Capture::finish_tracer() {
  const Outcome tracer_outcome = tracer().finish();
  return {tracer_outcome, {0, target_.out(), target_.err()}, scratch_.path("capture.alloctrace")};
}

void expect_nothing_lost(const Traced& traced) {
  EXPECT_EQ(traced.recording.losses().ShortDebugString(), "");
}

void expect_entry(const Traced& traced, const LedgerEntry& entry, Stacks stacks) {
  const Selection process = traced.stacks().where(
      [&](const Selection::Row& row) { return row.process->namespace_pid() == entry.pid; });
  const Selection found = process.through(entry.function);
  const Sum sum = found.sum(entry.view);
  const std::string subject =
      entry.view + " under " + entry.function + " in pid " + std::to_string(entry.pid);

  EXPECT_TRUE(sum.bytes >= entry.least_bytes && sum.bytes <= entry.most_bytes &&
              (entry.count < 0 || sum.count == static_cast<uint64_t>(entry.count)))
      << subject << ": recorded " << sum.bytes << " bytes, count " << sum.count
      << "; the program says " << entry.least_bytes << " to " << entry.most_bytes
      << " bytes, count " << entry.count << (found.rows().empty() ? process : found).describe();
  if (stacks == Stacks::kComplete) {
    EXPECT_EQ(found.complete().sum(entry.view).bytes, sum.bytes)
        << subject << " has truncated stacks" << found.describe();
  }
}

void expect_ledger(const Traced& traced, Stacks stacks) {
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  expect_nothing_lost(traced);
  const std::vector<LedgerEntry> entries = traced.ledger();
  EXPECT_FALSE(entries.empty()) << "the target printed no ledger";
  for (const LedgerEntry& entry : entries) expect_entry(traced, entry, stacks);
}

}  // namespace alloctrace::testing
