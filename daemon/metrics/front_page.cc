#include "daemon/metrics/front_page.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "base/units.h"
#include "daemon/metrics/service_table.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kServicesListed = 500;
constexpr size_t kProcessesListed = 50;
constexpr int kDumpsListed = 200;

constexpr std::string_view kFrontPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 1.5rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; margin-bottom: 0; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top; overflow-wrap: anywhere; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.muted, th { color: light-dark(#555, #aaa); }
strong { color: #d93025; }
a { text-decoration: none; }
a:hover { text-decoration: underline; }
</style>
)";

std::string as_html(std::string_view text) {
  return absl::StrReplaceAll(
      std::string(text),
      {{"&", "&#38;"}, {"<", "&#60;"}, {">", "&#62;"}, {"\"", "&#34;"}, {"'", "&#39;"}});
}

std::string as_url_part(std::string_view text) {
  std::string part;
  for (const char byte : text) {
    if (absl::ascii_isalnum(byte) || byte == '-' || byte == '.' || byte == '_') {
      part += byte;
    } else {
      part += fmt::format("%{:02X}", static_cast<uint8_t>(byte));
    }
  }
  return part;
}

std::string profile_links(const std::string& query) {
  return fmt::format(
      R"(<a href="debug/pprof/heap{0}">heap</a> <a href="debug/pprof/resident{0}">resident</a>)",
      query);
}

constexpr std::string_view kFigureHeadings =
    R"(<th class="number">Resident<th class="number">Live heap<th class="number">Growth/min)";

std::string figure_cells(const ServiceFigures& figures) {
  const int64_t growth = figures.growth_bytes_per_second * 60;
  std::string trend = growth == 0 ? "0"
                                  : (growth < 0 ? "-" : "+") +
                                        format_bytes(static_cast<uint64_t>(std::abs(growth)));
  if (figures.rising_processes != 0) trend = fmt::format("<strong>rising, {}</strong>", trend);
  return fmt::format(R"(<td class="number">{}<td class="number">{}<td class="number">{})",
                     format_bytes(figures.resident_bytes), as_html(figures.heap.text()), trend);
}

std::string left_out(size_t all, size_t listed, std::string_view which) {
  return all > listed ? fmt::format("<p class=\"muted\">And {} {}.\n", all - listed, which) : "";
}

using Listed = std::vector<const ProcessMetrics*>;

std::string services_section(const Listed& processes) {
  struct Entry {
    ServiceFigures figures;
    size_t processes = 0;
    size_t with_heap = 0;
  };
  std::map<std::string_view, Entry> by_name;
  for (const ProcessMetrics* process : processes) {
    Entry& entry = by_name[process->labels.service];
    entry.figures.add(*process);
    ++entry.processes;
    entry.with_heap += process->row.has_live_heap_bytes() ? 1 : 0;
  }
  std::vector<std::pair<std::string_view, Entry>> ranked(by_name.begin(), by_name.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& service) {
    const ServiceFigures& figures = service.second.figures;
    return std::pair(figures.rising_processes != 0, figures.resident_bytes);
  });
  ranked.resize(std::min(ranked.size(), kServicesListed));
  std::string html = fmt::format(
      "<h2>Services</h2>\n<table>\n<tr><th>Service{}<th class=\"number\">Processes"
      "<th class=\"number\">Heap followed in<th>pprof\n",
      kFigureHeadings);
  for (const auto& [name, entry] : ranked) {
    const std::string query = "?service=" + as_url_part(name);
    html += fmt::format(
        "<tr><td><a href=\"report{}\">{}</a>{}<td class=\"number\">{}<td "
        "class=\"number\">{}<td>{}\n",
        query, as_html(name), figure_cells(entry.figures), entry.processes, entry.with_heap,
        profile_links(query));
  }
  return html + "</table>\n" + left_out(by_name.size(), ranked.size(), "smaller ones");
}

std::string processes_section(Listed processes) {
  const size_t all = processes.size();
  std::ranges::stable_sort(processes, std::greater(), [](const ProcessMetrics* process) {
    return std::pair(process->row.rising(), process->row.resident_bytes());
  });
  processes.resize(std::min(all, kProcessesListed));
  std::string html = fmt::format(
      "<h2>Processes</h2>\n<table>\n<tr><th>Process<th>Service{}<th>Why no heap<th>pprof\n",
      kFigureHeadings);
  for (const ProcessMetrics* process : processes) {
    const proto::WatchedProcess& row = process->row;
    ServiceFigures figures;
    figures.add(*process);
    const std::string query = fmt::format("?pid={}", row.pid());
    html += fmt::format(
        "<tr><td><a href=\"report{}\">{} ({})</a><td>{}{}<td class=\"muted\">{}<td>{}\n", query,
        as_html(row.name()), row.pid(), as_html(process->labels.service), figure_cells(figures),
        row.has_live_heap_bytes() && !row.heap_partial() && row.missing_bytes() == 0
            ? ""
            : as_html(row.reason()),
        profile_links(query));
  }
  return html + "</table>\n" + left_out(all, processes.size(), "smaller ones");
}

std::string dumps_section(const Result<proto::DumpList>& list) {
  std::string html = "<h2>Dumps</h2>\n";
  if (!list) return html + fmt::format("<p>{}\n", as_html(printable(list.error().message)));
  const int all = list->dumps_size();
  if (all == 0) return html + "<p class=\"muted\">There are none.\n";
  html += "<table>\n<tr><th>Time (UTC)<th>Cause<th>Top stack\n";
  for (int i = all - 1; i >= std::max(0, all - kDumpsListed); --i) {
    const proto::Dump& dump = list->dumps(i);
    html += fmt::format(
        "<tr><td style=\"white-space: nowrap\"><a href=\"dumps/{}\">{:%F %T}</a><td>{}<td>{}\n",
        as_url_part(dump.id()),
        fmt::gmtime(static_cast<time_t>(dump.time_unix_ns() / 1'000'000'000)),
        as_html(dump.problem().empty() ? dump.summary() : dump.problem()),
        as_html(dump.top_stack()));
  }
  return html + "</table>\n" + left_out(all, kDumpsListed, "older ones");
}

}  // namespace

std::string write_front_page(const MetricsSnapshot& snapshot, const Selection& selection,
                             const Result<proto::DumpList>& dumps) {
  Listed processes;
  for (const ProcessMetrics& process : snapshot.processes) {
    if (selection.has(process)) processes.push_back(&process);
  }
  utsname system{};
  uname(&system);
  return fmt::format(
      "{0}<title>{1} - alloctrace</title>\n<h1>{1}</h1>\n"
      "<p class=\"muted\">alloctrace {2}, at {3:%F %T} UTC.{4} <a href=\"report\">Report of "
      "all</a> | "
      "<a href=\"metrics\">metrics</a> | pprof: {5}\n{6}{7}{8}",
      kFrontPageHead, as_html(printable(system.nodename)), ALLOCTRACE_VERSION,
      fmt::gmtime(static_cast<time_t>(snapshot.unix_ns / 1'000'000'000)),
      selection.images ? " Only your own processes are shown." : "", profile_links(""),
      services_section(processes), dumps_section(dumps), processes_section(processes));
}

}  // namespace alloctrace::daemon
