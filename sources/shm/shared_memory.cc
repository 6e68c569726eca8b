#include "sources/shm/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>
#include <vector>

#include "base/clock.h"

namespace alloctrace::shm {

Result<SharedMemory<void>> create_shared_memory(size_t bytes) {
  UniqueFd fd(memfd_create("alloctrace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return fail_errno("cannot create the recorder's shared memory");
  }
  return map_shared_memory(std::move(fd), bytes);
}

Result<SharedMemory<void>> map_shared_memory(UniqueFd file, size_t bytes) {
  struct stat facts {};
  void* memory = fstat(file.get(), &facts) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) return fail_errno("cannot map the recorder's shared memory");
  return SharedMemory<void>{
      std::move(file), facts.st_ino, {memory, [bytes](void* start) { munmap(start, bytes); }}};
}

// An older container's seccomp filter may not know futex_waitv. The first word then has to do.
void await_change(std::span<const Watched> words, std::chrono::microseconds at_most) {
  const auto as_timespec = [](uint64_t ns) {
    return timespec{static_cast<time_t>(ns / 1'000'000'000), static_cast<long>(ns % 1'000'000'000)};
  };
  const auto ns = static_cast<uint64_t>(std::chrono::nanoseconds(at_most).count());
  if (words.size() > 1) {
    std::vector<futex_waitv> waits;
    for (const Watched& one : words)
      waits.push_back({one.seen, reinterpret_cast<uintptr_t>(one.word), FUTEX_32});
    const timespec deadline = as_timespec(monotonic_ns() + ns);
    if (syscall(SYS_futex_waitv, waits.data(), waits.size(), 0, &deadline, CLOCK_MONOTONIC) >= 0 ||
        errno == EAGAIN || errno == ETIMEDOUT) {
      return;
    }
  }
  const timespec timeout = as_timespec(ns);
  syscall(SYS_futex, words[0].word, FUTEX_WAIT, words[0].seen, &timeout);
}

void wake_all(uint32_t& word) { syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace alloctrace::shm
