#include "sources/ebpf/probe_links.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include <bit>

#include "base/files.h"

namespace alloctrace::ebpf {
namespace {

// bpf_attr for BPF_LINK_CREATE, which libbpf 1.1 and its headers do not have in this form.
struct UprobeLinkRequest {
  uint32_t program_fd = 0;
  uint32_t target_fd = 0;
  uint32_t attach_type = 0;
  uint32_t flags = 0;
  const char* path = nullptr;
  const uint64_t* offsets = nullptr;
  const uint64_t* semaphores = nullptr;
  const uint64_t* cookies = nullptr;
  uint32_t count = 0;
  uint32_t uprobe_flags = 0;
  uint32_t pid = 0;
  uint32_t padding = 0;
};

}  // namespace

// A link that may ask for a return probe does so in every other process that hits its breakpoint,
// so it holds only functions that can bear one. It comes second, so that no allocation is seen
// whose free could still be missed.
Result<std::vector<UniqueFd>> link_probes(const Programs& programs, int file_fd, pid_t pid,
                                          std::span<const Probe> probes) {
  const std::string path = path_of_fd(file_fd);
  std::vector<UniqueFd> links;
  for (const LinkKind kind : {LinkKind::kProbes, LinkKind::kCalls}) {
    std::vector<uint64_t> offsets;
    std::vector<uint64_t> sites;
    for (const Probe& probe : probes) {
      if (probe.has_return_probe() != (kind == LinkKind::kCalls)) continue;
      offsets.push_back(probe.offset.value);
      sites.push_back(std::bit_cast<uint64_t>(probe.site));
    }
    if (offsets.empty()) continue;
    const UprobeLinkRequest request{
        .program_fd = static_cast<uint32_t>(programs.link_program_fd(kind)),
        .attach_type = static_cast<uint32_t>(kind),
        .path = path.c_str(),
        .offsets = offsets.data(),
        .cookies = sites.data(),
        .count = static_cast<uint32_t>(offsets.size()),
        .pid = static_cast<uint32_t>(pid)};
    const auto link = static_cast<int>(syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request));
    if (!links.emplace_back(link)) return fail_errno("cannot put probes into process {}", pid);
  }
  return links;
}

}  // namespace alloctrace::ebpf
