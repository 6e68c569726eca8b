#include "report/report.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "proto/validation.h"
#include "report/errors/error_list.h"
#include "report/formats.h"
#include "report/phrases.h"
#include "report/postmortem/postmortem.h"
#include "report/table/block_groups.h"
#include "report/table/breakdowns.h"
#include "report/table/joined_stacks.h"
#include "report/table/opening_view.h"
#include "report/warnings.h"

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

// Programs get the view that they expect. A reader gets the one that has the most to say.
View choose_view(const proto::Recording& recording, const Processes& processes, const Base* base,
                 const Options& options) {
  if (options.view) return *options.view;
  if (is_by_block(options.grouping)) return View::kLive;
  const bool for_reader = options.format == Format::kText || options.format == Format::kHtml;
  const bool is_dump = recording.has_postmortem() && options.format != Format::kPprof &&
                       recording.origin() == proto::Recording::ORIGIN_AGENT;
  if (!(for_reader || is_dump) || processes.empty()) return View::kLive;
  if (for_reader && died_of_one_request(recording) && !is_empty(processes, View::kFailed))
    return View::kFailed;
  if (is_dump && ran_out_of_addresses(recording)) return View::kMapped;
  return for_reader ? opening_view(recording, processes, base)
                    : view_of_pages(recording, processes);
}

// `what` is "recording" or "base". An empty heap is an answer, but nothing to compare with.
Status check_view(const proto::Recording& recording, const Processes& processes, View view,
                  std::string_view what, bool compared) {
  if (has_view(recording, processes, view)) return {};
  if (view == View::kLost) {
    std::string why = "; record with `alloctrace run --leaks`, or use --view live";
    for (const proto::Process* process : processes) {
      if (process->has_leak_scan()) why = because(process->leak_scan().problem());
    }
    return fail(ErrorKind::kInvalid, "the {} has no leak scan{}", what, why);
  }
  if (view == View::kPinned) {
    return fail(ErrorKind::kInvalid, "the {} has no pinned view: {}", what,
                why_no_pinned_view(recording, processes));
  }
  if (lacks_bpf(recording) && (view == View::kResident || view == View::kMapped)) {
    return fail(ErrorKind::kInvalid, "the {} has no {} view, which needs BPF{}", what,
                info(view).name, because(recording.bpf_problem()));
  }
  if (view == View::kResident) {
    return fail(ErrorKind::kInvalid,
                "the {} has no resident view, since no pages were followed; use --view mapped",
                what);
  }
  if (view == View::kGrowth && recording.origin() != proto::Recording::ORIGIN_AGENT) {
    return fail(ErrorKind::kInvalid,
                "only the agent's dumps have a growth view; compare two recordings with --base");
  }
  if (!compared || view == View::kGrowth) return {};
  return fail(ErrorKind::kInvalid, "the {} has no heap figures to compare; use --view resident",
              what);
}

// A recording that never was a file has not been checked yet. The result may point to `sanitized`.
Result<const proto::Recording*> check_recording(const proto::Recording& recording,
                                                std::string_view what,
                                                std::optional<proto::Recording>& sanitized) {
  if (const Status valid = proto::validate(recording); !valid) {
    return fail(ErrorKind::kInvalid, "the {} is damaged: {}", what, valid.error().message);
  }
  if (proto::is_printable(recording)) return &recording;
  proto::make_printable(sanitized.emplace(recording));
  return &*sanitized;
}

// With --pid alone: the same process, or after a restart the only one of that name.
Result<Processes> select_in_base(const proto::Recording& recording, const proto::Recording& base,
                                 const Options& options) {
  std::optional<uint32_t> pid = options.base_pid;
  if (!pid && options.selection.pid) {
    const auto chosen = select_processes(recording, options.selection);
    if (!chosen) return fail(chosen.error());
    const std::string& name = chosen->back()->name();
    std::set<uint32_t> namesakes;
    for (const proto::Process& process : base.processes()) {
      if (process.name() == name) namesakes.insert(process.pid());
    }
    if (namesakes.size() != 1 && !namesakes.contains(*options.selection.pid)) {
      return fail(ErrorKind::kNotFound, "the base has {} named {}; choose one with --base-pid",
                  counted(namesakes.size(), "process"), name);
    }
    pid = namesakes.size() == 1 ? *namesakes.begin() : *options.selection.pid;
  }
  ProcessSelection selection = options.base_pid
                                   ? ProcessSelection{.children = options.selection.children}
                                   : options.selection;
  selection.pid = pid;
  auto processes = select_processes(base, selection);
  if (!processes) return fail(ErrorKind::kNotFound, "in the base: {}", processes.error().message);
  return processes;
}

Result<std::string> write_table(const Table& table, const Options& options) {
  switch (options.format) {
    case Format::kJson: return write_json(table, options);
    case Format::kFolded: return write_folded(table, options);
    case Format::kPprof: return write_pprof(table);
    case Format::kMassif: return write_massif(table, options);
    case Format::kHtml: return write_html(table, options);
    case Format::kText: break;
  }
  return write_text(table, options);
}

