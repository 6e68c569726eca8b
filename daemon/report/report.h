#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::report {

enum class View { kLive, kPeak, kAllocated, kTemporary, kSpacetime, kMapped, kFailed };
enum class Format { kText, kJson, kFolded, kPprof };
enum class Unit { kBytes, kCount };

// In any letter case. An error lists the choices.
Result<View> parse_view(std::string_view name);
Result<Format> parse_format(std::string_view name);
Result<Unit> parse_unit(std::string_view name);

struct Options {
  std::optional<View> view;  // absent: live
  Format format = Format::kText;
  Unit unit = Unit::kBytes;
  bool lines = false;
  bool allocator_frames = false;  // keep malloc, operator new and the like in the stacks
  std::optional<uint32_t> pid;
  std::optional<size_t> top;  // text: how many stacks, each whole; absent: what fits a screen
  size_t columns = 100;       // text
};

Result<std::string> render(const proto::Recording& recording, const Options& options);

}  // namespace alloctrace::report
