// Writes pages from recordings with known figures, for page_test.mjs to work in Chromium.
#include <fmt/format.h>

#include <csignal>

#include "proto/uint128.h"
#include "tests/report/recording_builder.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kSecond = 1'000'000'000;
constexpr const char* kHostile =
    "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>";

// Adds a second in which each stack holds so many bytes.
void add_second(proto::Process& process, const std::vector<std::pair<uint32_t, uint64_t>>& held) {
  proto::TimelineSpan& span = *process.add_timeline();
  span.set_end_ns(process.timeline_size() * kSecond);
  process.set_end_ns(span.end_ns());
  for (const auto& [stack, bytes] : held) {
    proto::TimelineSpan::Band& band = *span.add_bands();
    band.set_stack(stack);
    proto::store(__uint128_t{bytes} * kSecond, band.mutable_byte_nanoseconds());
    span.set_live_bytes(span.live_bytes() + bytes);
  }
  proto::store(__uint128_t{span.live_bytes()} * kSecond, span.mutable_byte_nanoseconds());
  span.set_max_live_bytes(span.live_bytes());
  span.set_max_live_ns(span.end_ns() - kSecond / 2);
  span.set_resident_bytes(span.live_bytes() + 2 * kMiB);
  span.set_mapped_bytes(span.live_bytes() + 4 * kMiB);
}

// A server that parses 8 MiB in its first second and caches in its second, and a small worker.
RecordingBuilder server(uint64_t cached_mib, uint64_t session_mib) {
  RecordingBuilder b;
  b.add_process(101, "worker");
  const uint32_t main = b.frame("main", "/src/main.c", 5);
  const auto stack = [&](const std::string& function, const std::string& file, uint32_t line) {
    return b.stack({b.frame(function, file, line), main});
  };
  const auto hold = [&](uint32_t held, uint64_t bytes, uint64_t blocks, int process) -> auto& {
    proto::Usage& usage = b.leak(held, bytes, blocks, process);
    proto::store(__uint128_t{bytes} * kSecond, usage.mutable_byte_nanoseconds());
    return usage;
  };
  const uint32_t parse = stack("parse", "/src/parse.c", 31);
  const uint32_t cache = stack("cache_put", "/src/cache.c", 42);
  const uint32_t session = stack("open_session", "/src/session.c", 7);
  const uint32_t hostile = stack(kHostile, kHostile, 1);
  hold(parse, 8 * kMiB, 1, 0).clear_live();
  hold(cache, cached_mib * kMiB, 3, 0).clear_peak();
  hold(session, session_mib * kMiB, 500, 0).clear_peak();
  hold(hostile, kMiB, 20, 1);
  add_second(b.process(), {{parse, 8 * kMiB}});
  add_second(b.process(), {{cache, cached_mib * kMiB}, {session, session_mib * kMiB}});
  add_second(b.process(1), {{hostile, kMiB}});
  for (const int process : {0, 1}) b.process(process).set_peak_ns(kSecond / 2);
  b.process().add_arguments(kHostile);
  b.recording.set_host_name(kHostile);
  return b;
}

// The agent never had probes on its allocator.
RecordingBuilder dump_without_heap() {
  RecordingBuilder b;
  b.recording.set_origin(proto::Recording::ORIGIN_AGENT);
  b.recording.set_resident_sample_pages(1);
  b.recording.mutable_postmortem()->set_cause(proto::Postmortem::CAUSE_OOM_KILL);
  b.recording.mutable_postmortem()->set_pid(100);
  proto::Process& process = b.process();
  process.mutable_heap_window()->set_state(proto::HeapWindow::STATE_NEVER);
  process.set_fate(proto::Process::FATE_KILLED);
  process.set_signal(SIGKILL);
  const uint32_t stack = b.stack_of({"grow_arena", "main"});
  proto::Usage& usage = b.usage(stack);
  set(usage.mutable_resident(), 48 * kMiB, 12288);
  set(usage.mutable_mapped(), 64 * kMiB, 1);
  for (uint64_t second = 1; second <= 3; ++second) {
    add_second(process, {});
    proto::Growth::Point& point = *process.mutable_growth()->add_recent();
    point.set_time_ns(second * kSecond);
    point.set_anonymous_bytes(second * 16 * kMiB);
  }
  proto::Refusal& refusal = *process.add_refusals();
  refusal.set_time_ns(2 * kSecond);
  refusal.set_stack(stack);
  refusal.set_bytes(512 * kMiB);
  const auto add_region = [&](uint64_t start, uint64_t bytes) {
    proto::Region* region = process.add_regions();
    region->set_start(start);
    region->set_end(start + bytes);
    return region;
  };
  add_region(0x400000, kMiB);
  add_region(0x7f0000000000, 64 * kMiB)->set_stack(stack);
  return b;
}

