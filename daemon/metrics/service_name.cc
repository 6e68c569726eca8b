#include "daemon/metrics/service_name.h"

#include <re2/re2.h>

#include "base/container.h"
#include "base/deleted_path.h"
#include "base/text.h"
#include "daemon/metrics/metrics_snapshot.h"

namespace alloctrace::daemon {
namespace {

// For each connection to a socket with Accept=yes, systemd starts an instance that is named for the
// peer: COUNT-PID-UID or COUNT-ADDRESS:PORT-ADDRESS:PORT. Those are one service, their template.
std::string service_of_unit(const std::string& unit) {
  static const RE2 kPerConnection(R"(@\d+-(?:[\d_]+(?:-[\d_]+)+|.*:.*-.*:.*)\.service$)");
  std::string service = unit;
  if (service.find('@') != std::string::npos) RE2::Replace(&service, kPerConnection, "@.service");
  return service;
}

}  // namespace

// A scope is no service: it holds whatever a login runs, and its name often has a PID in it.
std::string service_name(const proto::Process& process, const proto::Process& placed) {
  const std::string unit =
      placed.unit().ends_with(".service") ? service_of_unit(placed.unit()) : "";
  std::string service = placed.container().empty() ? unit : container_of(placed).service();
  if (service.empty()) service = without_deleted_mark(base_name(process.executable()));
  if (service.empty()) service = process.name();
  if (service.empty()) service = "[unknown]";
  if (service == kOtherServices) service = "[other]";
  return service;
}

}  // namespace alloctrace::daemon
