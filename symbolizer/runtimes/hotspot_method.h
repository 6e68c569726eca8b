#pragma once

#include "symbolizer/runtimes/hotspot_fields.h"

namespace alloctrace::symbolizer {

// A Method in a JVM's metaspace. One that has been redefined keeps its own code and constants.
class JavaMethod {
 public:
  JavaMethod(const TargetMemory& memory, const HotSpotFields& fields, uint64_t address);

  // See java_method_version.
  uint16_t version() const;

  code_range bytecode() const;

  // Named as in a StackTraceElement, with a line if there is a bytecode index. Nothing if this is
  // no method.
  std::optional<SourceFrame> frame_at(std::optional<uint32_t> index) const;

 private:
  std::string symbol(uint64_t address) const;
  std::string constant(uint16_t index) const;
  uint32_t line_at(uint32_t index) const;

  const TargetMemory& memory_;
  const HotSpotFields& fields_;
  const uint64_t const_method_, pool_, class_;
};

}  // namespace alloctrace::symbolizer
