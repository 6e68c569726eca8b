// The fields of a request that choose a capture's processes, its source and its limit.
#include "daemon/http/start_request.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "proto/recording_file.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using engine::HeapSourceChoice;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;

Result<daemon::StartRequest> request_with(const std::string& more) {
  return daemon::start_request_from_json(start_body(7, more));
}

auto has_choices(const std::vector<pid_t>& more_pids, bool children, HeapSourceChoice source,
                 std::optional<double> max_slowdown) {
  using ::testing::_;
  return ::testing::FieldsAre(7, _, _, _, more_pids, children, source, max_slowdown);
}

std::vector<pid_t> pids_in(const proto::Recording& recording) {
  std::vector<pid_t> pids;
  for (const auto& process : recording.processes()) pids.push_back(process.pid());
  return pids;
}

TEST(StartRequest, IsReadFromProtobufAndFromJsonAsPeopleTypeIt) {
  EXPECT_THAT(request_with("").value(), has_choices({}, false, HeapSourceChoice::kAuto, {}));
  EXPECT_THAT(request_with(R"("more_pids": 8, "heap_source": "in-process", "max_slowdown": "none")")
                  .value(),
              has_choices({8}, false, HeapSourceChoice::kInProcess, 0));

  const auto expected = has_choices({8, 4'000'000}, true, HeapSourceChoice::kProbes, 2.5);
  for (
      const char* more :
      {R"("more_pids": [8, 4000000], "children": true, "heap_source": "probes", "max_slowdown": 2.5)",
       R"("morePids": ["8", "4000000"], "Children": "on", "heapSource": "Probes", "maxSlowdown": "2.5X")"}) {
    EXPECT_THAT(request_with(more).value(), expected) << more;
  }
  proto::StartCaptureRequest message;
  message.set_pid(7);
  message.add_more_pids(8);
  message.add_more_pids(4'000'000);
  message.set_children(true);
  message.set_heap_source("probes");
  message.set_max_slowdown("2.5x");
  EXPECT_THAT(daemon::start_request_from_protobuf(message.SerializeAsString()).value(), expected);
}

TEST(StartRequest, ThatIsWrongNamesTheField) {
  const auto listing = [](size_t count) {
    return fmt::format(R"("more_pids": [{}])", fmt::join(std::vector(count, 8), ","));
  };
  EXPECT_TRUE(request_with(listing(1023)));
  const std::vector<std::pair<std::string, std::string>> cases{
      {listing(1024), "a capture takes at most 1024"},
      {R"("more_pids": [0])", "more_pids must be"},
      {R"("more_pids": [2147483648])", "more_pids must be"},
      {R"("more_pids": [-1, 8])", "more_pids: '-1' is not a PID"},
      {R"("more_pids": [[8]])", "more_pids: "},
      {R"("children": "some")", "children: 'some'"},
      {R"("heap_source": "magic")", "heap_source: 'magic'"},
      {R"("heap_source": ["probes"])", "heap_source: "},
      {R"("max_slowdown": 1)", "max_slowdown: '1'"},
      {R"("max_slowdown": true)", "max_slowdown: 'true'"},
      {R"("slowdown": 5)", "slowdown: no such field"}};
  for (const auto& [more, complaint] : cases) {
    const auto request = request_with(more);
    ASSERT_FALSE(request) << more;
    EXPECT_THAT(request.error().message, StartsWith(complaint));
  }
}

TEST(SeveralProcesses, AreCapturedAndDumpedAsOne) {
  REQUIRE_ROOT();
  Target one;
  Target other;
  Target bystander;
  Daemon daemon;
  const std::string id =  // one that has ended by now is no error
      daemon.start(one.pid(), fmt::format(R"("more_pids": [{}, 2147483647])", other.pid()));
  one.allocate(3, 2, 100);
  other.allocate(4, 1, 1000);
  EXPECT_EQ(bystander.patch_in_malloc(), Patch::kNone);
  EXPECT_GE(daemon.get(id).progress().slowdown(), 1);
  EXPECT_EQ(totals_of(daemon.stop(id)), (HeapTotals{10, 4300}));
  EXPECT_THAT(pids_in(daemon.recording(id)), UnorderedElementsAre(one.pid(), other.pid()));

  const std::string route = fmt::format("/v1/dump?pids={},{},2147483647", one.pid(), other.pid());
  EXPECT_THAT(pids_in(proto::decode_recording(daemon.curl(route).body, route).value()),
              UnorderedElementsAre(one.pid(), other.pid()));
  for (const char* query : {"pids=", "pids=1,,2", "pids=1,0", "pids=x"}) {
    EXPECT_THAT(error_of(daemon.curl(std::string("/v1/dump?") + query)),
                StartsWith("400 invalid: pids"));
  }
  EXPECT_THAT(error_of(daemon.curl(route + "&pid=1")), HasSubstr("pid or pids, not both"));
}

TEST(SeveralProcesses, MustAllBeInTheDaemonsScope) {
  REQUIRE_ROOT();
  Target inside;
  Target outside;
  Daemon daemon(inside.pid());
  const std::string more = fmt::format(R"("more_pids": [{}])", outside.pid());
  EXPECT_THAT(error_of(daemon.post("/v1/captures", start_body(inside.pid(), more))),
              AllOf(StartsWith("403 denied"), HasSubstr("outside the daemon's scope")));
  EXPECT_EQ(outside.patch_in_malloc(), Patch::kNone);

  daemon.await_watched(inside.pid());
  const std::string route = fmt::format("/v1/dump?pids={},{}", inside.pid(), outside.pid());
  EXPECT_THAT(pids_in(proto::decode_recording(daemon.curl(route).body, route).value()),
              ElementsAre(inside.pid()));
}

}  // namespace
}  // namespace alloctrace::testing
