// The interface of a language runtime's module. abi/runtimes.h has the overview.
#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "abi/runtimes.h"
#include "base/result.h"
#include "proto/runtime_file.pb.h"

namespace alloctrace::symbolizer {

// A process's memory. It may hold anything, and may change between any two reads.
class TargetMemory {
 public:
  // It ends early where nothing is mapped.
  virtual std::string read(uint64_t address, size_t bytes) const = 0;

  // 0 if it cannot be read.
  template <class T = uint64_t>
  T value(uint64_t address) const {
    T found{};
    const std::string bytes = read(address, sizeof found);
    if (bytes.size() == sizeof found) std::memcpy(&found, bytes.data(), sizeof found);
    return found;
  }

 protected:
  ~TargetMemory() = default;
};

inline constexpr size_t kMaxSourceNameBytes = 4096;
inline constexpr size_t kMaxInlinedCalls = 256;

// The texts are UTF-8 if the process is honest.
struct SourceFrame {
  std::string function;
  std::string file;             // empty when unknown
  uint32_t line = 0;            // 0 when unknown
  bool may_hide_calls = false;  // it is optimised code, and what is inlined there is not known
};

// One runtime in one process. One thread at a time may use it.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // Fills in its own part, if that is known.
  virtual void describe(runtime_layouts& layouts) const = 0;

  // For one whose layout is in the process. False while that is still starting; an error says why
  // it will never be known, as a clause.
  virtual bool needs_start() const { return false; }
  virtual Result<bool> start(const TargetMemory& /*memory*/) { return true; }

  // See struct python_code. False if it has had to forget the earlier ones.
  virtual bool take_description(std::string_view /*description*/) { return true; }

  // The innermost inlined call first. Empty if the frame is not what it was, or is another
  // runtime's. `pc` is the address of the native frame that it stands for.
  virtual std::vector<SourceFrame> name(const TargetMemory& memory, const runtime_frame& frame,
                                        uint64_t pc) = 0;
};

class ElfFile;

struct RuntimeModule {
  proto::RuntimeFile::Kind kind;
  const char* language;  // as its frames' module is called
  const char* marker;    // a symbol that only its file exports

  // These two run in the worker. The second adds what symbols do not tell.
  bool (*wants_symbol)(std::string_view name);
  void (*inspect)(const ElfFile& elf, proto::RuntimeFile& file);

  std::string (*name_of)(const proto::RuntimeFile& file);  // with its version, if the file has it
  // `bias` turns the file's addresses into the process's. An error says why its frames cannot be
  // read, as a clause.
  Result<std::unique_ptr<Runtime>> (*create)(const proto::RuntimeFile& file, uint64_t bias);
};

extern const RuntimeModule kCPython, kHotSpot, kV8;
inline constexpr const char* kV8Marker = "v8dbg_HeapObjectTag";

// Null for a file that has no runtime.
const RuntimeModule* runtime_module_of(const proto::RuntimeFile& file);

// In the worker.
proto::RuntimeFile inspect_runtime(const ElfFile& elf);

// Whether the file's runtime may generate code that calls other libraries directly, so that a walk
// meets that code before it meets the file.
bool may_call_from_generated_code(std::string_view path);

// 0 for a symbol that the file lacks.
uint64_t symbol_address(const proto::RuntimeFile& file, const std::string& name, uint64_t bias);

// What a variable starts with, from `offset` on.
template <class T>
std::optional<T> symbol_value(const proto::RuntimeFile& file, const std::string& name,
                              size_t offset = 0) {
  const auto found = file.symbols().find(name);
  if (found == file.symbols().end()) return std::nullopt;
  T value{};
  const std::string& data = found->second.data();
  if (offset < data.size()) data.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

// From characters of 1 byte (Latin-1), 2 (UTF-16) or 4.
std::string to_utf8(std::string_view text, size_t character_bytes);

}  // namespace alloctrace::symbolizer
