#include "os/containers/container_cgroup.h"

#include <algorithm>

#include "base/container.h"
#include "base/text.h"
#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

// A unit's name has \xNN for each byte that it may not hold.
std::string unescape_unit_name(std::string_view name) {
  constexpr size_t kEscapeBytes = 4;
  std::string text;
  while (!name.empty()) {
    const bool is_escape = name.starts_with("\\x") && name.size() >= kEscapeBytes;
    text += is_escape ? static_cast<char>(to_number(name.substr(2, 2), 16)) : name[0];
    name.remove_prefix(is_escape ? kEscapeBytes : 1);
  }
  return text;
}

std::string_view between(std::string_view name, std::string_view prefix, std::string_view suffix) {
  if (!name.starts_with(prefix)) return "";
  name.remove_prefix(prefix.size());
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : "";
}

// libvirt puts its driver and a number before the name, and the number changes at every start.
std::string without_libvirt_prefix(const std::string& machine) {
  std::string_view rest = machine;
  const std::string_view driver = take_until(rest, '-');
  const bool has_prefix =
      (driver == "qemu" || driver == "lxc") && to_number(take_until(rest, '-')) != 0;
  return has_prefix && !rest.empty() ? std::string(rest) : machine;
}

// `child` is the next name in the path. systemd-nspawn keeps itself apart from its payload.
std::string machine_in(std::string_view parent, std::string_view name, std::string_view child) {
  if (parent == "lxc" || parent == "lxc.payload") return std::string(name);
  if (const auto lxc = between(name, "lxc.payload.", ""); !lxc.empty()) return std::string(lxc);
  if (child == "supervisor") return "";
  std::string_view machine = between(name, "systemd-nspawn@", ".service");
  if (machine.empty()) machine = between(name, "machine-", ".scope");
  if (machine.empty() && parent == "machine.slice" && child == "payload")
    machine = between(name, "", ".scope");
  return without_libvirt_prefix(unescape_unit_name(machine));
}

std::string_view container_id_in(std::string_view name) {
  if (name.find("conmon") != std::string_view::npos) return "";
  if (name.ends_with(".scope")) name = between(name, "", ".scope");
  const std::string_view id = name.substr(name.find_last_not_of("0123456789abcdef") + 1);
  return is_container_id(id) ? id : "";
}

}  // namespace

ContainerCgroup container_in_cgroup(std::string_view path) {
  using Kind = ContainerCgroup::Kind;
  ContainerCgroup found;
  std::string_view parent;
  std::string_view rest = path;
  for (size_t level = 0; !rest.empty(); ++level) {
    const std::string_view name = take_until(rest, '/');
    const std::string_view own = path.substr(0, name.data() + name.size() - path.data());
    const std::string machine = machine_in(parent, name, rest.substr(0, rest.find('/')));
    if (const std::string_view id = container_id_in(name); !id.empty()) {
      found = {Kind::kId, std::string(id), std::string(own)};
    } else if (!machine.empty()) {
      found = {Kind::kMachine, printable(machine), std::string(own)};
    } else if (level == 2 && found.kind == Kind::kNone && !parent.ends_with(".slice")) {
      found = {Kind::kPerhapsId, printable(name), std::string(own)};
    }
    parent = name;
  }
  return found;
}

}  // namespace alloctrace::os
