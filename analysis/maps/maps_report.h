#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "symbolizer/layout/explain_load.h"

namespace alloctrace::maps {

// All text in a report is printable().
struct MapsReport {
  struct Module {
    std::string path;
    bool is_deleted = false;
    std::string build_id;
    std::vector<symbolizer::Segment> segments;
    symbolizer::LoadExplanation load;
  };

  // A file, or some mappings of one, that no module accounts for.
  struct OtherFile {
    std::string path;
    std::string reason;
    bool may_hold_code = false;
    std::vector<AddressRange> ranges;
  };

  pid_t pid = 0;
  std::string name;
  std::vector<Module> modules;  // in address order
  std::vector<OtherFile> other_files;

  uint64_t unknown_bytes() const {
    uint64_t bytes = 0;
    for (const Module& module : modules) {
      for (const symbolizer::Difference& difference : module.load.differences) {
        if (difference.cause == symbolizer::Cause::kUnknown) bytes += difference.range.bytes();
      }
    }
    return bytes;
  }
};

std::string segment_permissions(const symbolizer::Segment& segment);  // as "r-x"

std::string maps_text(const MapsReport& report);
std::string maps_json(const MapsReport& report);

}  // namespace alloctrace::maps
