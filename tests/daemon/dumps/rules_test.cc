// The parts that need no kernel: thresholds, the rate limit and the store.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "api/dump_store.h"
#include "base/clock.h"
#include "base/files.h"
#include "daemon/dumps/rate_limit.h"
#include "daemon/dumps/thresholds.h"
#include "proto/recording_file.h"
#include "tests/report/recording_builder.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing::rules {
namespace {

using proto::Postmortem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr uint64_t kM = uint64_t{1} << 20;
constexpr uint64_t kSecond = 1'000'000'000;

// What a store would hold of events that are offered at the given tenths of a second.
std::map<uint64_t, uint64_t> skipped_by_kept_event(const std::vector<uint64_t>& tenths) {
  const daemon::DumpSettings settings{.burst = 2, .rate_interval = std::chrono::seconds(60)};
  daemon::RateLimit limit;
  std::map<uint64_t, uint64_t> kept;
  for (uint64_t tenth = 0; tenth < tenths.back() + 30; ++tenth) {
    const auto make = [tenth] {
      proto::Recording recording;
      recording.set_duration_ns(tenth);
      return recording;
    };
    if (std::ranges::binary_search(tenths, tenth))
      limit.offer({}, make, settings, tenth * kSecond / 10);
    for (const auto& order : limit.take_due(tenth * kSecond / 10)) {
      const uint64_t event = order.make().value_or(proto::Recording()).duration_ns();
      kept[event] = order.skipped;
      if (!order.replaces.empty()) kept.erase(std::stoull(order.replaces));
      limit.written(order, std::to_string(event));
    }
  }
  EXPECT_EQ(limit.next_due_ns(), UINT64_MAX);
  return kept;
}

TEST(RateLimit, KeepsTheFirstAndTheLatestAndAccountsForEveryEvent) {
  using Kept = std::map<uint64_t, uint64_t>;
  EXPECT_EQ(skipped_by_kept_event({1, 2, 3, 4, 50, 51, 100}), (Kept{{1, 0}, {2, 0}, {100, 4}}));
  EXPECT_EQ(skipped_by_kept_event({1, 2, 3, 4, 5000, 5001}),
            (Kept{{1, 0}, {2, 0}, {4, 1}, {5000, 0}, {5001, 0}}));

  std::mt19937 random(7);
  std::vector<uint64_t> storm{1};
  while (storm.back() < 3000) storm.push_back(storm.back() + 1 + random() % 5);
  const Kept kept = skipped_by_kept_event(storm);
  EXPECT_EQ(kept.begin()->first, storm.front());
  EXPECT_EQ(kept.rbegin()->first, storm.back());
  EXPECT_LE(kept.size(), 13);  // the burst, and two for each of five minutes begun
  uint64_t events = 0;
  for (const auto& [event, skipped] : kept) events += 1 + skipped;
  EXPECT_EQ(events, storm.size());
}

TEST(RateLimit, OneKindDoesNotCrowdOutAnotherAndKindsAreBounded) {
  daemon::RateLimit limit;
  const auto make = [] { return std::optional<proto::Recording>(); };
  for (int kind = 0; kind < 1000; ++kind) {
    limit.offer({Postmortem::CAUSE_SIGNAL, std::to_string(kind)}, make, {.burst = 1}, 0);
  }
  EXPECT_EQ(limit.take_due(0).size(), daemon::RateLimit::kMaxKinds + 1);
  limit.offer({Postmortem::CAUSE_OOM_KILL, "other"}, make, {.burst = 1}, 0);
  EXPECT_EQ(limit.take_due(0).size(), 1);
}

TEST(RateLimit, BoundsWhatWaitsEvenWhenItIsOff) {
  daemon::RateLimit limit;
  const auto make = [] { return std::optional<proto::Recording>(); };
  for (int event = 0; event < 2000; ++event) limit.offer({}, make, {.rate_interval = {}}, 0);
  const auto orders = limit.take_due(UINT64_MAX);
  EXPECT_EQ(orders.size(), daemon::RateLimit::kMaxWaiting + 1);
  EXPECT_EQ(orders.size() + orders.back().skipped, 2000);
}

TEST(RateLimit, KeepsTheFirstOfANewKindHoweverManyWait) {
  using daemon::RateLimit;
  for (const int interval_s : {0, 60}) {
    const daemon::DumpSettings settings{.burst = 1000,
                                        .rate_interval = std::chrono::seconds(interval_s)};
    RateLimit limit;
    const auto offer = [&](const RateLimit::Kind& kind, uint64_t event) {
      const auto make = [event] {
        proto::Recording recording;
        recording.set_duration_ns(event);
        return recording;
      };
      limit.offer(kind, make, settings, 0);
    };
    const RateLimit::Kind rare{Postmortem::CAUSE_OOM_KILL, "rare"};
    for (size_t event = 0; event < RateLimit::kMaxWaiting; ++event) offer({}, event);
    for (const uint64_t event : {1, 2, 3}) offer(rare, event);
    for (int kind = 0; kind < 2000; ++kind)
      offer({Postmortem::CAUSE_SIGNAL, std::to_string(kind)}, 0);

    const auto orders = limit.take_due(UINT64_MAX);
    EXPECT_LE(orders.size(), RateLimit::kMaxWaiting + RateLimit::kMaxKinds + 2);
    std::map<uint64_t, uint64_t> skipped;
    for (const auto& order : orders) {
      if (order.kind != rare) continue;
      skipped[order.make().value_or(proto::Recording()).duration_ns()] = order.skipped;
    }
    EXPECT_EQ(skipped, (std::map<uint64_t, uint64_t>{{1, 0}, {3, 1}})) << interval_s;
  }
}

class Alarms : public ::testing::Test {
 protected:
  std::vector<Postmortem::Cause> after_a_second() {
    std::vector<Postmortem::Cause> causes;
    for (const auto& alarm :
         thresholds.check({now_ns += kSecond, {&process, 1}, 1000, stalled_ns}, settings)) {
      causes.push_back(alarm.cause);
    }
    return causes;
  }
  std::vector<Postmortem::Cause> holding(uint64_t mebibytes) {
    process.anonymous_bytes = mebibytes * kM;
    return after_a_second();
  }

