// Turns the XML of valgrind's memcheck (protocol version 4 and later) into a recording's processes.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>

#include "analysis/errors/xml_children.h"
#include "proto/recording.pb.h"

namespace alloctrace::errors {

class MemcheckOutput {
 public:
  // The recording has no strings, frames or stacks yet.
  explicit MemcheckOutput(proto::Recording& recording);

  // One file tells of one image. The result has FATE_RUNNING unless memcheck saw it end.
  proto::Process& add_image(uint32_t pid, std::string_view xml);

 private:
  proto::MemoryError error_of(const XmlElement& element);
  uint32_t stack_of(const XmlElement& element);
  uint32_t frame_of(const proto::Frame& frame);
  uint32_t module_of(const std::string& path);
  uint32_t string_of(const std::string& text);

  proto::Recording& recording_;
  absl::flat_hash_map<std::string, uint32_t> strings_, modules_, frames_, stacks_;
};

}  // namespace alloctrace::errors
