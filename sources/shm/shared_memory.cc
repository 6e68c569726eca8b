#include "sources/shm/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>

namespace alloctrace::shm {

Result<SharedMemory<void>> create_shared_memory(size_t bytes) {
  UniqueFd fd(memfd_create("alloctrace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  void* memory = MAP_FAILED;
  struct stat file {};
  if (fstat(fd.get(), &file) == 0 && ftruncate(fd.get(), static_cast<off_t>(bytes)) == 0 &&
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  }
  if (memory == MAP_FAILED) return fail_errno("cannot create the recorder's shared memory");
  return SharedMemory<void>{
      std::move(fd), file.st_ino, {memory, [bytes](void* start) { munmap(start, bytes); }}};
}

void await_change(uint32_t& word, uint32_t seen, std::chrono::microseconds at_most) {
  const timespec timeout{at_most.count() / 1'000'000, at_most.count() % 1'000'000 * 1000};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &timeout);
}

void wake_all(uint32_t& word) { syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace alloctrace::shm
