// Prometheus's text format, version 0.0.4. docs/metrics.md has the metrics.
#pragma once

#include <string>

#include "daemon/metrics/scraper.h"
#include "daemon/metrics/selection.h"

namespace alloctrace::daemon {

inline constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

// Without `stacks`, there are no call sites.
std::string write_metrics(const Scrape& scrape, const StackFigureSet* stacks);

// Only the gauges of the selected processes: counters and cgroups include other users' too.
std::string write_restricted_metrics(const Scrape& scrape, const StackFigureSet* stacks,
                                     const Selection& selection);

}  // namespace alloctrace::daemon
