#include "engine/injected_copies.h"

#include <absl/hash/hash.h>
#include <elf.h>

#include <array>

#include "base/clock.h"
#include "os/process_maps.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxCopies = 64;
constexpr uint64_t kLongestSilenceNs = 1'000'000'000;

bool read_header(const os::ProcessMemory& memory, InjectedCopy& copy) {
  const auto file = memory.read_value<Elf64_Ehdr>(copy.base);
  const RuntimeAddress layout = copy.base + (file ? file->e_entry : 0);
  copy.header_address = layout + memory.read_value<uint32_t>(layout).value_or(0);
  copy.header = memory.read_value<injected_header>(copy.header_address).value_or(injected_header());
  return copy.header.magic == INJECTED_MAGIC && copy.header.jump_count <= MAX_ENTRY_POINTS;
}

}  // namespace

std::vector<InjectedCopy> find_injected_copies(pid_t pid) {
  std::vector<InjectedCopy> copies;
  static_cast<void>(os::read_maps_entries(pid, [&](const os::MapsEntry& entry) {
    if (entry.path.starts_with(INJECTED_PATH) && entry.is_executable() &&
        copies.size() < kMaxCopies)
      copies.push_back({entry.range.start, entry.inode});
  }));
  if (copies.empty()) return copies;
  const auto memory = os::ProcessMemory::open(pid);
  for (InjectedCopy& copy : copies) {
    if (!memory || !read_header(*memory, copy)) copy.base = {};
  }
  std::erase_if(copies, [](const InjectedCopy& copy) { return copy.base.value == 0; });
  return copies;
}

InjectedVersion read_injected_version(pid_t pid, const std::vector<RuntimeAddress>& headers) {
  const auto memory = os::ProcessMemory::open(pid);
  InjectedVersion version;
  for (const RuntimeAddress address : headers) {
    const auto words = memory ? memory->read_value<std::array<uint32_t, 4>>(address) : std::nullopt;
    const auto [magic, sampler_bytes, sampler_starts, jump_count] =
        words.value_or(std::array<uint32_t, 4>());
    version.has_jumps |= jump_count != 0;
    if (jump_count != 0 && sampler_bytes != 0)
      version.sampler = absl::HashOf(address.value, sampler_starts) | 1;
  }
  return version;
}

bool is_being_recorded(const InjectedCopy& copy, const os::ProcessMemory& memory) {
  const injected_header& header = copy.header;
  return memory.read_value<uint32_t>({header.recorder_state}).value_or(0) != 0 &&
         memory.read_value<uint32_t>({header.recorder_stop}) == 0 &&
         memory.read_value<uint64_t>({header.recorder_heartbeat}).value_or(0) + kLongestSilenceNs >
             monotonic_ns();
}

}  // namespace alloctrace::engine
