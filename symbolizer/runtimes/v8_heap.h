// Reads the objects in V8's heap. An object is given by its address without the tag, and 0 is none.
// Any of them may have been moved or freed, so each is checked by its map before it is read.
#pragma once

#include <functional>

#include "symbolizer/runtimes/runtime.h"
#include "symbolizer/runtimes/v8_layouts.h"

namespace alloctrace::symbolizer {

class V8Heap {
 public:
  using TakeText = std::function<void(std::string_view text, size_t character_bytes)>;

  static constexpr size_t kMaxTableBytes = size_t{4} << 20;

  V8Heap(const TargetMemory& memory, const V8Layout& layout) : memory_(memory), layout_(layout) {}

  const TargetMemory& memory() const { return memory_; }
  const V8Layout& layout() const { return layout_; }

  // The object that a strong or weak reference leads to.
  static uint64_t untag(uint64_t word);

  uint64_t field(uint64_t object, uint64_t offset) const;
  int32_t small_integer(uint64_t object, uint64_t offset) const;
  uint64_t element(uint64_t array, int64_t index) const;

  // Negative, and equal to none of V8Types, for what is no map or no object.
  int type_in(uint64_t map) const;
  int type_of(uint64_t object) const { return type_in(field(object, 0)); }
  // The object if it has that type, or else none.
  uint64_t as(int type, uint64_t object) const { return type_of(object) == type ? object : 0; }

  // Each is empty unless all of it can be read.
  std::string bytes(uint64_t byte_array) const;
  std::string bytecodes(uint64_t bytecode_array) const;

  // Passes on a string's first characters, piece by piece. False if one of those is unreadable.
  bool read_string(uint64_t string, size_t most_characters, const TakeText& take) const;
  // A name, in UTF-8. Empty for what is no string.
  std::string text(uint64_t string) const;

 private:
  std::string contents(uint64_t array, uint64_t offset) const;
  bool read_characters(uint64_t address, size_t count, size_t width, const TakeText& take) const;

  const TargetMemory& memory_;
  const V8Layout& layout_;
};

}  // namespace alloctrace::symbolizer
