#include "tests/e2e/runtimes/scripted.h"

#include <fmt/format.h>

#include "base/text.h"
#include "report/function_names.h"

namespace alloctrace::testing {
namespace {

struct Trace {
  uint64_t bytes = 0;
  Words frames;
};

std::vector<Trace> traces_in(const std::string& output) {
  std::vector<Trace> traces;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("trace\t")) continue;
    std::istringstream fields(line.substr(line.find('\t') + 1));
    Trace& trace = traces.emplace_back();
    (fields >> trace.bytes).ignore();
    for (std::string frame; std::getline(fields, frame, '\t');) trace.frames.push_back(frame);
  }
  return traces;
}

bool has_trace(const proto::Recording& recording, const Selection::Row& row, const Trace& trace) {
  const Words frames = managed_frames(recording, row);
  if (frames.size() < trace.frames.size()) return false;
  size_t before = frames.size() - trace.frames.size();
  if (!std::equal(trace.frames.rbegin(), trace.frames.rend(), frames.rbegin())) return false;
  for (const uint32_t index : row.stack->frames()) {
    const proto::Frame& frame = recording.frames(index);
    if (recording.modules(frame.module()).kind() != proto::Module::KIND_RUNTIME) continue;
    for (const proto::Location& at : frame.locations()) {
      if (before-- == 0) return true;
      if (!report::is_managed_standard_library(recording.strings(at.function()),
                                               recording.strings(at.file()))) {
        return false;
      }
    }
  }
  return false;
}

std::string largest_stacks(const Traced& traced, std::string_view view) {
  constexpr size_t kMostRows = 16;
  const auto bytes_of = [&](const Selection::Row& row) {
    return (view == "resident" ? row.usage->resident() : row.usage->allocated()).bytes();
  };
  std::vector<Selection::Row> rows = traced.stacks().rows();
  std::ranges::sort(rows, std::greater(), bytes_of);
  std::string text;
  for (const Selection::Row& row : std::span(rows).first(std::min(rows.size(), kMostRows))) {
    text += fmt::format("\n{} {}: {}", bytes_of(row), proto::Stack::End_Name(row.stack->end()),
                        fmt::join(managed_frames(traced.recording, row), " < "));
  }
  return text;
}

void do_work(Child& program) {
  program.send("\n");
  if (!program.await("done\n")) throw std::runtime_error("the program failed: " + program.err());
}

void await_ready(Child& program) {
  if (!program.await("ready\n")) throw std::runtime_error("the program failed: " + program.err());
}

Traced run_script(Way way, const Words& command, const Words& flags) {
  const ScratchDir scratch;
  const std::string file = scratch.path("run.alloctrace");
  Child tracer(
      run_command(command, file, way == Way::kRunWithSampler ? flags + Words{"--sampler"} : flags,
                  way == Way::kRunUnprivileged ? Source::kUnprivileged : Source::kDefault));
  await_ready(tracer);
  do_work(tracer);
  const Outcome outcome = tracer.finish();
  return {outcome, outcome, file};
}

Traced capture_script(const Words& command, const Words& flags) {
  const ScratchDir scratch;
  const std::string file = scratch.path("capture.alloctrace");
  Child target(command);
  await_ready(target);
  Child tracer(capture_command(target.pid(), file, flags));
  if (!tracer.await("Capturing")) throw std::runtime_error("no capture: " + tracer.err());
  do_work(target);
  tracer.signal(SIGINT);
  const Outcome outcome = tracer.finish();
  return {outcome, target.finish(), file};
}

// The agent reads a file only once a stack has passed through it.
Traced dump_script(const Words& command) {
  Child target(command);
  await_ready(target);
  const Daemon daemon(target.pid(), "[agent]\nprobe_after = '1h'\n");
  daemon.await_watched(target.pid());
  const auto has_managed_frames = [&] {
    target.send("touch\n");
    const proto::Recording dump = dump_of(daemon, target.pid()).recording;
    return std::ranges::any_of(Selection(dump).complete().rows(),
                               [&](auto& row) { return !managed_frames(dump, row).empty(); });
  };
  EXPECT_TRUE(eventually(has_managed_frames));
  do_work(target);
  Traced dump = dump_of(daemon, target.pid());
  dump.target = target.finish();
  return dump;
}

}  // namespace

std::string runtime_program(const char* variable, const char* otherwise) {
  const char* chosen = std::getenv(variable);
  return chosen != nullptr ? chosen : otherwise;
}

std::string script(std::string_view name) { return SCRIPT_DIR "/" + std::string(name); }

void PrintTo(Way way, std::ostream* out) {
  *out << std::array{"run",     "run_unprivileged", "run_with_sampler",
                     "capture", "sampled_capture",  "capture_with_probes",
                     "agent"}[static_cast<size_t>(way)];
}

Traced trace_script(Way way, const Words& command, const Words& flags) {
  const Words at_any_cost = flags + Words{"--max-slowdown", "none"};
  switch (way) {
    case Way::kCapture: return capture_script(command, kWithDefaultSource + at_any_cost);
    case Way::kSampledCapture:
      return capture_script(command,
                            kWithDefaultSource + at_any_cost + Words{"--sample-bytes", "16K"});
    case Way::kCaptureWithProbes: return capture_script(command, at_any_cost);
    case Way::kAgent: return dump_script(command);
    default: return run_script(way, command, flags);
  }
}

Words managed_frames(const proto::Recording& recording, const Selection::Row& row) {
  Words frames;
  for (const uint32_t index : row.stack->frames()) {
    const proto::Frame& frame = recording.frames(index);
    if (recording.modules(frame.module()).kind() != proto::Module::KIND_RUNTIME) continue;
    if (frame.locations().empty()) frames.emplace_back("?");
    for (const proto::Location& at : frame.locations()) {
      frames.push_back(fmt::format("{} {}:{}", recording.strings(at.function()),
                                   base_name(recording.strings(at.file())), at.line()));
    }
  }
  return frames;
}

void expect_traces(const Traced& traced, Way way) {
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  const std::vector<Trace> traces = traces_in(traced.target.out);
  EXPECT_THAT(traces, ::testing::Not(::testing::IsEmpty()));
  for (const Trace& trace : traces) {
    SCOPED_TRACE(fmt::format("{}", fmt::join(trace.frames, " < ")));
    const Selection stacks = traced.stacks().complete().where(
        [&](const Selection::Row& row) { return has_trace(traced.recording, row, trace); });
    const bool is_estimate = way == Way::kRunWithSampler || way == Way::kSampledCapture;
    if (way != Way::kAgent) {
      EXPECT_GE(stacks.sum("allocated").bytes, is_estimate ? trace.bytes / 2 : trace.bytes)
          << largest_stacks(traced, "allocated");
    }
    if (way == Way::kAgent || way == Way::kCapture) {
      EXPECT_GE(resident_bytes(stacks), trace.bytes / 2) << largest_stacks(traced, "resident");
    }
  }
}

void expect_leak_comes_first(const Words& command) {
  const Traced traced = capture_script(command, kWithDefaultSource);
  std::string place;
  std::istringstream(traced.target.out.substr(traced.target.out.find("leak ") + 5)) >> place;
  const std::string report = unwrapped(traced.text_report());
  EXPECT_THAT(report, ::testing::ContainsRegex("of it comes from [^,]* at " + place + "[,. ]"));
}

std::string report_of(const Traced& traced, const Words& flags) {
  const ScratchDir scratch;
  const Outcome outcome =
      run(Words{kCliProgram, "report", scratch.write("a.alloctrace", traced.encoded)} + flags);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.out;
}

}  // namespace alloctrace::testing
