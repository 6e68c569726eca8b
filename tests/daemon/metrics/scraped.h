// Programs to scrape, a daemon that listens, and readers of what it serves.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "base/files.h"
#include "proto/gzip.h"
#include "proto/pprof.pb.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {

using Words = std::vector<std::string>;

inline const std::string kListening = "[listen]\naddress = '127.0.0.1:0'\n";
// Every block of a page or more is sampled, with a weight of 1. The test and its clients get no
// probes: their events would crowd the ring, and each batch of probes puts off the next.
inline const std::string kExactHeaps =
    "[[rule]]\nexecutable = 'fleet_tests'\ntreatment = 'pages'\n"
    "[[rule]]\nexecutable = 'curl'\ntreatment = 'pages'\n"
    "[agent]\nprobe_after = 0\nsample_bytes = 1\nbudget = '10000%'\nhost_budget = '10000%'\n"
    "retry_after = '200ms'\n";
inline const std::string kToken = "0123456789abcdef-token";

// A running service.c under a name of its own.
class Service {
 public:
  explicit Service(const std::string& name, const Words& wrapper = {})
      : child_(wrapper + Words{install(name)}) {
    EXPECT_TRUE(child_.await("ready"));
  }

  pid_t pid() const { return child_.pid(); }
  Child& child() { return child_; }
  std::string path() const { return path_; }

  void order(const std::string& line) {
    child_.send(line + "\n");
    EXPECT_TRUE(child_.await(fmt::format("step {};", ++steps_)));
  }

  // From /proc/PID/status.
  double bytes_of(const std::string& key) const {
    const std::string status = read_file(fmt::format("/proc/{}/status", pid()), 1 << 20).value();
    return 1024 * std::stod(status.substr(status.find(key + ":") + key.size() + 1));
  }

 private:
  std::string install(const std::string& name) {
    std::filesystem::rename(public_copy(SERVICE_PROGRAM, folder_), path_ = folder_.path(name));
    return path_;
  }

  ScratchDir folder_;
  std::string path_;
  Child child_;
  int steps_ = 0;
};

// "http://127.0.0.1:PORT"
inline std::string url_of(Daemon& daemon) {
  const std::string log = daemon.child().err();
  const size_t start = log.find("reports on ") + 11;
  return log.substr(start, log.find("/,", start) - start);
}

// By all that stands before the value, less "alloctrace_".
using Series = std::map<std::string, double>;

inline Series series_in(const std::string& text) {
  Series series;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    const size_t name = std::string_view("alloctrace_").size();
    const size_t gap = line.rfind(' ');
    EXPECT_TRUE(series.emplace(line.substr(name, gap - name), std::stod(line.substr(gap))).second)
        << line;
  }
  return series;
}

inline std::string of_service(const std::string& metric, const std::string& service) {
  return fmt::format("service_{}{{service=\"{}\"}}", metric, service);
}

// Scrapes, and holds that no counter ever falls.
class Watcher {
 public:
  explicit Watcher(const Daemon& daemon) : daemon_(daemon) {}

  // From a reading that is taken after the call.
  Series scrape() {
    const double stale = read()["agent_readings_total"];
    Series series;
    EXPECT_TRUE(eventually([&] { return (series = read())["agent_readings_total"] > stale; }));
    return series;
  }

  template <class Condition>
  Series await(const Condition& condition) {
    Series series;
    EXPECT_TRUE(eventually([&] { return condition(series = read()); }))
        << ::testing::PrintToString(series);
    return series;
  }

 private:
  Series read() {
    Series series = series_in(daemon_.curl("/metrics").body);
    for (const auto& [name, value] : series) {
      if (name.find("_total") == std::string::npos) continue;
      EXPECT_GE(value, std::exchange(highest_[name], value)) << name;
    }
    return series;
  }

  const Daemon& daemon_;
  Series highest_;
};

class Pprof {
 public:
  // alloc_objects, alloc_space, inuse_objects, inuse_space; or resident pages and bytes
  using Values = std::array<int64_t, 4>;

  explicit Pprof(const Reply& reply) {
    EXPECT_EQ(reply.status, 200) << reply.body;
    EXPECT_TRUE(message.ParseFromString(proto::gunzip(reply.body, SIZE_MAX).value_or("no gzip")));
  }

  const std::string& text(int64_t index) const {
    return message.string_table(static_cast<int>(index));
  }

  std::string label(const proto::pprof::Sample& sample, const std::string& key) const {
    for (const auto& entry : sample.label()) {
      if (text(entry.key()) == key) return text(entry.str());
    }
    return "";
  }

  // Of the samples of `service` whose innermost location is in `function`. Empty is any.
  Values sum(const std::string& service, const std::string& function = "") const {
    return sum_if(service, [&](const auto& locations) {
      return function.empty() || function_at(locations.at(0)) == function;
    });
  }

  // The same, with those of the functions that it calls.
  Values sum_through(const std::string& service, const std::string& function) const {
    return sum_if(service, [&](const auto& locations) {
      return std::ranges::any_of(locations,
                                 [&](uint64_t id) { return function_at(id) == function; });
    });
  }

  // alloc_space, by what Alloy knows a sample by: its addresses and labels.
  std::map<std::string, int64_t> allocated_by_identity() const {
    std::map<std::string, int64_t> totals;
    for (const auto& sample : message.sample()) {
      std::string identity;
      for (const uint64_t id : sample.location_id()) {
        identity += fmt::format("{:x} ", message.location(static_cast<int>(id - 1)).address());
      }
      for (const auto& entry : sample.label()) identity += text(entry.str()) + " ";
      EXPECT_TRUE(totals.emplace(identity, sample.value(1)).second) << identity;
    }
    return totals;
  }

  proto::pprof::Profile message;

 private:
  const std::string& function_at(uint64_t location_id) const {
    const auto& location = message.location(static_cast<int>(location_id - 1));
    return text(
        message.function(static_cast<int>(location.line().rbegin()->function_id() - 1)).name());
  }

  template <class Wanted>
  Values sum_if(const std::string& service, const Wanted& wanted) const {
    Values values{};
    for (const auto& sample : message.sample()) {
      if (!service.empty() && label(sample, "service") != service) continue;
      if (!wanted(sample.location_id())) continue;
      for (int i = 0; i < sample.value_size(); ++i) values.at(i) += sample.value(i);
    }
    return values;
  }
};

}  // namespace alloctrace::testing
