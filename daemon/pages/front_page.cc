#include "daemon/pages/front_page.h"

#include <absl/strings/ascii.h>
#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <algorithm>
#include <map>

#include "base/container.h"
#include "base/units.h"
#include "daemon/pages/listing_table.h"
#include "report/phrases.h"

namespace alloctrace::daemon {
namespace {

using ListingCell = ListingTable::Cell;

ListingCell number_cell(std::string html, uint64_t value) {
  return {std::move(html), static_cast<int64_t>(value)};
}

ListingCell name_cell(std::string html, const std::string& name) {
  return {std::move(html), absl::AsciiStrToLower(name)};
}

ListingCell service_cell(const std::string& service) {
  return name_cell(link_to(ListingQuery{.service = service}.address(), service), service);
}

std::string remark(std::string_view text) {
  return text.empty() ? "" : fmt::format("<small>{}</small>", as_html(text));
}

std::string profile_links(const std::string& query) {
  return link_to("debug/pprof/heap" + query, "heap") + ", " +
         link_to("debug/pprof/resident" + query, "resident");
}

constexpr ListingTable::Column kResidentColumn{"Resident", "resident", "number"};
constexpr ListingTable::Column kHeapColumn{"Live heap", "heap", "number"};
constexpr ListingTable::Column kGrowthColumn{"Growth/min", "growth", "number"};
constexpr ListingTable::Column kProfilesColumn{"pprof", "", "short wide"};

ListingCell resident_cell(const ServiceFigures& figures) {
  return number_cell(format_bytes(figures.resident_bytes), figures.resident_bytes);
}

ListingCell live_heap_cell(const ServiceFigures& figures) {
  return number_cell(as_html(figures.heap.text()), figures.heap.bytes().value_or(0));
}

ListingCell trend_cell(const ServiceFigures& figures) {
  const int64_t growth = figures.growth_bytes_per_second * 60;
  const std::string size = format_bytes(static_cast<uint64_t>(std::abs(growth)));
  const std::string trend = growth == 0 ? "-" : (growth < 0 ? "-" : "+") + size;
  return {(figures.rising_processes != 0 ? "<strong>rising</strong> " : "") + trend, growth};
}

ListingTable services_table(const HostListing& host) {
  struct Service {
    ServiceFigures figures;
    uint64_t processes = 0;
    std::string words;
  };
  std::map<std::string, Service> by_name;
  for (const ProcessMetrics* process : host.processes) {
    Service& service = by_name[process->labels.service];
    service.figures.add(*process);
    ++service.processes;
    service.words +=
        fmt::format("{} {} {} {}", process->row.name(), process->row.pid(),
                    container_of(process->row).describe(), process->row.rising() ? "rising " : "");
  }
  std::vector<std::pair<std::string, Service>> ranked(by_name.begin(), by_name.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& service) {
    const ServiceFigures& figures = service.second.figures;
    return std::pair(figures.rising_processes != 0, figures.resident_bytes);
  });

