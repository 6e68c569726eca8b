#include "tests/report/charts/replayed_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "model/model.h"
#include "proto/allocator_kind.h"

namespace alloctrace::testing {
namespace {

constexpr uint64_t kBootNs = 77'000'000'000;  // the model's clock does not start with the window
constexpr uint64_t kFunctions = 12;
constexpr uint64_t kLinesPerFunction = 2;  // so that recorded stacks merge into rows

std::string function_at(uint64_t address) {
  return fmt::format("step{}(int)", address / kLinesPerFunction);
}

class Player {
 public:
  explicit Player(const Workload& workload)
      : workload_(workload),
        random_(workload.seed),
        profile_(model_.open_profile({.start_ns = kBootNs, .follows_children = true})) {
    for (size_t i = 0; i < workload.stacks; ++i) {
      std::vector<uint64_t>& stack = stacks_.emplace_back(1 + below(3));
      for (uint64_t& address : stack) address = below(kFunctions * kLinesPerFunction);
    }
  }

  ReplayedRun play() && {
    proto::Process facts;
    facts.set_pid(ReplayedRun::kFirstPid);
    facts.set_name("app");
    model_.watch(profile_, 1, {facts});
    heaps_.push_back({.image = 1, .pid = ReplayedRun::kFirstPid});

    std::vector<uint64_t> times(workload_.calls);
    for (uint64_t& time : times) time = below(workload_.duration_ns);
    std::ranges::sort(times);
    for (size_t call = 0; call < times.size(); ++call) {
      now_ns_ = times[call];
      const size_t twentieth = call * 20 / times.size();
      if (heaps_.size() < std::min<size_t>(workload_.processes, twentieth / 2)) fork();
      if (twentieth > 15 && heaps_.back().pid != ReplayedRun::kFirstPid) exit();
      Heap& heap = heaps_[below(heaps_.size())];
      // The heap rises and falls, and its favourite stacks change as time passes.
      if (heap.live.empty() || below(100) < (twentieth % 5 < 3 ? 62 : 35)) {
        allocate(heap, (twentieth * 3 + below(1 + below(stacks_.size()))) % stacks_.size());
      } else {
        release(heap, below(3) == 0 ? heap.live.size() - 1 : below(heap.live.size()));
      }
    }
    now_ns_ = workload_.duration_ns;
    while (!heaps_.empty()) exit();
    run_.recording = model_.snapshot(profile_, kBootNs + now_ns_).recording();
    name_frames();
    return std::move(run_);
  }

 private:
  struct Heap {
    model::ImageId image = 0;
    uint32_t pid = 0;
    std::vector<size_t> live;  // indexes of blocks
    std::vector<size_t> at_peak;
    size_t latest = 0;
    uint64_t bytes = 0;
    uint64_t peak_bytes = 0;
  };

  uint64_t below(uint64_t limit) { return random_() % limit; }
  model::EventContext caller(const Heap& heap) const {
    return {kBootNs + now_ns_, heap.image, heap.pid};
  }
  static model::BlockKey address_of(size_t block) { return 0x1000 + 16 * block; }

  void fork() {
    const auto count = static_cast<uint32_t>(heaps_.size());
    const Heap& child = heaps_.emplace_back(Heap{count + 1, ReplayedRun::kFirstPid + count});
    model_.record_image_start({.time_ns = kBootNs + now_ns_,
                               .image = child.image,
                               .origin = 1,
                               .pid = child.pid,
                               .parent_pid = ReplayedRun::kFirstPid,
                               .namespace_pid = child.pid,
                               .name = "worker"});
  }

  void exit() {
    const Heap& heap = heaps_.back();
    for (const size_t block : heap.live) run_.blocks[block].end_ns = now_ns_;
    for (const size_t block : heap.at_peak) run_.blocks[block].at_peak = true;
    model_.record_image_end({.time_ns = kBootNs + now_ns_, .image = heap.image});
    heaps_.pop_back();
  }

  void allocate(Heap& heap, size_t stack) {
    std::string folded;
    for (const uint64_t address : stacks_[stack]) {
      folded.insert(0, function_at(address) + (folded.empty() ? "" : ";"));
    }
    const uint64_t bytes = 1 + below(1 + (workload_.largest_block >> below(6)));
    heap.latest = run_.blocks.size();
    run_.blocks.push_back({.stack = folded, .pid = heap.pid, .bytes = bytes, .start_ns = now_ns_});
    heap.live.push_back(heap.latest);
    heap.bytes += bytes;
    if (heap.bytes > heap.peak_bytes) {
      heap.peak_bytes = heap.bytes;
      heap.at_peak = heap.live;
    }
    model_.record_malloc(caller(heap), {address_of(heap.latest), bytes},
                         {.addresses = stacks_[stack]});
  }

  void release(Heap& heap, size_t position) {
    const size_t index = heap.live[position];
    heap.live.erase(heap.live.begin() + static_cast<ptrdiff_t>(position));
    ReplayedRun::Block& block = run_.blocks[index];
    block.end_ns = now_ns_;
    block.freed = true;
    block.temporary = index == heap.latest;
    heap.bytes -= block.bytes;
    const model::HeapCall call{caller(heap), model::Free{address_of(index), block.temporary}};
    model_.record_heap_calls({&call, 1});
  }

  // No code is mapped, so a frame's offset is its address.
  void name_frames() {
    proto::Recording& recording = run_.recording;
    const uint32_t file = recording.strings_size();
    recording.add_strings("app.c");
    for (proto::Frame& frame : *recording.mutable_frames()) {
      proto::Location& location = *frame.add_locations();
      location.set_function(recording.strings_size());
      location.set_file(file);
      location.set_line(1 + frame.file_offset());
      recording.add_strings(function_at(frame.file_offset()));
    }
    for (proto::Process& process : *recording.mutable_processes()) {
      proto::Allocator& allocator = *process.add_allocators();
      allocator = proto::make_allocator(proto::Allocator::KIND_GLIBC);
      allocator.set_covered(true);
    }
  }

  Workload workload_;
  std::mt19937_64 random_;
  model::Model model_;
  model::Profile& profile_;
  std::vector<std::vector<uint64_t>> stacks_;
  std::vector<Heap> heaps_;
  uint64_t now_ns_ = 0;
  ReplayedRun run_;
};

__uint128_t figure_of(const ReplayedRun::Block& block, report::View view) {
  switch (view) {
    case report::View::kLive: return block.freed ? 0 : block.bytes;
    case report::View::kPeak: return block.at_peak ? block.bytes : 0;
    case report::View::kTemporary: return block.temporary ? block.bytes : 0;
    case report::View::kSpacetime:
      return __uint128_t{block.bytes} * (block.end_ns - block.start_ns);
    default: return block.bytes;
  }
}

}  // namespace

std::map<std::string, __uint128_t> ReplayedRun::exact_sums(report::View view,
                                                           std::optional<uint32_t> pid) const {
  std::map<std::string, __uint128_t> sums;
  for (const Block& block : blocks) {
    const __uint128_t figure = figure_of(block, view);
    if (figure > 0 && block.pid == pid.value_or(block.pid)) sums[block.stack] += figure;
  }
  return sums;
}

ReplayedRun replay(const Workload& workload) { return Player(workload).play(); }

}  // namespace alloctrace::testing
