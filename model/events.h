// The model's input. Times are on one monotonic clock.
#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "abi/sampling.h"
#include "abi/unwind_walk.h"
#include "base/addresses.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {

// One program in one process, from fork or exec to exec or exit. Never reused, unlike a PID.
using ImageId = uint32_t;

using StackId = uint32_t;

// One version of a file of code, or one process's generated code. The model knows it only by
// identity, and holds it for as long as a mapping or a stack refers to it.
struct Code {
  Code(proto::Module::Kind its_kind, std::string its_path)
      : kind(its_kind), path(std::move(its_path)) {}
  virtual ~Code() = default;

  const proto::Module::Kind kind;
  const std::string path;  // printable
  uint64_t key = 0;  // the same for one version of a file, however often it is mapped and dropped
};
using CodeRef = std::shared_ptr<Code>;

inline uint64_t key_of_code(const CodeRef& code) { return code ? code->key : 0; }

// engine/text_copies.h explains copies.
enum class CodeOrigin : uint8_t {
  kMapped,
  kPerhapsCopy,  // of the file whose place it takes
  kCopy,         // the code is that file; probes on the file do not reach the copy
};

struct CodeMapping {
  RuntimeAddress start;
  RuntimeAddress end;
  FileOffset offset;  // of `start`; for generated code, `start` itself
  CodeRef code;
  CodeOrigin origin = CodeOrigin::kMapped;
};

// From an enum unwind_end.
inline proto::Stack::End to_stack_end(uint32_t end) {
  switch (end) {
    case UNWIND_END_ROOT: return proto::Stack::END_ROOT;
    case UNWIND_END_DEPTH_LIMIT: return proto::Stack::END_DEPTH_LIMIT;
    case UNWIND_END_NO_RULE: return proto::Stack::END_NO_RULE;
    case UNWIND_END_UNREADABLE: return proto::Stack::END_UNREADABLE;
    default: return proto::Stack::END_OVERLOAD;
  }
}

// From here up, an address is a frame of Python, Java or JavaScript. Its remainder by the second is
// its offset in the stack's `runtime_code`.
inline constexpr uint64_t kRuntimeFrames = uint64_t{1} << 62;
inline constexpr uint64_t kFramesInRuntimeCode = 1 << 17;

struct RawStack {
  std::span<const uint64_t> addresses;  // innermost first, each inside its call instruction
  uint32_t allocator_frames = 0;
  proto::Stack::End end = proto::Stack::END_ROOT;
  const CodeRef* runtime_code = nullptr;  // if it has such frames
};

// The kernel's are all below it. A recorder numbers the threads whose IDs it cannot tell from here.
inline constexpr uint32_t kThreadIdLimit = 1 << 22;

// Who made a call, and when.
struct EventContext {
  uint64_t time_ns = 0;
  ImageId image = 0;
  uint32_t thread = 0;
};

// A block's address, with the ID of its heap from bit HEAP_ID_SHIFT up.
using BlockKey = uint64_t;

struct Allocation {
  BlockKey block = 0;
  uint64_t bytes = 0;
  uint32_t sample_bytes = 0;    // the mean interval by which it was chosen, or 0
  bool is_chosen = false;       // by a recorder's sampling, whether or not it sends every call
  uint64_t weighted_bytes = 0;  // from a sampler alone: the bytes that it stands for
};

struct Free {
  BlockKey block = 0;
  bool latest_of_thread = false;  // the thread has allocated nothing since this address
  bool nested = false;            // made inside the allocator, so the block may be unknown
};

// A free, or an allocation with its stack.
struct HeapCall {
  EventContext caller;
  std::variant<Free, Allocation> what;
  RawStack stack;
};

// One mmap, munmap, mremap, brk, shmat or shmdt. Either range may be empty.
struct MappingCall {
  uint64_t began_ns = 0;
  RuntimeAddress old_start;
  uint64_t old_bytes = 0;
  RuntimeAddress start;
  uint64_t bytes = 0;
  bool populated = false;           // the new range is in RAM already
  bool is_in_counted_call = false;  // an allocator made it, inside a call that is followed
  bool is_stack = false;            // by MAP_STACK
};

inline constexpr uint64_t kBytesPerPageSample = kPageBytes * PAGE_GROUP;

struct PageFault {
  RuntimeAddress address;
  RuntimeAddress stack_pointer;
  bool is_in_code = false;  // the page is executable, and no file's
};

struct Rss {
  uint64_t anonymous_bytes = 0;
  uint64_t file_bytes = 0;
  uint64_t swap_bytes = 0;
  std::optional<AddressRange> huge_page;  // a fault has just brought it in
};

// What a process's page tables say of its sampled pages.
struct PagemapScan {
  uint64_t began_ns = 0;
  std::vector<uint64_t> resident_pages;  // anonymous ones, by number, in order
  std::vector<AddressRange> skipped;     // too large to look through
  Rss rss;
};

struct AllocationFailure {
  proto::Refusal::Call call = proto::Refusal::CALL_HEAP;
  uint64_t bytes = 0;
  uint32_t error_number = 0;
  std::optional<proto::Refusal::Circumstances> memory_limits;
};

// A mapping call can also fail for a bad argument or a missing permission. A heap call has no
// errno.
constexpr bool is_out_of_memory(uint32_t error_number) {
  return error_number == 0 || error_number == ENOMEM || error_number == EAGAIN;
}

struct ImageStart {
  uint64_t time_ns = 0;
  ImageId image = 0;
  ImageId origin = 0;  // the image that forked it, or that it replaces
  bool by_exec = false;
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  uint32_t namespace_pid = 0;
  std::string name;
  std::vector<AddressRange> mapped_by_exec;
};

// Since the image was first traced.
struct CallCounters {
  uint64_t lost_events = 0;
  uint64_t abandoned_calls = 0;
};

// A process that was already running when tracing began.
struct InitialProcessState {
  proto::Process facts;
  CallCounters counters;
  std::vector<AddressRange> extents;
  std::optional<Rss> rss;
  uint64_t start_ns = 0;  // if it joins a capture after that has begun
};

struct ImageEnd {
  uint64_t time_ns = 0;
  ImageId image = 0;
  proto::Process::Fate fate = proto::Process::FATE_EXITED;
  uint32_t exit_code = 0;
  uint32_t signal = 0;
  CallCounters counters;
};

}  // namespace alloctrace::model
