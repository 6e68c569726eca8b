// Real programs and language runtimes, against figures that alloctrace has no part in.
//
// To compare with valgrind at full size and see the figures:
//   sudo ALLOCTRACE_FULL_SIZE=1 build/tests/tracing_tests --gtest_filter='Valgrind.*'
#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <sstream>

#include "base/files.h"
#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

bool full_size() { return getenv("ALLOCTRACE_FULL_SIZE") != nullptr; }

struct HeapFigures {
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t peak = 0;  // of the process with the largest heap
};

HeapFigures measure_with_dhat(const Words& command, const Words& environment) {
  const ScratchDir scratch;
  // Totals need no stacks, and short ones keep DHAT quick.
  const Outcome outcome =
      run(Words{"valgrind", "--tool=dhat", "--trace-children=yes", "--num-callers=2",
                "--read-inline-info=no", "--dhat-out-file=" + scratch.path("%p.json")} +
              command,
          {}, environment);
  EXPECT_EQ(outcome.status, 0) << outcome.err;

  // ==12== Total:     1,000 bytes in 10 blocks
  // ==12== At t-gmax: 500 bytes in 4 blocks
  std::string log = outcome.err;
  std::erase(log, ',');
  HeapFigures figures;
  std::istringstream words(log);
  for (std::string word; words >> word;) {
    if (word != "Total:" && word != "t-gmax:") continue;
    uint64_t bytes = 0;
    uint64_t count = 0;
    std::string filler;
    words >> bytes >> filler >> filler >> count;
    if (word == "Total:") {
      figures.bytes += bytes;
      figures.count += count;
    } else {
      figures.peak = std::max(figures.peak, bytes);
    }
  }
  return figures;
}

void expect_close(std::string_view what, uint64_t recorded, uint64_t reference, double tolerance) {
  const double error = static_cast<double>(recorded) / static_cast<double>(reference) - 1;
  std::cout << what << ": " << recorded << " against " << reference << " (" << 100 * error
            << "%)\n";
  EXPECT_LE(std::abs(error), tolerance) << what;
}

// These programs fill the default buffer in less time than a busy machine may keep the tracer
// waiting, above all while stacks are copied because an unwind table is not ready.
const Words kLargeBuffer{"--buffer-bytes", "1G"};

void expect_agrees(const Traced& traced, const HeapFigures& dhat, double varying_bytes) {
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  expect_nothing_lost(traced);

  // Valgrind forgets a process image at its exec.
  const Selection stacks = traced.stacks().where([](const Selection::Row& row) {
    return row.process->fate() != proto::Process::FATE_REPLACED;
  });
  uint64_t peak = 0;
  for (const proto::Process& process : traced.recording.processes()) {
    peak = std::max(peak, stacks.of(process).sum("peak").bytes);
  }
  const Sum allocated = stacks.sum("allocated");
  expect_close("allocations", allocated.count, dhat.count, 0.001);
  expect_close("bytes", allocated.bytes, dhat.bytes,
               0.001 + varying_bytes / static_cast<double>(dhat.bytes));
  expect_close("peak", peak, dhat.peak, 0.01 + varying_bytes / static_cast<double>(dhat.peak));

  const Selection truncated = stacks.where(
      [](const Selection::Row& row) { return row.stack->end() != proto::Stack::END_ROOT; });
  SCOPED_TRACE("truncated: " + truncated.describe());
  expect_close("bytes on complete stacks", stacks.complete().sum("allocated").bytes,
               allocated.bytes, 0.001);
}

// `varying_bytes` is by how much the program itself differs from run to run.
void expect_agrees_with_valgrind(const Words& command, const Words& environment = {},
                                 double varying_bytes = 0) {
  const HeapFigures dhat = measure_with_dhat(command, environment);
  for (const Source source : {Source::kUnprivileged, Source::kProbes}) {
    std::cout << "By " << ::testing::PrintToString(source) << "\n";
    expect_agrees(trace_run(command, kLargeBuffer, environment, source), dhat, varying_bytes);
  }
}

TEST(Valgrind, AgreesOnSqlite) {
  REQUIRE_ROOT();
  std::string sql = read_file(ALLOCTRACE_SOURCE_DIR "/scripts/example.sql", 1 << 20).value();
  const std::string rows = "200000";
  if (!full_size()) sql.replace(sql.find(rows), rows.size(), "10000");
  const ScratchDir scratch;
  expect_agrees_with_valgrind(
      {"/usr/bin/sqlite3", ":memory:", ".read " + scratch.write("job.sql", sql)});
}

TEST(Valgrind, AgreesOnPython) {
  REQUIRE_ROOT();
  const std::string program = std::string("rows = ") + (full_size() ? "200000" : "15000") + R"(
table = {str(i): [i * 0.5, 'x' * (i % 700)] for i in range(rows)}
print(len(repr(sorted(table.items()))))
)";
  // Without PYTHONMALLOC, small objects would come from Python's own pools.
  expect_agrees_with_valgrind({"/usr/bin/python3", "-S", "-c", program},
                              {"PYTHONHASHSEED=1", "PYTHONMALLOC=malloc"});
}

TEST(Valgrind, AgreesOnGccAndItsChildren) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string source = scratch.write("unit.cc", full_size() ? R"(
#include <map>
#include <string>
int count(std::map<std::string, int>& seen, const char* word) { return ++seen[word]; }
)"
                                                                  : R"(
