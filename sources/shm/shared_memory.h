// Memory that the tracer shares with processes that it does not trust.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::shm {

template <class T>
struct SharedMemory {
  UniqueFd fd;
  uint64_t inode = 0;
  std::shared_ptr<T> memory;
};

// Zeroed. Its size is sealed, so no process can make the tracer's reads fault.
Result<SharedMemory<void>> create_shared_memory(size_t bytes);

// Of a memfd whose size is sealed already.
Result<SharedMemory<void>> map_shared_memory(UniqueFd file, size_t bytes);

template <class T>
Result<SharedMemory<T>> create_shared() {
  return create_shared_memory(sizeof(T)).map([](SharedMemory<void> made) {
    return SharedMemory<T>{std::move(made.fd), made.inode,
                           std::static_pointer_cast<T>(made.memory)};
  });
}

// A word of such memory may change at any moment, so each is read once, through this.
template <class Word>
std::atomic_ref<Word> shared(Word& word) {
  return std::atomic_ref<Word>(word);
}

// Futexes. A wait ends when any of the words has changed, and may end early.
struct Watched {
  uint32_t* word;
  uint32_t seen;
};
inline constexpr size_t kMostWatched = 128;
void await_change(std::span<const Watched> words, std::chrono::microseconds at_most);
void wake_all(uint32_t& word);

}  // namespace alloctrace::shm
