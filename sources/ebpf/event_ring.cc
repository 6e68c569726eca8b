#include "sources/ebpf/event_ring.h"

#include <linux/bpf.h>

#include "base/addresses.h"

namespace alloctrace::ebpf {

static_assert(engine::kRecordIsBusy == BPF_RINGBUF_BUSY_BIT &&
              engine::kRecordIsDiscarded == BPF_RINGBUF_DISCARD_BIT);

Result<EventRing> EventRing::open(int fd, uint64_t ring_bytes) {
  auto consumer = map_shared(fd, 0, kPageBytes, PROT_READ | PROT_WRITE);
  if (!consumer) return fail(consumer.error());
  auto producer = map_shared(fd, kPageBytes, kPageBytes + 2 * ring_bytes, PROT_READ);
  if (!producer) return fail(producer.error());
  return EventRing(std::move(*consumer), std::move(*producer), ring_bytes);
}

EventRing::Drained EventRing::drain(size_t max_bytes) {
  auto* consumed = reinterpret_cast<uint64_t*>(consumer_.get());
  const uint64_t produced =
      __atomic_load_n(reinterpret_cast<const uint64_t*>(producer_.get()), __ATOMIC_ACQUIRE);
  const uint64_t start = *consumed;
  const auto* first =
      reinterpret_cast<const uint64_t*>(producer_.get() + kPageBytes + start % ring_bytes_);

  Drained drained;
  size_t words = 0;
  while (words * 8 < produced - start && words * 8 < max_bytes) {
    const auto head = static_cast<uint32_t>(__atomic_load_n(first + words, __ATOMIC_ACQUIRE));
    if ((head & BPF_RINGBUF_BUSY_BIT) != 0) break;
    engine::prefetch_records_after(first + words);
    if ((head & BPF_RINGBUF_DISCARD_BIT) == 0) {
      drained.latest_ns = std::max<uint64_t>(
          drained.latest_ns, reinterpret_cast<const event_header*>(first + words + 1)->time_ns);
    }
    words += engine::words_in_record(head);
  }
  drained.events.words.assign(first, first + words);
  drained.caught_up = start + words * 8 == produced;
  __atomic_store_n(consumed, start + words * 8, __ATOMIC_RELEASE);
  return drained;
}

}  // namespace alloctrace::ebpf
