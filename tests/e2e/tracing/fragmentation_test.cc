// The pinned view, the parts of the RSS and --group-by, against what the program itself is told by
// glibc and the kernel.
#include <gmock/gmock.h>

#include <map>

#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

constexpr double kOneMiB = 1 << 20;

Outcome report_with(const Traced& traced, const Words& flags) {
  const ScratchDir scratch;
  const std::string file = scratch.write("saved.alloctrace", traced.encoded);
  return run(Words{kCliProgram, "report", file, "--format", "json"} + flags);
}

double bytes_at(const nlohmann::json& report, const std::string& function) {
  double bytes = 0;
  for (const nlohmann::json& stack : report.at("stacks")) {
    if (stack.at("frames").at(0).at("name") == function) bytes += stack.at("bytes").get<double>();
  }
  return bytes;
}

// Returns the parts of the RSS.
nlohmann::json expect_pinned_pages(const Traced& traced) {
  const auto printed = [&](const char* label) {
    return static_cast<double>(traced.printed(label));
  };
  const auto report = nlohmann::json::parse(report_with(traced, {"--view", "pinned"}).out);
  // A few blocks go into the holes that libc had at the start.
  EXPECT_NEAR(bytes_at(report, "keep_key"), printed("beside_keys"), 64 << 10);
  EXPECT_NEAR(bytes_at(report, "keep_tag"), printed("beside_tags"), 64 << 10);
  EXPECT_LT(bytes_at(report, "keep_densely"), 3 * 4096);

  const nlohmann::json& split = report.at("processes").back().at("rss_parts");
  const nlohmann::json& parts = split.at("bytes");
  double sum = 0;
  for (const nlohmann::json& part : parts) sum += part.is_null() ? 0 : part.get<double>();
  EXPECT_EQ(sum, split.at("rss_bytes"));
  EXPECT_NEAR(sum - parts.at("file").get<double>(), printed("anonymous"), 2 * kOneMiB);
  EXPECT_EQ(parts.at("pinned"), report.at("total"));
  return parts;
}

void expect_rss_parts(const Traced& traced) {
  const auto printed = [&](const char* label) {
    return static_cast<double>(traced.printed(label));
  };
  const nlohmann::json parts = expect_pinned_pages(traced);
  const auto part = [&](const char* key) { return parts.at(key).get<double>(); };
  EXPECT_NEAR(part("live") + part("overhead"), printed("in_use"), kOneMiB / 2);
  EXPECT_NEAR(part("free"), printed("heap_in_ram") - printed("in_use") - part("pinned"),
              2 * kOneMiB);
  EXPECT_NEAR(part("other_mappings"), 16 * kOneMiB, 2 * kOneMiB);
  EXPECT_NEAR(part("stacks"), 6 * kOneMiB, 2 * kOneMiB);
}

Words fragmenting(const Words& words) { return Words{fixture("fragmentation")} + words; }

TEST(Fragmentation, ARunSplitsItsRss) {
  REQUIRE_ROOT();
  expect_rss_parts(trace_run(fragmenting({"pinned_pages"}), {}, {}, Source::kDefault));
}

TEST(Fragmentation, ATrimLeavesThePinnedPages) {
  REQUIRE_ROOT();
  expect_rss_parts(trace_run(fragmenting({"pinned_pages", "trim"})));
}

TEST(Fragmentation, AnExactCaptureSplitsItsRss) {
  REQUIRE_ROOT();
  expect_rss_parts(Capture(fragmenting({"--wait", "pinned_pages"}),
                           kWithDefaultSource + Words{"--max-slowdown", "none"})
                       .finish());
}

TEST(Fragmentation, PinnedPagesNeedNoBpf) {
  const nlohmann::json parts =
      expect_pinned_pages(trace_run(fragmenting({"pinned_pages"}), {}, {}, Source::kUnprivileged));
  EXPECT_EQ(parts.at("free"), nullptr);
}

TEST(Fragmentation, ASampledRunAsksForAnExactOne) {
  const Outcome refused =
      report_with(trace_run(fragmenting({"pinned_pages"}), {"--sample-bytes", "64K"}, {},
                            Source::kUnprivileged),
                  {"--view", "pinned"});
  EXPECT_EQ(refused.out, "");
  EXPECT_THAT(refused.err, ::testing::HasSubstr("exact"));
}

void expect_thread_rows(const Traced& traced) {
  const auto report = nlohmann::json::parse(report_with(traced, {"--group-by", "thread"}).out);
  std::map<std::string, std::pair<uint64_t, uint64_t>> rows;  // the ID and the bytes
  for (const nlohmann::json& row : report.at("stacks"))
    rows[row.at("group").at("thread_name")] = {row.at("group").at("thread_id"), row.at("bytes")};
  for (uint64_t number = 0; number < 300; ++number) {
    const std::string name = "pool-worker-" + std::to_string(number);
    ASSERT_EQ(rows[name], std::pair(traced.printed(name + ":"), 100000 + number)) << name;
  }
  EXPECT_EQ(report.at("total"), report.at("totals").at("live").at("bytes"));
}

TEST(GroupByThread, NamesThreadsThatHaveEndedWithoutBpf) {
  expect_thread_rows(trace_run(fragmenting({"short_threads"}), {}, {}, Source::kUnprivileged));
}

TEST(GroupByThread, NamesThemUnderProbesAndInACapture) {
  REQUIRE_ROOT();
  expect_thread_rows(trace_run(fragmenting({"short_threads"})));
  expect_thread_rows(Capture(fragmenting({"--wait", "short_threads"}),
                             kWithDefaultSource + Words{"--max-slowdown", "none"})
                         .finish());
}

}  // namespace
}  // namespace alloctrace::testing
