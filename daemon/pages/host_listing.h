#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/dumps/ended_processes.h"
#include "daemon/metrics/scraper.h"
#include "daemon/pages/markup.h"

namespace alloctrace::daemon {

// All that one caller may see of the host.
struct HostListing {
  ScrapeRef scrape;  // which `processes` point into
  std::vector<const ProcessMetrics*> processes;
  Result<proto::DumpList> dumps;
  std::vector<EndedProcess> ended;  // newest first
  bool is_restricted = false;
};

// These addresses are relative to the front page.

inline std::string address_of(const proto::Dump& dump) { return "dumps/" + as_url_part(dump.id()); }

// It names no view, since the report knows best which shows what grew.
inline std::string address_of_service(const std::string& service) {
  return "report" + query_string({{"service", service}});
}

// With its service, the link leads somewhere after the process's end, and never to a stranger that
// has got its PID.
inline std::string address_of(const ProcessMetrics& process) {
  return "report" + query_string({{"pid", std::to_string(process.row.pid())},
                                  {"service", process.labels.service}});
}

}  // namespace alloctrace::daemon
