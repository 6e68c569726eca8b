#include "sources/ebpf/perf_record.h"

#include <linux/perf_event.h>

#include <cstring>

namespace alloctrace::ebpf {
namespace {

struct SampleId {
  uint32_t pid, thread;
  uint64_t time_ns;
};

struct Mmap2 {
  uint32_t pid, thread;
  uint64_t start, bytes, offset;
  uint32_t major, minor;
  uint64_t inode, generation;
  uint32_t protection, flags;
};

struct Comm {
  uint32_t pid, thread;
};

struct Task {
  uint32_t pid, parent_pid, thread, parent_thread;
};

struct Lost {
  uint64_t id, count;
};

template <class Fields>
std::optional<Fields> take(std::span<const std::byte>& bytes) {
  if (bytes.size() < sizeof(Fields)) return std::nullopt;
  Fields fields;
  std::memcpy(&fields, bytes.data(), sizeof fields);
  bytes = bytes.subspan(sizeof fields);
  return fields;
}

std::string text_in(std::span<const std::byte> bytes) {
  const auto* text = reinterpret_cast<const char*>(bytes.data());
  return {text, strnlen(text, bytes.size())};
}

}  // namespace

std::optional<PerfRecord> parse_perf_record(std::span<const std::byte> bytes) {
  const auto header = take<perf_event_header>(bytes);
  if (!header || bytes.size() < sizeof(SampleId)) return std::nullopt;
  auto trailer = bytes.last(sizeof(SampleId));
  const uint64_t time_ns = take<SampleId>(trailer)->time_ns;
  bytes = bytes.first(bytes.size() - sizeof(SampleId));

  if (header->type == PERF_RECORD_MMAP2) {
    const auto map = take<Mmap2>(bytes);
    if (!map) return std::nullopt;
    // PERF_RECORD_MISC_MMAP_BUILD_ID is not tested: we never ask for build IDs, and the flag can
    // be left over from another tool's copy of the record while the fields are still ours.
    return PerfRecord{time_ns, map->pid, map->thread,
                      os::MappedCode{{map->start},
                                     {map->start + map->bytes},
                                     {map->offset},
                                     map->inode,
                                     text_in(bytes),
                                     uint64_t{map->major} << 20 | map->minor}};
  }
  if (header->type == PERF_RECORD_COMM) {
    const auto comm = take<Comm>(bytes);
    if (!comm) return std::nullopt;
    return PerfRecord{time_ns, comm->pid, comm->thread,
                      Renamed{text_in(bytes), (header->misc & PERF_RECORD_MISC_COMM_EXEC) != 0}};
  }
  if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT) {
    const auto task = take<Task>(bytes);
    if (!task) return std::nullopt;
    PerfRecord record{time_ns, task->pid, task->thread, Exited{}};
    if (header->type == PERF_RECORD_FORK) record.what = Forked{task->parent_pid};
    return record;
  }
  if (header->type == PERF_RECORD_LOST) {
    if (const auto lost = take<Lost>(bytes)) {
      return PerfRecord{time_ns, 0, 0, RecordsLost{lost->count}};
    }
  }
  return std::nullopt;
}

}  // namespace alloctrace::ebpf
