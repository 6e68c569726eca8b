#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/process_selection.h"
#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::report {

enum class View {
  kLive,
  kPeak,
  kAllocated,
  kTemporary,
  kSpacetime,
  kMapped,
  kFailed,
  kResident,
  kGrowth,
  kLost,
  kPinned,
  kErrors  // a list, which report/errors/ has; the others rank stacks
};
enum class Format { kText, kJson, kFolded, kPprof, kMassif, kHtml };
enum class Unit { kBytes, kCount };
enum class Grouping { kStack, kFunction, kLine, kModule, kThread, kSize, kAge };

// In any letter case. An error lists the choices.
Result<View> parse_view(std::string_view name);
Result<Format> parse_format(std::string_view name);
Result<Unit> parse_unit(std::string_view name);
Result<Grouping> parse_grouping(std::string_view name);

struct Options {
  std::optional<View> view;  // absent: live, or in text the one with the most to say
  Format format = Format::kText;
  Unit unit = Unit::kBytes;
  bool lines = false;
  bool allocator_frames = false;    // keep malloc, operator new and the like in the stacks
  bool interpreter_frames = false;  // keep a language runtime's own, beside the program's
  ProcessSelection selection;
  // Text and JSON: how many stacks, each whole. Absent: what fits a screen in text, all in JSON.
  std::optional<size_t> top;
  bool details = false;        // text: the whole header
  size_t columns = 100;        // text
  bool overview_last = false;  // text: the stacks come straight after the warnings
  std::string home_link;       // HTML: the address of the page that leads here; empty for a file
  bool address_map = true;     // HTML: whether a postmortem's address space is shown

  const proto::Recording* base = nullptr;  // an earlier recording to compare with
  std::optional<uint32_t> base_pid;
  std::optional<std::string> focus;  // RE2 patterns, searched for in each frame's name
  std::optional<std::string> ignore;
  std::vector<std::string> allocator_functions;
  Grouping grouping = Grouping::kStack;
};

Result<std::string> render(const proto::Recording& recording, const Options& options);

struct Report {
  std::string content;
  std::vector<std::string> warnings;  // none for text and JSON, which hold their own
};
// For recordings as proto/recording_file.h reads them. Unlike render(), it does not check them.
Result<Report> render_with_warnings(const proto::Recording& recording, const Options& options);

}  // namespace alloctrace::report