Result<Report> render_table(const proto::Recording& recording, const Processes& processes,
                            const Base* base, Options options) {
  const View view = choose_view(recording, processes, base, options);
  Status offered = check_view(recording, processes, view, "recording", base != nullptr);
  if (offered && base != nullptr) {
    offered = check_view(base->recording, base->processes, view, "base", true);
  }
  if (offered && is_by_block(options.grouping)) {
    offered = check_block_grouping(recording, processes, view, options, "recording");
    if (offered && base != nullptr)
      offered = check_block_grouping(base->recording, base->processes, view, options, "base");
  }
  if (!offered) return fail(offered.error());

  if (options.grouping != Grouping::kStack) options.lines = options.grouping == Grouping::kLine;
  const DisplayStacks stacks(recording, options);
  const auto table = build_table(recording, stacks, processes, view, options.unit, base,
                                 options.format == Format::kText ? text_rows(options) : SIZE_MAX);
  if (!table) return fail(table.error());
  auto content = write_table(*table, options);
  if (!content) return fail(content.error());
  Report report{.content = std::move(*content)};
  if (options.format == Format::kText || options.format == Format::kJson) return report;
  for (const Warning& warning : find_warnings(*table)) report.warnings.push_back(warning.message);
  return report;
}

// The page always has the errors, above a view that ranks stacks.
Result<Report> render_errors(const proto::Recording& recording, const Processes& processes,
                             Options options) {
  if (!has_error_check(processes)) {
    return fail(ErrorKind::kInvalid,
                "the recording has no errors view; record with `alloctrace run --errors`");
  }
  if (options.base != nullptr || options.grouping != Grouping::kStack) {
    return fail(ErrorKind::kInvalid, "the errors view cannot be used with {}",
                options.base != nullptr ? "--base" : "--group-by");
  }
  if (options.format == Format::kHtml) {
    options.view.reset();
    return render_table(recording, processes, nullptr, options).map([&](Report&& report) {
      if (is_from_memcheck(recording)) report.warnings.clear();
      return std::move(report);
    });
  }
  if (options.format != Format::kText && options.format != Format::kJson)
    return fail(ErrorKind::kInvalid, "the errors view is only in text, json and html");
  const ErrorList list(recording, processes, options);
  return (options.format == Format::kText ? write_text(list, options) : write_json(list, options))
      .map([](std::string&& content) { return Report{std::move(content)}; });
}

// A reader who names no view gets the errors, and then the leaks if there was a scan.
Result<Report> render_checked(const proto::Recording& recording, const Base* base,
                              const Options& options) {
  const auto processes = select_processes(recording, options.selection);
  if (!processes) return fail(processes.error());
  if (options.view == View::kErrors || (!options.view && is_from_memcheck(recording)))
    return render_errors(recording, *processes, options);
  if (is_from_memcheck(recording))
    return fail(ErrorKind::kInvalid, "memcheck's recording has only the errors view");
  if (options.view || options.format != Format::kText || !has_error_check(*processes) ||
      base != nullptr || options.grouping != Grouping::kStack) {
    return render_table(recording, *processes, base, options);
  }
  auto errors = render_errors(recording, *processes, options);
  if (!errors || !std::ranges::any_of(*processes, &proto::Process::has_leak_scan)) return errors;
  return render_table(recording, *processes, base, options).map([&](const Report& leaks) {
    return Report{errors->content + "\n" + leaks.content};
  });
}

Result<Report> render_with_base(const proto::Recording& recording, const Options& options) {
  if (options.base == nullptr) return render_checked(recording, nullptr, options);
  const auto processes = select_in_base(recording, *options.base, options);
  if (!processes) return fail(processes.error());
  const Base base{*options.base, *processes, static_cast<uint32_t>(recording.stacks_size())};
  return render_checked(join_stacks(recording, *options.base), &base, options);
}

}  // namespace

Result<View> parse_view(std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(kViews.size() + 1);
  for (const ViewInfo& view : kViews) names.push_back(view.name);
  names.push_back(kErrorsView);
  return parse_choice<View>(name, "view", names);
}

Result<Format> parse_format(std::string_view name) {
  return parse_choice<Format>(name, "format",
                              {"text", "json", "folded", "pprof", "massif", "html"});
}

Result<Unit> parse_unit(std::string_view name) {
  return parse_choice<Unit>(name, "unit", {"bytes", "count"});
}

Result<Grouping> parse_grouping(std::string_view name) {
  return parse_choice<Grouping>(name, "grouping", {kGroupingNames.begin(), kGroupingNames.end()});
}

Result<Report> render_with_warnings(const proto::Recording& recording, const Options& options) {
  if (const Status usable = check_patterns(options); !usable) return fail(usable.error());
  if (!is_by_block(options.grouping)) return render_with_base(recording, options);
  Options grouped = options;
  std::optional<proto::Recording> base;
  if (options.base != nullptr)
    grouped.base = &base.emplace(with_group_stacks(*options.base, options.grouping));
  return render_with_base(with_group_stacks(recording, options.grouping), grouped);
}

Result<std::string> render(const proto::Recording& recording, const Options& options) {
  std::optional<proto::Recording> sanitized;
  const auto checked = check_recording(recording, "recording", sanitized);
  if (!checked) return fail(checked.error());
  Options checked_options = options;
  std::optional<proto::Recording> sanitized_base;
  if (options.base != nullptr) {
    const auto base = check_recording(*options.base, "base", sanitized_base);
    if (!base) return fail(base.error());
    checked_options.base = *base;
  }
  return render_with_warnings(**checked, checked_options).map([](Report&& report) {
    return std::move(report.content);
  });
}

}  // namespace alloctrace::report
