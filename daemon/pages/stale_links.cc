#include "daemon/pages/stale_links.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "api/dump_store.h"
#include "report/phrases.h"

namespace alloctrace::daemon {
namespace {

template <class Wanted>
const proto::Dump* newest_dump(const HostListing& host, const Wanted& wanted) {
  if (!host.dumps) return nullptr;
  const auto& dumps = host.dumps->dumps();
  const auto found = std::find_if(dumps.rbegin(), dumps.rend(), wanted);
  return found != dumps.rend() ? &*found : nullptr;
}

bool is_selected(const Selection& selection, uint32_t pid, const std::string& service) {
  return selection.pid.value_or(pid) == pid && selection.service.value_or(service) == service;
}

const EndedProcess* last_to_end(const HostListing& host, const Selection& selection) {
  const auto found = std::ranges::find_if(host.ended, [&](const EndedProcess& process) {
    return is_selected(selection, process.pid, process.service);
  });
  return found != host.ended.end() ? &*found : nullptr;
}

const proto::Dump* newest_dump_of(const HostListing& host, const Selection& selection) {
  return newest_dump(host, [&](const proto::Dump& dump) {
    return is_selected(selection, dump.pid(), dump.service());
  });
}

std::string sentence_of_end(const EndedProcess& process) {
  return fmt::format("{} at {}.", process.describe(), report::format_utc(process.unix_ns));
}

PageLink link_of_dump(std::string_view which, const proto::Dump& dump) {
  return {address_of(dump), fmt::format("{}, of PID {} at {}", which, dump.pid(),
                                        report::format_utc(dump.time_unix_ns()))};
}

// `offered` is a dump that has a link already.
void offer_service(const HostListing& host, const std::string& service, const proto::Dump* offered,
                   Alternatives& alternatives) {
  if (std::ranges::any_of(host.processes, [&](const ProcessMetrics* process) {
        return process->labels.service == service;
      })) {
    alternatives.links.push_back(
        {address_of_service(service), fmt::format("The service {} as it is now", service)});
  }
  const proto::Dump* dump = newest_dump_of(host, {.service = service});
  if (dump == nullptr) return;
  if (dump != offered)
    alternatives.links.push_back(link_of_dump("The newest dump of " + service, *dump));
  alternatives.links.push_back({query_string({{"table", "dumps"}, {"service", service}}),
                                "All deaths and dumps of " + service});
}

struct DumpLabel {
  std::string program;
  uint32_t pid = 0;
};

// The program is empty for an ID that names none.
DumpLabel label_in(std::string_view id) {
  static const RE2 kId(R"(\d{8}-\d{6}\.\d{3}-(.+)-(\d+))");
  DumpLabel label;
  return RE2::FullMatch(std::string(id), kId, &label.program, &label.pid) ? label : DumpLabel();
}

std::string as_in_dump_id(const std::string& name) {
  return label_in(api::dump_id(0, name + "-0")).program;
}

}  // namespace

const proto::Dump* find_dump_of_death(const HostListing& host, const Selection& selection) {
  if (!selection.pid) return nullptr;
  if (const EndedProcess* ended = last_to_end(host, selection))
    return newest_dump(host, [&](const proto::Dump& dump) { return ended->died_in(dump); });
  const proto::Dump* dump = newest_dump_of(host, selection);
  return dump != nullptr && is_of_death(*dump) ? dump : nullptr;
}

Alternatives alternatives_to_process(const HostListing& host, const Selection& selection) {
  Alternatives alternatives;
  std::optional<std::string> service = selection.service;
  if (const EndedProcess* ended = last_to_end(host, selection)) {
    alternatives.sentences.push_back(sentence_of_end(*ended));
    service = ended->service;
  }
  const proto::Dump* dump =
      selection.pid ? newest_dump_of(host, {.pid = selection.pid, .service = service}) : nullptr;
  if (dump != nullptr) {
    alternatives.links.push_back(link_of_dump("Its last dump", *dump));
    service = dump->service();
  } else if (selection.pid && service) {
    alternatives.sentences.emplace_back("There is no dump of it.");
  }
  if (service) offer_service(host, *service, dump, alternatives);
  for (const ProcessMetrics* process : host.processes) {
    if (process->row.pid() != selection.pid) continue;
    alternatives.links.push_back(
        {address_of(*process), fmt::format("PID {} is now {}, of the service {}", *selection.pid,
                                           process->row.name(), process->labels.service)});
  }
  return alternatives;
}

// Only the ID is left to go by, since the daemon may have restarted.
Alternatives alternatives_to_dump(const HostListing& host, std::string_view id) {
  constexpr size_t kMaxServices = 5;
  const DumpLabel label = label_in(id);
  if (label.program.empty()) return {};
  Alternatives alternatives{
      {"Old dumps are pruned. The latest dump of a process that keeps dying is replaced by the "
       "next."}};
  std::set<std::string> services;
  const EndedProcess* ended = last_to_end(host, {.pid = label.pid});
  if (ended != nullptr && as_in_dump_id(ended->name) == label.program) {
    alternatives.sentences.push_back(sentence_of_end(*ended));
    offer_service(host, ended->service, nullptr, alternatives);
    return alternatives;
  }
  const proto::Dump* namesake = newest_dump(
      host, [&](const proto::Dump& dump) { return label_in(dump.id()).program == label.program; });
  if (namesake != nullptr) services.insert(namesake->service());
  for (const ProcessMetrics* process : host.processes) {
    if (services.size() < kMaxServices && as_in_dump_id(process->row.name()) == label.program)
      services.insert(process->labels.service);
  }
  for (const std::string& service : services) offer_service(host, service, nullptr, alternatives);
  return alternatives;
}

}  // namespace alloctrace::daemon