template <int N> int sum(const int* p) { return p[N] > 0 ? p[N] * sum<N - 1>(p) : N; }
template <> int sum<0>(const int*) { return 0; }
int total(const int* p) { return sum<100>(p); }
)");
  // GCC's collector allocates a 32 KiB table for each 16 MiB of addresses that it happens to get.
  // The small unit is too small for two of those to vanish in the tolerance.
  expect_agrees_with_valgrind({"/usr/bin/g++", "-O1", "-c", source, "-o", scratch.path("unit.o")},
                              {}, full_size() ? 0 : 2 * (32 << 10));
}

// jemalloc's classes: 8, multiples of 16 up to 128, then four to each doubling.
uint64_t size_class(uint64_t bytes) {
  if (bytes <= 8) return 8;
  const uint64_t step = std::max<uint64_t>(16, std::bit_ceil(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

TEST(Redis, LiveBytesAgreeWithItsUsedMemory) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("redis.alloctrace");
  const std::string socket = scratch.path("socket");
  Child tracer(run_command({"redis-server", "--port", "0", "--unixsocket", socket, "--save", "",
                            "--dir", scratch.path()},
                           file, {}, Source::kDefault));
  ASSERT_TRUE(tracer.await("to accept connections")) << tracer.out() << tracer.err();
  const Words address = {"-s", socket};
  const Outcome load = run(Words{"redis-benchmark"} + address +
                           Words{"-q", "-t", "set", "-n", "20000", "-r", "100000000", "-d", "700",
                                 "-c", "1", "-P", "50"});
  ASSERT_EQ(load.status, 0) << load.err;
  const std::string info = run(Words{"redis-cli"} + address + Words{"info"}).out;
  const auto field = [&](const std::string& name) {
    return std::stoull(info.substr(info.find("\n" + name + ":")).substr(name.size() + 2));
  };
  // Killed, so that its heap stands as it was when it answered.
  ASSERT_EQ(kill(static_cast<pid_t>(field("process_id")), SIGKILL), 0);
  const Outcome outcome = tracer.finish();
  const Traced traced(outcome, outcome, file);
  expect_nothing_lost(traced);

  // Redis counts whole size classes, and alloctrace the bytes requested. The blocks of one stack
  // are of one size here, so each stack's mean size is rounded up to its class.
  const Selection stacks = traced.stacks();
  uint64_t rounded = 0;
  for (const Selection::Row& row : stacks.rows()) {
    const proto::Amount& live = row.usage->live();
    if (live.count() != 0) rounded += live.count() * size_class(live.bytes() / live.count());
  }
  SCOPED_TRACE(stacks.describe());
  expect_close("live bytes in size classes", rounded, field("used_memory"), 0.035);
  EXPECT_GT(stacks.through("processInputBuffer").complete().sum("live").bytes,
            stacks.sum("live").bytes / 2);
}

TEST(Runtimes, Rust) {
  REQUIRE_ROOT();
  expect_ledger(trace_run({fixture("hoard_rust")}));
  expect_ledger(trace_run({fixture("hoard_rust")}, {}, {}, Source::kDefault));
}

// Go's heap shows as the mappings that it grows by.
Traced trace_go(const char* program) {
  Traced traced = trace_run({fixture(program)}, {}, {}, Source::kDefault);
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_EQ(traced.target.out, run({fixture(program)}).out);
  EXPECT_TRUE(traced.allocator("go").has_value());
  EXPECT_GE(traced.stacks().through("runtime.sysMap").sum("mapped").bytes, uint64_t{256} << 20)
      << traced.stacks().describe();
  // Its mmap ends in a function that has no frame. The runtime's source gives the caller.
  const Selection raw = traced.stacks().through("runtime.sysMmap");
  for (const Selection::Row& row : raw.rows()) {
    const Words functions = raw.functions(row);
    EXPECT_EQ(functions.size() > 1 ? functions[1] : "", "runtime.mmap") << raw.describe();
  }
  return traced;
}

TEST(Runtimes, StrippedGo) {
  REQUIRE_ROOT();
  EXPECT_EQ(trace_go("hoard_go").stacks().sum("allocated").count, 0U);
}

TEST(Runtimes, GoWithCgo) {
  REQUIRE_ROOT();
  const Traced traced = trace_go("hoard_cgo");
  EXPECT_EQ(traced.stacks().through("hold_in_c").sum("live").bytes, 50U * 3000)
      << traced.stacks().describe();
}

TEST(Runtimes, NodeWithAPerfMap) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const Traced traced = trace_run(
      {"node", "--perf-basic-prof", "--interpreted-frames-native-stack", "--no-logfile-per-isolate",
       "--logfile=" + scratch.path("v8.log"), fixture_source("hoard.js")},
      {}, {}, Source::kDefault);
  for (const proto::Process& process : traced.recording.processes()) {
    std::filesystem::remove("/tmp/perf-" + std::to_string(process.pid()) + ".map");
  }
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_GE(traced.stacks().through("holdBuffers").sum("allocated").bytes, traced.printed("held"))
      << traced.stacks().describe();
}

TEST(Runtimes, Java) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({"java", "-Xmx64m", "-XX:-UsePerfData", "-cp", fixture(""), "Hoard"}, {}, {},
                Source::kDefault);
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  // zconf.h: deflate needs 256 KiB at the default settings, and a little more.
  const uint64_t zlib_bytes = traced.printed("deflaters") * (256 << 10);
  const Selection stacks = traced.stacks().through("Java_java_util_zip_Deflater_init");
  SCOPED_TRACE(traced.stacks().describe());
  expect_close("zlib's state", stacks.sum("live").bytes, zlib_bytes, 0.05);
}

}  // namespace
}  // namespace alloctrace::testing
