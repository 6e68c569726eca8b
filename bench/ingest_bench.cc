// Replays raw events from the ring's copy-out to every view of the tracker, on one thread. A heap
// grows to its size and then turns over. Root is needed only to construct the engine.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <string>
#include <unordered_map>

#include "base/clock.h"
#include "base/files.h"
#include "bench/ingest_program.h"
#include "engine/pipeline.h"
#include "sources/ebpf/ebpf_source.h"
#include "sources/ebpf/event_ring.h"

namespace alloctrace::bench {
namespace {

constexpr int64_t kMillion = 1'000'000;
constexpr uint64_t kSteadyEvents = 6 * kMillion;

class EngineTracker {
 public:
  explicit EngineTracker(engine::Ingest& ingest)
      : ingest_(ingest), profile_(ingest.model().open_profile({})) {
    using Program = ReplayedProgram;
    model::InitialProcessState process;
    process.facts.set_pid(Program::kPid);
    ingest.model().watch(profile_, Program::kImage, process);
    ingest.model().spaces().map(
        Program::kPid, {{Program::kCodeStart},
                        {Program::kCodeStart + Program::kCodeBytes},
                        {0},
                        std::make_shared<model::Code>(proto::Module::KIND_FILE, "program")});
  }
  ~EngineTracker() { ingest_.model().close_profile(profile_); }

  void apply(engine::EventRecords events) {
    engine::Batch batch{std::move(events)};
    ingest_.apply(batch);
  }
  uint64_t live_bytes() const { return profile_.members().front().tracker.live_bytes(); }

 private:
  engine::Ingest& ingest_;
  model::Profile& profile_;
};

// The peer. It keeps live bytes by stack, and no other view.
class PlainTracker {
 public:
  explicit PlainTracker(engine::Ingest&) {}

  void apply(engine::EventRecords events) {
    while (const event_header* header = events.next()) {
      if (header->type == EVENT_ALLOCATED) {
        const auto* event = reinterpret_cast<const call_event*>(header);
        stack_.assign(reinterpret_cast<const char*>(event->frames), event->depth * sizeof(__u64));
        uint64_t& sum = by_stack_[stack_] += event->bytes;
        blocks_[event->address] = {event->bytes, &sum};
      } else if (auto block =
                     blocks_.extract(reinterpret_cast<const free_event*>(header)->address)) {
        *block.mapped().second -= block.mapped().first;
      }
    }
  }

  uint64_t live_bytes() const {
    uint64_t bytes = 0;
    for (const auto& [stack, sum] : by_stack_) bytes += sum;
    return bytes;
  }

 private:
  std::string stack_;
  std::unordered_map<std::string, uint64_t> by_stack_;
  std::unordered_map<uint64_t, std::pair<uint64_t, uint64_t*>> blocks_;
};

double highest_rss() {
  const std::string status = read_file("/proc/self/status", 1 << 20).value();
  return std::stod(status.substr(status.find("VmHWM:") + 6)) * 1024;
}

double reset_highest_rss() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5 << std::flush;
  return highest_rss();
}

// Memory is the highest RSS so far over the blocks then live, after every burst from a million
// blocks on. So it takes in the moment at which a table grows, and all that is kept by stack.
template <class Tracker>
void replay(benchmark::State& state, engine::Ingest* ingest) {
  const auto blocks = static_cast<size_t>(state.range(0));
  ReplayRing ring;
  auto reader = ebpf::EventRing::open(ring.fd(), ReplayRing::kRingBytes).value();
  const auto send_burst = [&ring](ReplayedProgram& program) {
    while (ring.has_room()) program.step(ring);
    ring.publish();
  };
  // Brings the ring's pages in.
  for (ReplayedProgram other(1); other.events() < kMillion / 4;) {
    send_burst(other);
    reader.drain(ReplayRing::kRingBytes);
  }

  for ([[maybe_unused]] const auto once : state) {
    ReplayedProgram program(blocks);
    const double rss_before = reset_highest_rss();
    Tracker tracker(*ingest);
    double seconds = 0;
    double slowest_burst = 0;
    double most_bytes = 0;
    const auto rate_until = [&](auto done) {
      const uint64_t events_before = program.events();
      const double seconds_before = seconds;
      while (!done()) {
        send_burst(program);
        const uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        for (bool caught_up = false; !caught_up;) {
          auto drained = reader.drain(engine::kBatchBytes);
          caught_up = drained.caught_up;
          tracker.apply(std::move(drained.events));
        }
        const double spent =
            static_cast<double>(clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns) / 1e9;
        seconds += spent;
        slowest_burst = std::max(slowest_burst, spent);
        if (program.live_blocks() < kMillion) continue;
        most_bytes = std::max(
            most_bytes, (highest_rss() - rss_before) / static_cast<double>(program.live_blocks()));
      }
      return static_cast<double>(program.events() - events_before) / (seconds - seconds_before);
    };
    state.counters["growing/s"] = rate_until([&] { return program.live_blocks() == blocks; });
    const uint64_t last_event = program.events() + kSteadyEvents;
    state.counters["steady/s"] = rate_until([&] { return program.events() >= last_event; });
    state.counters["most B/block"] = most_bytes;
    state.counters["slowest ms"] = slowest_burst * 1000;
    state.SetIterationTime(seconds);
    if (tracker.live_bytes() != program.live_bytes()) state.SkipWithError("the tracker is wrong");
  }
}

void run_all(engine::Ingest& ingest) {
  for (const int64_t millions : {1, 3, 10}) {
    for (auto* each :
         {benchmark::RegisterBenchmark("alloctrace", replay<EngineTracker>, &ingest),
          benchmark::RegisterBenchmark("unordered_map", replay<PlainTracker>, &ingest)}) {
      each->Arg(millions * kMillion)->Iterations(1)->UseManualTime()->Unit(benchmark::kSecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace alloctrace::bench

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const auto engine = alloctrace::ebpf::create_engine({});
  if (!engine) {
    std::cerr << "ingest_bench: " << engine.error().message << '\n';
    return 1;
  }
  (*engine)->pipeline().call(alloctrace::bench::run_all);
  return 0;
}
