// From events to a recording.
#include "symbolizer/worker.h"
#include "tests/engine/faked_engine.h"

namespace alloctrace::testing {
namespace {

class Ingest : public FakedEngine {
 protected:
  void send_malloc(uint64_t address, uint64_t bytes, uint8_t flags = 0, uint8_t heap = 0) {
    source_->send(pid_,
                  call_event{.header = {.type = EVENT_ALLOCATED, .flags = flags, .heap = heap},
                             .address = address,
                             .bytes = bytes,
                             .end = UNWIND_END_ROOT});
  }

  void send(uint8_t type, uint64_t address, uint8_t flags = 0) {
    source_->send(pid_, free_event{{.type = type, .flags = flags}, address});
  }

  const pid_t pid_ = start_process();
  const std::unique_ptr<engine::Capture> capture_ = engine_->start({.pid = pid_}).value();
};

TEST_F(Ingest, AppliesAFreeToItsBlockAndCountsOneThatHasNone) {
  send_malloc(0x1000, 100);
  send_malloc(0x2000, 20);
  send(EVENT_FREED, 0x1000);
  send(EVENT_FREED, 0x3000);
  EXPECT_EQ(capture_->progress().allocations, 2U);
  EXPECT_EQ(capture_->progress().live_bytes, 20U);
  EXPECT_EQ(capture_->read().processes(0).unmatched_frees(), 1U);
}

TEST_F(Ingest, KeepsTheBlockOfAFailedReallocAndFreesThatOfOneThatMoved) {
  send_malloc(0x1000, 100);
  send(EVENT_REALLOC_BEGUN, 0x1000);
  send(EVENT_REALLOC_ENDED, 0, EVENT_KEEPS_OLD);
  EXPECT_EQ(capture_->progress().live_bytes, 100U);
  send(EVENT_REALLOC_BEGUN, 0x1000);
  send_malloc(0x2000, 300, EVENT_RELEASES_OLD);
  EXPECT_EQ(capture_->progress().live_bytes, 300U);
}

TEST_F(Ingest, KeepsAPoolsBlockApartFromMallocsAtTheSameAddress) {
  send_malloc(0x1000, 4096);
  send_malloc(0x1000, 72, 0, 1);
  send(EVENT_FREED, 0x1000);
  EXPECT_EQ(capture_->progress().live_bytes, 72U);
}

TEST_F(Ingest, RecordsHowAProcessEndedAndWhatItLost) {
  source_->send(pid_, process_event{.header = {.type = EVENT_ENDED},
                                    .wait_status = 3 << 8,
                                    .counters = {.lost_events = 7}});
  engine_->settle();
  EXPECT_FALSE(source_->has_probes(pid_));
  const proto::Recording recording = capture_->finish(proto::Recording::ENDING_TARGET_EXITED);
  EXPECT_EQ(recording.processes(0).exit_code(), 3U);
  EXPECT_EQ(recording.processes(0).lost_events(), 7U);
}

}  // namespace
}  // namespace alloctrace::testing

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