  ListingTable table{"services",
                     "Services",
                     {{"Service", "name", ""},
                      kResidentColumn,
                      kHeapColumn,
                      kGrowthColumn,
                      {"Processes", "processes", "number wide"},
                      kProfilesColumn}};
  for (const auto& [name, service] : ranked) {
    const ServiceFigures& figures = service.figures;
    const std::string its_processes = ListingQuery{.service = name}.address();
    table.rows.push_back(
        {name,
         service.words,
         {name_cell(link_to(address_of_service(name), name), name),
          resident_cell(figures),
          live_heap_cell(figures),
          trend_cell(figures),
          number_cell(link_to(its_processes, format_count(service.processes)), service.processes),
          {profile_links(query_string({{"service", name}}))}}});
  }
  return table;
}

ListingTable processes_table(const HostListing& host) {
  std::vector<const ProcessMetrics*> ranked = host.processes;
  std::ranges::stable_sort(ranked, std::greater(), [](const ProcessMetrics* process) {
    return std::pair(process->row.rising(), process->row.resident_bytes());
  });
  ListingTable table{"processes",
                     "Processes",
                     {{"Process", "name", ""},
                      {"Service", "service", "wide"},
                      kResidentColumn,
                      kHeapColumn,
                      kGrowthColumn,
                      {"Why the heap is not all seen", "", "muted wide"},
                      kProfilesColumn}};
  for (const ProcessMetrics* process : ranked) {
    const proto::WatchedProcess& row = process->row;
    ServiceFigures figures;
    figures.add(*process);
    const std::string name = fmt::format("{} ({})", row.name(), row.pid());
    const std::string container = container_of(row).describe();
    const bool sees_heap = row.has_live_heap_bytes() && !api::lacks_memory(row);
    table.rows.push_back({process->labels.service,
                          fmt::format("{} {}{}", name, container, row.rising() ? " rising" : ""),
                          {name_cell(link_to(address_of(*process), name) + remark(container), name),
                           service_cell(process->labels.service),
                           resident_cell(figures),
                           live_heap_cell(figures),
                           trend_cell(figures),
                           {sees_heap ? "" : as_html(row.reason())},
                           {profile_links(fmt::format("?pid={}", row.pid()))}}});
  }
  return table;
}

std::string time_text(uint64_t time_unix_ns) {
  return fmt::format("{:%F %T}", fmt::gmtime(static_cast<time_t>(time_unix_ns / 1'000'000'000)));
}

ListingTable::Row dump_row(const proto::Dump& dump) {
  const std::string& cause = dump.problem().empty() ? dump.summary() : dump.problem();
  const std::string time = time_text(dump.time_unix_ns());
  std::string html =
      link_to(address_of(dump), cause) + remark(dump.container()) + remark(dump.top_stack());
  if (dump.skipped() != 0) {
    html += remark(fmt::format("The rate limit gave no dump to {} before it.",
                               report::counted(dump.skipped(), "like event")));
  }
  return {dump.service(),
          fmt::format("{} {} {} {}", time, cause, dump.container(), dump.top_stack()),
          {number_cell(time, dump.time_unix_ns()), service_cell(dump.service()), {html}}};
}

// A service that keeps dying in one way takes one row.
void add_deaths_without_dumps(const HostListing& host, const proto::DumpList& dumps,
                              ListingTable& table) {
  struct Deaths {
    const EndedProcess* latest = nullptr;
    uint64_t count = 0;
  };
  std::map<std::tuple<std::string, proto::Postmortem::Cause, uint32_t>, Deaths> by_kind;
  for (const EndedProcess& process : host.ended) {
    const auto is_its_dump = [&](const proto::Dump& dump) { return process.died_in(dump); };
    if (!process.death || std::ranges::any_of(dumps.dumps(), is_its_dump)) continue;
    Deaths& deaths = by_kind[{process.service, *process.death, process.signal}];
    if (deaths.count++ == 0) deaths.latest = &process;
  }
  for (const auto& [kind, deaths] : by_kind) {
    const EndedProcess& latest = *deaths.latest;
    const std::string time = time_text(latest.unix_ns);
    const std::string earlier = deaths.count == 1
                                    ? ""
                                    : fmt::format("{} before it also had none.",
                                                  report::counted(deaths.count - 1, "like death"));
    table.rows.push_back({latest.service,
                          fmt::format("{} {} no dump", time, latest.describe()),
                          {number_cell(time, latest.unix_ns),
                           service_cell(latest.service),
                           {fmt::format("{}. <strong>No dump.</strong>{}",
                                        as_html(latest.describe()), remark(earlier))}}});
  }
}

ListingTable dumps_table(const HostListing& host) {
  ListingTable table{
      "dumps",
      "Deaths and dumps",
      {{"Time (UTC)", "time", "time"}, {"Service", "service", "wide"}, {"What happened", "", ""}}};
  const proto::DumpList none;
  const proto::DumpList& dumps = host.dumps ? *host.dumps : none;
  if (!host.dumps) table.note = fmt::format("<p>{}\n", as_html(host.dumps.error().message));
  for (const proto::Dump& dump : dumps.dumps()) table.rows.push_back(dump_row(dump));
  add_deaths_without_dumps(host, dumps, table);
  std::ranges::stable_sort(table.rows, std::greater(),
                           [](const auto& row) { return std::get<int64_t>(row.cells[0].value); });
  return table;
}

std::string filter_form(const ListingQuery& query) {
  std::string html = R"(<form action="./" role="search">)";
  for (const auto& [name, value] : query.parameters()) {
    if (name == "q" || value.empty()) continue;
    html += fmt::format(R"(<input type="hidden" name="{}" value="{}">)", name, as_html(value));
  }
  html +=
      fmt::format(R"(<input type="search" name="q" value="{}" maxlength="{}" aria-label="Filter" )"
                  R"(placeholder="Name, PID or cause"><button>Filter</button></form>)"
                  "\n",
                  as_html(query.filter), ListingQuery::kMaxFilterBytes);
  if (!query.service.empty())
    html += fmt::format("<p>Only the service {} is shown.\n", as_html(query.service));
  if (query.address() != ListingQuery().address())
    html += fmt::format("<p>{}\n", link_to("./", "Show everything"));
  if (!query.unknown.empty()) {
    html += fmt::format(
        "<p class=\"muted\">Ignored: {}. The parameters are q, service, table, sort, order and "
        "page.\n",
        as_html(fmt::format("{}", fmt::join(query.unknown, ", "))));
  }
  return html;
}

}  // namespace

std::string write_front_page(const HostListing& host, const ListingQuery& query) {
  utsname system{};
  uname(&system);
  std::string body = fmt::format(
      "<h1>{}</h1>\n<p class=\"muted\">alloctrace {}, at {}.{}\n"
      "<nav>{}{}<span>pprof: {}</span></nav>\n{}",
      link_to("./", system.nodename), ALLOCTRACE_VERSION,
      report::format_utc(host.scrape->snapshot.unix_ns),
      host.is_restricted ? " Only your own processes are shown." : "",
      link_to("report", "Report of all"), link_to("metrics", "Metrics"), profile_links(""),
      filter_form(query));
  for (const auto make : {services_table, dumps_table, processes_table}) {
    ListingTable table = make(host);
    if (query.table.empty() || query.table == table.key)
      body += write_listing_table(std::move(table), query);
  }
  return whole_page(system.nodename, body);
}

}  // namespace alloctrace::daemon
