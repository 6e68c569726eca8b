#include "os/host_memory.h"

#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

uint64_t read_vm_setting(const std::string& name) {
  return to_number(read_proc_file("/proc/sys/vm/" + name));
}

}  // namespace

proto::Postmortem::Host read_host_memory() {
  const std::string text = read_proc_file("/proc/meminfo");
  const Fields fields(text);
  proto::Postmortem::Host host;
  host.set_memory_bytes(fields.bytes("MemTotal"));
  host.set_available_bytes(fields.bytes("MemAvailable"));
  host.set_swap_bytes(fields.bytes("SwapTotal"));
  host.set_commit_limit_bytes(fields.bytes("CommitLimit"));
  host.set_committed_bytes(fields.bytes("Committed_AS"));
  host.set_overcommit_mode(static_cast<uint32_t>(read_vm_setting("overcommit_memory")));
  host.set_max_map_count(read_max_map_count());
  host.set_lowest_address(read_vm_setting("mmap_min_addr"));
  return host;
}

uint64_t read_max_map_count() { return read_vm_setting("max_map_count"); }

uint64_t read_default_huge_page_bytes() {
  return Fields(read_proc_file("/proc/meminfo")).bytes("Hugepagesize");
}

uint64_t read_transparent_huge_page_bytes() {
  return to_number(read_proc_file("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"));
}

std::optional<uint64_t> read_memory_stall_ns() {
  // The first line is "some avg10=0.00 avg60=0.00 avg300=0.00 total=MICROSECONDS".
  constexpr std::string_view kLabel = "total=";
  const std::string text = read_proc_file("/proc/pressure/memory");
  const size_t label = text.find(kLabel);
  if (label == std::string::npos) return std::nullopt;
  return to_number(std::string_view(text).substr(label + kLabel.size())) * 1000;
}

}  // namespace alloctrace::os
