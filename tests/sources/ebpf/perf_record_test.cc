#include "sources/ebpf/perf_record.h"

#include <gtest/gtest.h>
#include <linux/perf_event.h>

#include <array>

namespace alloctrace::ebpf {
namespace {

// Laid out as perf_event_open(2) describes it.
template <class... Fields>
std::vector<std::byte> perf_record(uint32_t type, uint16_t misc, const Fields&... fields) {
  std::vector<std::byte> bytes;
  const auto append = [&](const auto& field) {
    for (const std::byte byte : std::as_bytes(std::span(&field, 1))) bytes.push_back(byte);
  };
  append(perf_event_header{type, misc, static_cast<uint16_t>((24 + ... + sizeof fields))});
  (append(fields), ...);
  append(std::array<uint32_t, 2>{998, 999});
  append(uint64_t{123'456});
  return bytes;
}

TEST(PerfRecord, AMappingAndEveryTruncationOfIt) {
  const auto bytes = perf_record(PERF_RECORD_MMAP2, 0, 10U, 11U, 0x7000UL, 0x2000UL, 0x1000UL, 8U,
                                 1U, 4242UL, 0UL, 5U, 2U, "/lib/a b.so\0\0\0\0");
  const auto record = parse_perf_record(bytes);
  ASSERT_TRUE(record);
  EXPECT_EQ(std::tuple(record->time_ns, record->pid, record->thread),
            std::tuple(123'456UL, 10U, 11U));
  const auto& code = std::get<os::MappedCode>(record->what);
  EXPECT_EQ(std::tuple(code.start.value, code.end.value, code.offset.value, code.inode),
            std::tuple(0x7000UL, 0x9000UL, 0x1000UL, 4242UL));
  EXPECT_EQ(code.path, "/lib/a b.so");
  for (size_t size = 0; size < bytes.size() - 16; ++size) {
    EXPECT_FALSE(parse_perf_record(std::span(bytes).first(size))) << size;
  }
}

TEST(PerfRecord, TheOtherKinds) {
  const auto parse = [](const std::vector<std::byte>& bytes) {
    return parse_perf_record(bytes).value_or(PerfRecord());
  };
  for (const bool by_exec : {false, true}) {
    const auto renamed = std::get<Renamed>(
        parse(perf_record(PERF_RECORD_COMM, by_exec ? PERF_RECORD_MISC_COMM_EXEC : 0, 10U, 11U,
                          "sqlite3"))
            .what);
    EXPECT_EQ(renamed.name, "sqlite3");
    EXPECT_EQ(renamed.by_exec, by_exec);
  }
  const PerfRecord forked = parse(perf_record(PERF_RECORD_FORK, 0, 20U, 10U, 21U, 11U, 5UL));
  EXPECT_EQ(std::tuple(forked.pid, forked.thread, std::get<Forked>(forked.what).parent_pid),
            std::tuple(20U, 21U, 10U));
  const PerfRecord exited = parse(perf_record(PERF_RECORD_EXIT, 0, 20U, 10U, 21U, 11U, 5UL));
  EXPECT_TRUE(std::holds_alternative<Exited>(exited.what));
  EXPECT_EQ(std::get<RecordsLost>(parse(perf_record(PERF_RECORD_LOST, 0, 1UL, 37UL)).what).count,
            37U);
  EXPECT_FALSE(parse_perf_record(perf_record(PERF_RECORD_THROTTLE, 0, 1UL, 2UL, 3UL)));
}

}  // namespace
}  // namespace alloctrace::ebpf
