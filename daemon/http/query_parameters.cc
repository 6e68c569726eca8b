#include "daemon/http/query_parameters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <limits>

#include "api/encoding.h"
#include "base/text.h"
#include "daemon/config/config_values.h"
#include "proto/recording_file.h"

namespace alloctrace::daemon {
namespace {

// A parameter without a value is on.
Result<bool> parse_parameter_switch(const std::string& text) {
  return text.empty() ? true : parse_switch(text);
}

template <class Field, class Value>
Status assign(Field& field, const Result<Value>& value) {
  if (!value) return fail(value.error());
  field = *value;
  return {};
}

Status set_option(report::Options& options, const std::string& name, const std::string& text) {
  if (name == "format") return assign(options.format, report::parse_format(text));
  if (name == "view") return assign(options.view, report::parse_view(text));
  if (name == "unit") return assign(options.unit, report::parse_unit(text));
  if (name == "lines") return assign(options.lines, parse_parameter_switch(text));
  if (name == "allocator_frames")
    return assign(options.allocator_frames, parse_parameter_switch(text));
  if (name == "interpreter_frames")
    return assign(options.interpreter_frames, parse_parameter_switch(text));
  if (name == "pid") return assign(options.selection.pid, number_between(1, INT32_MAX)(text));
  if (name == "top") return assign(options.top, number_between(1, INT32_MAX)(text));
  return fail(ErrorKind::kInvalid,
              "no such parameter; the parameters are format, view, unit, lines, allocator_frames, "
              "interpreter_frames, pid and top");
}

Result<std::set<pid_t>> parse_pids(const std::string& text) {
  std::set<pid_t> pids;
  for (const std::string& one : std::vector<std::string>(absl::StrSplit(text, ','))) {
    const auto pid = number_between(1, INT32_MAX)(one);
    if (!pid) return fail(pid.error());
    pids.insert(static_cast<pid_t>(*pid));
  }
  return pids;
}

const char* content_type_of(report::Format format) {
  switch (format) {
    case report::Format::kJson: return api::kJsonType;
    case report::Format::kPprof: return api::kFileType;
    case report::Format::kHtml: return api::kHtmlType;
    case report::Format::kText:
    case report::Format::kMassif:
    case report::Format::kFolded: break;
  }
  return api::kTextType;
}

Status set_filter(Selection& selection, const std::string& name, const std::string& text) {
  if (name == "service") return assign(selection.service, parse_text(text));
  return assign(selection.pid, number_between(1, std::numeric_limits<pid_t>::max())(text));
}

Status set_profile_parameter(ScrapeQuery& query, const std::string& name, const std::string& text) {
  if (name == "seconds") {
    return number_between(1, ScrapeQuery::kLongestDelta.count())(text).map(
        [&](uint64_t seconds) { query.delta = std::chrono::seconds(seconds); });
  }
  if (name == "all") return assign(query.selection.all_stacks, parse_parameter_switch(text));
  // Go's, which tools send out of habit.
  if (name == "gc" || (name == "debug" && text == "0")) return {};
  if (name == "debug")
    return fail(ErrorKind::kInvalid, "profiles have no text form; read them with go tool pprof");
  return fail(ErrorKind::kInvalid,
              "no such parameter; the parameters are pid, service, seconds and all");
}

Status set_scrape_parameter(ScrapeQuery& query, const std::string& name, const std::string& text,
                            ScrapeQuery::Takes takes) {
  const bool takes_filters = takes != ScrapeQuery::Takes::kReportOptions;
  if (takes_filters && (name == "pid" || name == "service"))
    return set_filter(query.selection, name, text);
  if (takes == ScrapeQuery::Takes::kFiltersAndSeconds)
    return set_profile_parameter(query, name, text);
  if (name == "focus") return assign(query.report.focus, parse_text(text));
  if (name == "ignore") return assign(query.report.ignore, parse_text(text));
  if (name == "group_by") return assign(query.report.grouping, report::parse_grouping(text));
  constexpr std::array kAsInApi{
      "pid", "view", "unit", "lines", "allocator_frames", "interpreter_frames"};
  if (std::ranges::count(kAsInApi, name) != 0) return set_option(query.report, name, text);
  return fail(ErrorKind::kInvalid,
              "no such parameter; the parameters are pid, {}view, unit, lines, allocator_frames, "
              "interpreter_frames, focus, ignore and group_by",
              takes_filters ? "service, " : "");
}

}  // namespace

Result<RecordingQuery> RecordingQuery::parse(const HttpRequest& request, Pid pid) {
  RecordingQuery query(request);
  if (request.query.empty()) return query;
  report::Options options;
  for (const auto& [name, text] : request.query) {
    const std::string key = absl::AsciiStrToLower(name);
    const Status set = key == "pids" && pid == Pid::kChoosesProcess
                           ? assign(query.pids_, parse_pids(text))
                           : set_option(options, key, text);
    if (!set) {
      return fail(ErrorKind::kInvalid, "{}: {}", printable(name), set.error().message);
    }
  }
  if (options.selection.pid) query.pid_ = static_cast<pid_t>(*options.selection.pid);
  if (query.pid_ && query.pids_) return fail(ErrorKind::kInvalid, "give pid or pids, not both");
  const bool pid_alone = (query.pid_ || query.pids_) && request.query.size() == 1;
  if (!pid_alone || pid == Pid::kFiltersReport) query.report_ = options;
  return query;
}

void RecordingQuery::renumber_pid(pid_t in_recording) {
  if (report_) report_->selection.pid = in_recording;
}

bool RecordingQuery::wants_file() const {
  constexpr std::array kOffered{api::kFileType, api::kJsonType, api::kProtobufType};
  return !report_ && negotiate(request_->accept, kOffered) == api::kFileType;
}

Result<HttpResponse> RecordingQuery::answer(std::shared_ptr<const std::string> file,
                                            const std::string& name) const {
  if (wants_file()) return bytes_response(api::kFileType, std::move(file));
  const auto recording = proto::decode_recording(*file, name);
  if (!recording) return fail(recording.error());
  return answer(*recording);
}

Result<HttpResponse> RecordingQuery::answer(const proto::Recording& recording) const {
  if (wants_file()) {
    return proto::encode_recording(recording).map(
        [](std::string&& file) { return bytes_response(api::kFileType, std::move(file)); });
  }
  if (!report_) return message_response(*request_, recording);
  auto rendered = report::render(recording, *report_);
  if (!rendered) return fail(rendered.error());
  return bytes_response(content_type_of(report_->format), *std::move(rendered));
}

Result<ScrapeQuery> ScrapeQuery::parse(const HttpRequest& request, Takes takes) {
  if (takes == Takes::kNothing && !request.query.empty()) {
    return fail(ErrorKind::kInvalid, "{} takes no query parameters", printable(request.path));
  }
  ScrapeQuery query;
  std::set<std::string> seen;
  for (const auto& [given, text] : request.query) {
    const std::string name = absl::AsciiStrToLower(given);
    const Status set = seen.insert(name).second ? set_scrape_parameter(query, name, text, takes)
                                                : fail(ErrorKind::kInvalid, "it is given twice");
    if (!set) return fail(ErrorKind::kInvalid, "{}: {}", printable(given), set.error().message);
  }
  return query;
}

}  // namespace alloctrace::daemon
