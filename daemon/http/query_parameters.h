#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/result.h"
#include "daemon/http/http.h"
#include "daemon/metrics/selection.h"
#include "report/report.h"

namespace alloctrace::daemon {

// The form in which a request wants a recording: a report if it has a query, and otherwise the
// file or the message, by its Accept header.
class RecordingQuery {
 public:
  // Whether `pid` chooses what is to be recorded, and so asks for no report by itself.
  enum class Pid { kFiltersReport, kChoosesProcess };

  // `request` must outlive the result.
  static Result<RecordingQuery> parse(const HttpRequest& request, Pid pid = Pid::kFiltersReport);

  bool wants_file() const;
  std::optional<pid_t> pid() const { return pid_; }
  const std::optional<std::set<pid_t>>& pids() const { return pids_; }
  void renumber_pid(pid_t in_recording);

  // `file` holds the bytes of a *.alloctrace file; `name` is for messages.
  Result<HttpResponse> answer(std::shared_ptr<const std::string> file,
                              const std::string& name) const;
  Result<HttpResponse> answer(const proto::Recording& recording) const;

 private:
  explicit RecordingQuery(const HttpRequest& request) : request_(&request) {}

  const HttpRequest* request_;
  std::optional<report::Options> report_;
  std::optional<pid_t> pid_;
  std::optional<std::set<pid_t>> pids_;  // only with kChoosesProcess
};

// What a request for a profile or a page selects.
struct ScrapeQuery {
  static constexpr std::chrono::seconds kLongestDelta{600};

  enum class Takes { kNothing, kFiltersAndSeconds, kReportOptions, kFiltersAndReportOptions };
  static Result<ScrapeQuery> parse(const HttpRequest& request, Takes takes);

  Selection selection;
  std::optional<std::chrono::seconds> delta;
  report::Options report;
};

}  // namespace alloctrace::daemon
