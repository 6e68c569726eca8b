#include "model/capped_estimates.h"

#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

constexpr uint64_t kSampleInterval = 512 << 10;
constexpr uint64_t kTinyProcessBytes = 160 << 10;

// Its whole heap, of blocks of one size, was live from its start.
proto::Process tiny_process_with(uint64_t heap_bytes, uint64_t block_bytes) {
  proto::Process process;
  process.set_end_anonymous_bytes(kTinyProcessBytes);
  proto::Usage& usage = *process.add_usage();
  for (proto::Amount* amount : {usage.mutable_live(), usage.mutable_peak()}) {
    amount->set_bytes(heap_bytes);
    amount->set_count(heap_bytes / block_bytes);
  }
  process.add_timeline()->set_max_live_bytes(heap_bytes);
  return process;
}

TEST(CappedEstimates, OneSampleDoesNotOutweighItsProcess) {
  proto::Process process = tiny_process_with(kSampleInterval, 64);
  for (int stack = 0; stack < 2; ++stack) {
    proto::Amount& resident = *process.add_usage()->mutable_resident();
    resident.set_bytes(64 * 4096);
    resident.set_count(64);
  }
  cap_estimates(kSampleInterval, process);
  EXPECT_EQ(tally_of(process.usage(0).live()), Tally(kTinyProcessBytes, kTinyProcessBytes / 64));
  EXPECT_EQ(process.usage(0).peak().bytes(), kTinyProcessBytes);
  EXPECT_EQ(process.timeline(0).max_live_bytes(), kTinyProcessBytes);
  EXPECT_EQ(tally_of(process.usage(1).resident()), Tally(kTinyProcessBytes / 2, 20));
}

TEST(CappedEstimates, LeaveTheWellMeasuredStacksOfALargerProcess) {
  proto::Process process;
  process.set_end_anonymous_bytes(4 * kMiB + kTinyProcessBytes);
  for (const uint64_t pages : {1024, 64}) {
    proto::Amount& resident = *process.add_usage()->mutable_resident();
    resident.set_bytes(pages * 4096);
    resident.set_count(pages);
  }
  cap_estimates(0, process);
  EXPECT_EQ(process.usage(0).resident().bytes(), 4 * kMiB);
}

TEST(CappedEstimates, LeaveUntouchedBlocksThatWereCountedOrWellSampled) {
  struct Case {
    uint64_t sample_bytes, heap_bytes, block_bytes;
  };
  for (const Case& one : {Case{0, kSampleInterval, 64}, Case{kSampleInterval, 64 * kMiB, 64 * kMiB},
                          Case{kSampleInterval, 64 * kMiB, 64 << 10}}) {
    proto::Process process = tiny_process_with(one.heap_bytes, one.block_bytes);
    cap_estimates(one.sample_bytes, process);
    EXPECT_EQ(process.usage(0).live().bytes(), one.heap_bytes) << one.block_bytes;
  }
}

}  // namespace
}  // namespace alloctrace::model