// `cache_put` holds memory throughout from two of its lines, and `decode` far more for an instant.
RecordingBuilder spike(uint32_t first_line = 42) {
  RecordingBuilder b;
  const uint32_t main = b.frame("main", "/src/main.c", 5);
  const uint32_t keys = b.stack({b.frame("cache_put", "/src/cache.c", first_line), main});
  const uint32_t values = b.stack({b.frame("cache_put", "/src/cache.c", first_line + 2), main});
  const uint32_t decode = b.stack({b.frame("decode", "/src/decode.c", 9), main});
  const auto hold = [&](uint32_t stack, uint64_t bytes, uint64_t nanoseconds) -> auto& {
    proto::Usage& usage = b.leak(stack, bytes);
    proto::store(__uint128_t{bytes} * nanoseconds, usage.mutable_byte_nanoseconds());
    return usage;
  };
  set(hold(keys, kMiB, 3 * kSecond).mutable_indirectly_lost(), kMiB, 1);
  set(hold(values, 3 * kMiB, 3 * kSecond).mutable_definitely_lost(), 3 * kMiB, 1);
  hold(decode, 64 * kMiB, kSecond / 1000).clear_live();
  b.process().mutable_leak_scan();
  for (int second = 0; second < 3; ++second) {
    add_second(b.process(), {{keys, kMiB}, {values, 3 * kMiB}});
  }
  proto::TimelineSpan& span = *b.process().mutable_timeline(1);
  const __uint128_t area = proto::load(b.process().usage(2).byte_nanoseconds());
  proto::store(proto::load(span.byte_nanoseconds()) + area, span.mutable_byte_nanoseconds());
  span.set_max_live_bytes(68 * kMiB);
  b.process().set_peak_ns(span.max_live_ns());
  // Only the resident view warns of this.
  b.recording.set_resident_sample_pages(1);
  b.process().set_resident_unconfirmed(true);
  set(b.process().mutable_usage(0)->mutable_resident(), kMiB, 256);
  return b;
}

// Small blocks from one stack, which keep 5 MiB of pages, and a large block from the same stack.
RecordingBuilder fragmented() {
  RecordingBuilder b;
  proto::Usage& usage = b.leak(b.stack_of({"remember", "main"}), 3 * kMiB, 16385);
  set(usage.mutable_pinned(), 5 * kMiB, 1300);
  b.process().mutable_heap_pages();
  for (const auto& [size, count] : {std::pair<uint64_t, uint64_t>{64, 16384}, {2 * kMiB, 1}}) {
    proto::BlockGroup& group = *b.process().mutable_groups()->add_sizes();
    group.set_least(size);
    group.set_most(size);
    set(group.mutable_usage()->mutable_live(), size * count, count);
  }
  return b;
}

// Sizes at which ways of rounding differ, beside one that makes their boxes very thin.
RecordingBuilder awkward_sizes() {
  RecordingBuilder b;
  for (const uint64_t bytes : {uint64_t{1} << 40, 5 * kMiB / 4, kMiB - 51, kMiB - 52, kMiB - 400,
                               uint64_t{2304}, uint64_t{1792}, uint64_t{1023}}) {
    b.leak(b.stack_of({fmt::format("take_{}", bytes), "main"}), bytes);
  }
  return b;
}

// Five levels of ten functions each.
RecordingBuilder hundred_thousand_stacks() {
  RecordingBuilder b;
  for (int i = 0; i < 50; ++i) b.frame(fmt::format("level{}_{}", i / 10, i % 10), "tree.c", i + 1);
  for (uint32_t i = 0; i < 100'000; ++i) {
    proto::Usage& usage = b.usage(b.stack(
        {40 + i % 10, 30 + i / 10 % 10, 20 + i / 100 % 10, 10 + i / 1000 % 10, i / 10'000}));
    set(usage.mutable_live(), 1 + i, 1);
  }
  return b;
}

TEST(Page, WorksInChromium) {
  constexpr auto kHtml = report::Format::kHtml;
  constexpr auto kLive = report::View::kLive;
  const ScratchDir dir;
  const RecordingBuilder earlier = server(1, 3);
  dir.write("server.html", server(4, 2).render(kHtml, {.view = kLive}));
  dir.write("compared.html",
            server(4, 2).render(kHtml, {.view = kLive, .base = &earlier.recording}));
  dir.write("spike.html", spike().render(kHtml, {.view = kLive, .home_link = "home.html"}));
  dir.write("spike.txt", spike().render({.view = kLive}));
  RecordingBuilder old_build = spike(40);
  old_build.recording.mutable_modules(0)->set_build_id("bb02");
  dir.write("rebuilt.html", spike().render(kHtml, {.view = kLive, .base = &old_build.recording}));
  dir.write("awkward.html", awkward_sizes().render(kHtml));
  dir.write("awkward.txt", awkward_sizes().render({.top = 10}));
  dir.write("pinned.html", fragmented().render(kHtml, {.view = kLive}));
  dir.write("grouped.html", fragmented().render(kHtml, {.grouping = report::Grouping::kSize}));
  dir.write("dump.html", dump_without_heap().render(kHtml));
  dir.write("empty.html", RecordingBuilder().render(kHtml));
  dir.write("large.html", hundred_thousand_stacks().render(kHtml));
  const Outcome outcome =
      run({"/usr/bin/env", "node", ALLOCTRACE_SOURCE_DIR "/tests/report/charts/page_test.mjs",
           dir.path()});
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

}  // namespace
}  // namespace alloctrace::testing
