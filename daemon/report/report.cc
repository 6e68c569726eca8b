#include "daemon/report/report.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/report/caveats.h"
#include "daemon/report/formats.h"
#include "proto/validation.h"

namespace alloctrace::report {
namespace {

// `names` are in the order of the enumeration.
template <class Choice>
Result<Choice> parse_choice(std::string_view text, std::string_view what,
                            const std::vector<std::string_view>& names) {
  std::string wanted(text);
  absl::StripAsciiWhitespace(&wanted);
  absl::AsciiStrToLower(&wanted);
  const auto found = std::ranges::find(names, wanted);
  if (found != names.end()) return static_cast<Choice>(found - names.begin());
  return fail(ErrorKind::kInvalid, "'{}' is not a {}; choose one of {}", printable(text), what,
              fmt::join(names, ", "));
}

// Programs get the view that they expect. A reader gets the one that has something to show.
View choose_view(const Processes& processes, const Options& options) {
  if (options.view) return *options.view;
  if (options.format != Format::kText || processes.empty() ||
      !total_of(processes, View::kAllocated).empty() || !total_of(processes, View::kLive).empty()) {
    return View::kLive;
  }
  const bool covered = std::ranges::any_of(processes, [](const proto::Process* process) {
    return std::ranges::any_of(process->allocators(), &proto::Allocator::covered);
  });
  return covered && total_of(processes, View::kMapped).empty() ? View::kLive : View::kMapped;
}

}  // namespace

Result<View> parse_view(std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(kViews.size());
  for (const ViewInfo& view : kViews) names.push_back(view.name);
  return parse_choice<View>(name, "view", names);
}

Result<Format> parse_format(std::string_view name) {
  return parse_choice<Format>(name, "format", {"text", "json", "folded", "pprof"});
}

Result<Unit> parse_unit(std::string_view name) {
  return parse_choice<Unit>(name, "unit", {"bytes", "count"});
}

Result<Grouping> parse_grouping(std::string_view name) {
  return parse_choice<Grouping>(name, "grouping", {"stack", "function", "line", "module"});
}

Result<std::string> render(const proto::Recording& recording, const Options& options) {
  // A recording that never was a file has not been checked yet.
  if (const Status valid = proto::validate(recording); !valid) {
    return fail(ErrorKind::kInvalid, "the recording is damaged: {}", valid.error().message);
  }
  if (!proto::is_printable(recording)) {
    proto::Recording mended = recording;
    proto::make_printable(mended);
    return render(mended, options);
  }

  const auto processes = select_processes(recording, options.pid);
  if (!processes) return fail(processes.error());
  const DisplayStacks stacks(recording, options);
  const auto table =
      build_table(recording, stacks, *processes, choose_view(*processes, options), options.unit);
  if (!table) return fail(table.error());
  switch (options.format) {
    case Format::kJson: return write_json(*table, options);
    case Format::kFolded: return write_folded(*table, options);
    case Format::kPprof: return write_pprof(*table);
    case Format::kText: break;
  }
  return write_text(*table, options);
}

std::vector<std::string> warnings(const proto::Recording& recording, std::optional<uint32_t> pid) {
  std::vector<std::string> sentences;
  const auto processes = select_processes(recording, pid);
  if (!processes || !proto::validate(recording)) return sentences;  // render() says why
  for (Warning& warning : find_warnings(recording, *processes)) {
    sentences.push_back(std::move(warning.message));
  }
  return sentences;
}

}  // namespace alloctrace::report