  daemon::DumpSettings settings;
  daemon::Thresholds thresholds;
  memory_facts process{.pid = 1, .image = 1};
  uint64_t now_ns = 0;
  uint64_t stalled_ns = 0;
};

TEST_F(Alarms, AThresholdFiresAgainOnlyAfterARealFall) {
  settings.size = 100 * kM;
  EXPECT_THAT(holding(99), IsEmpty());
  EXPECT_THAT(holding(100), ElementsAre(Postmortem::CAUSE_SIZE));
  for (const uint64_t size : {120, 95, 101, 70}) EXPECT_THAT(holding(size), IsEmpty());
  EXPECT_THAT(holding(101), ElementsAre(Postmortem::CAUSE_SIZE));
}

TEST_F(Alarms, AFigureIsCloseOnlyUntilItsThresholdHasFired) {
  settings.size = 100 * kM;
  for (const auto& [size, close] : {std::pair{70, false}, {85, true}, {101, false}, {85, false}}) {
    holding(size);
    EXPECT_EQ(thresholds.is_close(), close) << size;
  }
}

TEST_F(Alarms, GrowthMustComeWithinItsWindow) {
  settings.growth = 100 * kM;
  for (uint64_t size = 0; size < 300; ++size) ASSERT_THAT(holding(size), IsEmpty());
  EXPECT_THAT(holding(350), ElementsAre(Postmortem::CAUSE_GROWTH));
  EXPECT_THAT(holding(360), IsEmpty());
}

TEST_F(Alarms, GrowthCountsInProportionWhenChecksAreFurtherApartThanItsWindow) {
  settings.growth = 10 * kM;
  settings.growth_within = std::chrono::milliseconds(500);
  for (const uint64_t size : {0, 19, 38}) EXPECT_THAT(holding(size), IsEmpty());
  EXPECT_THAT(holding(58), ElementsAre(Postmortem::CAUSE_GROWTH));
}

TEST_F(Alarms, PageCacheDoesNotBringACgroupNearItsLimit) {
  process.cgroup_limit_count = 1;
  process.cgroup_limits[0] = {.id = 5, .limit_bytes = 100 * kM, .usage_bytes = 100 * kM};
  EXPECT_THAT(holding(50), IsEmpty());
  EXPECT_THAT(holding(91), ElementsAre(Postmortem::CAUSE_NEAR_CGROUP_LIMIT));
}

TEST_F(Alarms, SharedMemoryCountsOnceInACgroup) {
  process.cgroup_limit_count = 1;
  process.cgroup_limits[0] = {.id = 5, .limit_bytes = 100 * kM, .usage_bytes = 100 * kM};
  process.shared_bytes = 50 * kM;
  std::vector backends(8, process);
  EXPECT_THAT(thresholds.check({kSecond, backends}, settings), IsEmpty());
  backends[0].anonymous_bytes = 41 * kM;
  EXPECT_EQ(thresholds.check({2 * kSecond, backends}, settings).size(), 1);
}

TEST_F(Alarms, PressureMustBeSustained) {
  for (int second = 0; second < 90; ++second) {
    if (second >= 40 && second < 50) stalled_ns += kSecond;
    ASSERT_THAT(after_a_second(), IsEmpty());
  }
  size_t alarms = 0;
  for (int second = 0; second < 90; ++second) {
    stalled_ns += kSecond / 2;
    alarms += after_a_second().size();
  }
  EXPECT_EQ(alarms, 1);
}

std::vector<std::string> ids_in(const ScratchDir& state) {
  std::vector<std::string> ids;
  const auto dumps = api::list_dumps(state.path());
  for (const api::StoredDump& dump : dumps.value()) ids.push_back(dump.id);
  return ids;
}

TEST(Store, RetentionTakesTheOldestBySizeAndByAge) {
  const ScratchDir state;
  auto store = api::DumpStore::open(state.path());
  int hours = 4;
  for (const char* id : {"d", "c", "b", "a"}) {
    ASSERT_TRUE(store->add(id, std::string(100, 'x')));
    std::filesystem::last_write_time(store->path_of(id),
                                     std::chrono::file_clock::now() - std::chrono::hours(hours--));
  }
  store->prune(399, 0);
  EXPECT_THAT(ids_in(state), ElementsAre("c", "b", "a"));
  store->prune(UINT64_MAX, unix_ns() - 9000 * kSecond);
  EXPECT_THAT(ids_in(state), ElementsAre("b", "a"));
  store->prune(1, 0);
  EXPECT_THAT(ids_in(state), ElementsAre("a"));
}

TEST(Store, ASecondDaemonLeavesTheFirstOnesCheckpointAlone) {
  const ScratchDir state;
  {
    auto first = api::DumpStore::open(state.path());
    ASSERT_TRUE(first->save_checkpoint("first"));
    auto second = api::DumpStore::open(state.path());
    EXPECT_EQ(second->adopt_checkpoint().value(), std::nullopt);
    ASSERT_TRUE(second->save_checkpoint("second"));
    second->drop_checkpoint();
  }
  const auto next = api::DumpStore::open(state.path());
  EXPECT_EQ(read_file(next->path_of(next->adopt_checkpoint()->value_or("")), 100), "first");
}

TEST(Store, GoesOnWhenItsFolderIsRemovedOrMoved) {
  const ScratchDir state;
  auto store = api::DumpStore::open(state.path());
  ASSERT_TRUE(store->add("a", "x"));
  std::filesystem::remove_all(state.path("dumps"));
  ASSERT_TRUE(store->add("b", "x"));
  EXPECT_THAT(ids_in(state), ElementsAre("b"));

  std::filesystem::rename(state.path("dumps"), state.path("old"));
  std::filesystem::create_directory(state.path("dumps"));
  ASSERT_TRUE(store->save_checkpoint("x") && store->add("c", "x"));
  EXPECT_THAT(ids_in(state), ElementsAre("c"));
  EXPECT_TRUE(std::filesystem::exists(state.path("dumps/.checkpoint")));
}

TEST(Store, AnIdIsSafeWhateverAProcessCallsItself) {
  EXPECT_EQ(api::dump_id(86'400'007'000'000, "../a b\n\xff-7"), "19700102-000000.007-___a_b__-7");
}

TEST(Store, TwoHundredKillsOfAWriterLeaveOnlyWholeDumps) {
  std::mt19937 random(11);
  RecordingBuilder made;
  for (int i = 0; i < 20; ++i) {
    std::string noise(4000, ' ');
    for (char& letter : noise) letter = static_cast<char>('a' + random() % 26);
    made.add_string(noise);
  }
  const std::string bytes = proto::encode_recording(made.recording).value();
  const ScratchDir state;
  size_t opened = 0;
  for (int round = 0; round < 200; ++round) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const UniqueFd from_writer(ends[0]);
    UniqueFd to_test(ends[1]);
    const pid_t writer = fork();
    if (writer == 0) {
      auto store = api::DumpStore::open(state.path());
      for (int count = 0; store && store->add(fmt::format("{}-{}", round, count), bytes); ++count) {
        if (!write_all(to_test.get(), "x", "the pipe") || !store->save_checkpoint(bytes)) break;
        store->prune(2 * bytes.size(), 0);
      }
      _exit(1);
    }
    to_test.reset();
    char byte = 0;
    const bool began = read(from_writer.get(), &byte, 1) == 1;
    usleep(random() % 3000);  // to move the kill to another point of the write
    kill(writer, SIGKILL);
    int status = 0;
    waitpid(writer, &status, 0);
    ASSERT_TRUE(began && WIFSIGNALED(status));

    ASSERT_TRUE(api::DumpStore::open(state.path())->adopt_checkpoint());
    for (const auto& file : std::filesystem::directory_iterator(state.path("dumps"))) {
      ASSERT_EQ(file.path().extension(), ".alloctrace");
      ASSERT_TRUE(proto::read_recording(file.path())) << file.path();
      ++opened;
    }
    std::filesystem::remove_all(state.path("dumps"));
  }
  EXPECT_GE(opened, 200);
}

}  // namespace
}  // namespace alloctrace::testing::rules
