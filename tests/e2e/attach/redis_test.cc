// The case that the hooks are for: a busy server that was started with nothing of ours, and grows.
#include <bit>

#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

// jemalloc has four classes for each doubling, at least 16 bytes apart.
uint64_t jemalloc_class(uint64_t bytes) {
  if (bytes <= 8) return 8;
  const uint64_t step = std::max<uint64_t>(16, std::bit_ceil(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

// Redis counts whole size classes, and alloctrace the bytes requested. The blocks of one stack are
// of one size here, so each stack's mean size is rounded up to its class.
uint64_t live_in_size_classes(const Selection& stacks) {
  uint64_t bytes = 0;
  for (const Selection::Row& row : stacks.rows()) {
    const proto::Amount& live = row.usage->live();
    if (live.count() != 0) bytes += live.count() * jemalloc_class(live.bytes() / live.count());
  }
  return bytes;
}

TEST(GrowingRedis, HasItsNewMemoryNamedByOneCapture) {
  const ScratchDir scratch;
  const Words address{"-s", scratch.path("socket")};
  Child server({"redis-server", "--port", "0", "--unixsocket", address[1], "--save", "", "--dir",
                scratch.path()});
  ASSERT_TRUE(server.await("to accept connections")) << server.out();
  const auto add_keys = [&](const char* count) {
    return succeeds(Words{"redis-benchmark"} + address +
                    Words{"-q", "-t", "set", "-n", count, "-r", "100000000", "-d", "2600", "-c",
                          "2", "-P", "16"});
  };
  const auto used_memory = [&] {
    const std::string info = run(Words{"redis-cli"} + address + Words{"info", "memory"}).out;
    const std::string label = "\nused_memory:";
    return std::stoull(info.substr(info.find(label)).substr(label.size()));
  };
  ASSERT_TRUE(add_keys("10000"));

  // So many that 5% is five standard deviations, should the capture go over to sampling.
  Tracer tracer(by_pid(server.pid()));
  const uint64_t before = used_memory();
  ASSERT_TRUE(add_keys("130000"));
  const uint64_t growth = used_memory() - before;
  const Traced traced = tracer.stop();

  expect_in_process(traced);
  expect_nothing_lost(traced);
  EXPECT_EQ(traced.recording.ending(), proto::Recording::ENDING_STOPPED);
  const Selection stacks = traced.stacks();
  SCOPED_TRACE(stacks.describe());
  EXPECT_THAT(live_in_size_classes(stacks), is_near(growth, 5));
  EXPECT_THAT(live_in_size_classes(stacks.through("processInputBuffer").complete()),
              is_near(growth, 5));
  fmt::print("used_memory grew by {}; recorded {} requested, {} in size classes\n", growth,
             stacks.sum("live").bytes, live_in_size_classes(stacks));
}

}  // namespace
}  // namespace alloctrace::testing
