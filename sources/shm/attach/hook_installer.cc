#include "sources/shm/attach/hook_installer.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>

#include "base/clock.h"
#include "base/text.h"
#include "os/process.h"
#include "sources/shm/attach/injected_file.h"
#include "sources/shm/attach/trampoline.h"

namespace alloctrace::shm {
namespace {

using engine::InjectedCopy;

constexpr uint64_t kLowestAddress = 1 << 20;
constexpr uint64_t kRegionBytes = round_up_to_page(sizeof(injected_region));
constexpr size_t kMostGapsTried = 8;
constexpr uint64_t kPrivateZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

Failure unwritable() { return fail(ErrorKind::kUnsupported, "its memory cannot be written"); }

os::SystemCall mmap_zeros(RuntimeAddress place, uint64_t bytes, uint64_t protection,
                          uint64_t flags) {
  return {SYS_mmap, {place.value, bytes, protection, kPrivateZeros | flags, ~uint64_t{0}}};
}

AddressRange area_below(RuntimeAddress end) { return {{end.value - TRAMPOLINE_AREA_BYTES}, end}; }

std::string_view jump_of(const injected_jump& jump) {
  return {jump.jump, std::min<size_t>(jump.bytes, sizeof jump.jump)};
}

bool is_in(const injected_jump& jump, const os::ProcessMemory& memory) {
  return memory.read({jump.address}, jump_of(jump).size()) == jump_of(jump);
}

// No thread can be in the middle of a jump, so none has to be moved.
bool remove_jumps(const InjectedCopy& copy, const os::ProcessMemory& memory) {
  const auto clear = [&](size_t field) {
    return memory.write_value(copy.header_address + field, uint32_t{0});
  };
  if (!clear(offsetof(injected_header, sampler_bytes))) return false;
  for (const injected_jump& jump : std::span(copy.header.jumps, copy.header.jump_count)) {
    if (is_in(jump, memory) && !memory.write({jump.address}, {jump.original, jump_of(jump).size()}))
      return false;
  }
  return clear(offsetof(injected_header, jump_count));
}

}  // namespace

HookInstaller::HookInstaller(const HookTarget& target)
    : target_(target), copies_(engine::find_injected_copies(target.pid)) {
  RuntimeAddress end{kLowestAddress};
  const RuntimeAddress heap = os::read_heap_start(target.pid);
  bool follows_heap = false;
  static_cast<void>(os::read_maps_entries(target.pid, [&](const os::MapsEntry& entry) {
    // The heap grows up and the stack down, so only the far end of their gaps will do.
    if (entry.range.start >= end + 2 * uint64_t{TRAMPOLINE_AREA_BYTES}) {
      if (entry.path != "[stack]" && entry.path != "[vsyscall]")
        gaps_.push_back(area_below(entry.range.start));
      if (!follows_heap && !AddressRange{end, entry.range.start}.contains(heap))
        gaps_.push_back({end, end + TRAMPOLINE_AREA_BYTES});
    }
    follows_heap = entry.path == "[heap]";
    end = std::max(end, entry.range.end);
    if (entry.path.starts_with("/memfd:alloctrace ") && entry.range.bytes() == kRegionBytes)
      regions_.push_back(entry.range);
  }));
}

RuntimeAddress HookInstaller::address_of(int32_t place) const {
  return base_ + InjectedFile::get().offset_of(place);
}

Status HookInstaller::check_threads(os::StoppedProcess& process) const {
  if (!std::ranges::all_of(process.threads(), &os::StoppedThread::has_thread_pointer))
    return fail(ErrorKind::kLimit, "it has a thread that libc has not set up");
  const auto counter = process.call_for_int("prctl", {SYS_prctl, {PR_GET_TSC}});
  if (!counter) return fail(counter.error());
  if (*counter != PR_TSC_ENABLE)
    return fail(ErrorKind::kUnsupported, "it has turned off the time stamp counter");
  return {};
}

Status HookInstaller::map_code(os::StoppedProcess& process) {
  const InjectedFile& file = InjectedFile::get();
  const uint64_t bytes = file.offset_of(file.layout.data_end);
  const auto reserved = process.call("mmap", mmap_zeros({}, bytes, PROT_READ | PROT_WRITE, 0));
  if (!reserved) return fail(reserved.error());
  base_ = {*reserved};
  gaps_.push_back(area_below(base_));  // it may have taken the best place
  // A huge page would add megabytes to a process that touches a few entries.
  static_cast<void>(process.call("madvise", {SYS_madvise, {*reserved, bytes, MADV_NOHUGEPAGE}}));
  const RuntimeAddress page = address_of(file.layout.process_page);
  const auto mapped =
      process.call("madvise", {SYS_madvise, {page.value, kPageBytes, MADV_WIPEONFORK}})
          .and_then([&](uint64_t) {
            return process.map_new_file({INJECTED_NAME, file.bytes.size(), file.bytes},
                                        {base_, address_of(file.layout.code_end)},
                                        PROT_READ | PROT_EXEC, MAP_PRIVATE);
          });
  if (!mapped) {
    static_cast<void>(process.call("munmap", {SYS_munmap, {*reserved, bytes}}));
    return fail(mapped.error());
  }
  *header_ = {.magic = INJECTED_MAGIC, .build = file.build, .spare_code = target_.spare_code.value};
  state_->session.process = std::bit_cast<process_state*>(page.value);
  state_->session.number = state_->session.unloads = 1;
  return save();
}

// Blocks that were freed while the hooks were out would stay among the chosen ones for ever.
Status HookInstaller::clear_samples(os::StoppedProcess& process) {
  const injected_layout& layout = InjectedFile::get().layout;
  const auto is_in_hook = [&](const os::StoppedThread& thread) {
    return thread.is_running_in({base_, address_of(layout.code_end)});
  };
  if (header_->sampler_bytes != 0 || std::ranges::any_of(process.threads(), is_in_hook)) return {};
  const RuntimeAddress start = address_of(layout.samples_start);
  return process
      .call("mmap", mmap_zeros(start, address_of(layout.samples_end) - start,
                               PROT_READ | PROT_WRITE, MAP_FIXED))
      .map([](uint64_t) {});
}

Result<RuntimeAddress> HookInstaller::area_near(os::StoppedProcess& process,
                                                RuntimeAddress address) {
  const auto distance = [&](RuntimeAddress to) {
    return std::max(to, address) - std::min(to, address);
  };
  for (__u64& area : state_->areas) {
    if (area != 0 && distance({area}) < kTrampolineReach) return RuntimeAddress{area};
    if (area != 0) continue;
    std::ranges::sort(gaps_, {}, [&](const AddressRange& gap) { return distance(gap.start); });
    for (const AddressRange& gap : std::span(gaps_).first(std::min(gaps_.size(), kMostGapsTried))) {
      if (distance(gap.start) >= kTrampolineReach) break;
      if (process.call("mmap", mmap_zeros(gap.start, gap.bytes(), PROT_READ | PROT_EXEC,
                                          MAP_FIXED_NOREPLACE)) != gap.start.value) {
        continue;
      }
      area = gap.start.value;
      return save().map([&] { return gap.start; });
    }
    break;
  }
  return fail(ErrorKind::kUnsupported, "it has no room for code near its allocator");
}

Status HookInstaller::add_hooks(os::StoppedProcess& process, const HookedFile& file) {
  const os::ProcessMemory& memory = target_.memory;
  std::vector<RuntimeAddress> functions;
  for (const engine::HookPoint& point : file.hooks) {
    const symbolizer::Prologue& prologue = point.prologue;
    const RuntimeAddress start = file.address_of(prologue.start);
    const auto area = area_near(process, start);
    if (!area) return fail(area.error());
    const auto make = [&](uint64_t index) {
      return make_trampoline(
          point, {start, *area + index * TRAMPOLINE_BYTES, base_, static_cast<uint32_t>(index)});
    };
    const uint64_t entry = file.address_of(point.entry).value;
    uint64_t index = 0;
    for (; index < std::min<uint64_t>(state_->hook_count, MAX_ENTRY_POINTS); ++index) {
      const auto same = state_->hooks[index].entry == entry ? make(index) : std::nullopt;
      if (same && memory.read(*area + index * TRAMPOLINE_BYTES, same->code.size()) == same->code)
        break;
    }
    const auto made = index < MAX_ENTRY_POINTS ? make(index) : std::nullopt;
    if (!made) return fail(ErrorKind::kUnsupported, "it has no room for another hook");
    functions.push_back(made->function);

    const std::string present = memory.read(start, prologue.code.size());
    if (present ==
        std::string(prologue.code).replace(prologue.kept_bytes, made->jump.size(), made->jump))
      continue;
    if (present != prologue.code) {
      return fail(ErrorKind::kUnsupported, "something else has changed the code of {}",
                  base_name(file.module->path));
    }
    if (index == state_->hook_count) {
      if (!memory.write(*area + index * TRAMPOLINE_BYTES, made->code)) return unwritable();
      ++state_->hook_count;
    }
    state_->hooks[index] = {entry,
                            0,
                            made->function.value,
                            point.substitute ? functions.at(*point.substitute).value : 0,
                            point.alignment_argument,
                            point.site};
    injected_jump& jump = new_jumps_.emplace_back(
        injected_jump{made->jump_address.value, static_cast<uint8_t>(made->jump.size())});
    made->jump.copy(jump.jump, sizeof jump.jump);
    prologue.code.copy(jump.original, jump.bytes, prologue.kept_bytes);
    places_.insert(made->places.begin(), made->places.end());
  }
  return {};
}

// The magic number comes with the header, so the state is there first.
Status HookInstaller::save() const {
  const injected_layout& layout = InjectedFile::get().layout;
  if (target_.memory.write_value(address_of(layout.state), *state_) &&
      target_.memory.write_value(address_of(layout.header), *header_)) {
    return {};
  }
  return unwritable();
}

Status HookInstaller::install(os::StoppedProcess& process) {
  const os::ProcessMemory& memory = target_.memory;
  const InjectedFile& file = InjectedFile::get();
  if (Status fit = check_threads(process); !fit) return fit;
  uint32_t former_interval = 0;
  bool is_recorded = false;
  for (const InjectedCopy& copy : copies_) {
    const bool is_ours = copy.header.build == file.build && base_.value == 0;
    if (is_ours) {
      base_ = copy.base;
      is_recorded = engine::is_being_recorded(copy, memory);
      *header_ = copy.header;
      *state_ = memory.read_value<injected_state>(address_of(file.layout.state)).value_or(*state_);
    } else if (engine::is_being_recorded(copy, memory)) {
      return fail(ErrorKind::kInvalid, "another release of alloctrace is capturing it");
    } else if (copy.header.jump_count != 0) {
      former_interval = copy.header.sampler_bytes;
      if (!remove_jumps(copy, memory)) return unwritable();
    }
  }
  Status ready = base_.value == 0 ? map_code(process)
                 : is_recorded    ? Status()
                                  : clear_samples(process);
  for (const HookedFile& hooked : target_.files)
    ready = ready.and_then([&] { return add_hooks(process, hooked); });
  if (!ready) return ready;

  std::vector<injected_jump> jumps;
  std::ranges::copy_if(std::span(header_->jumps, header_->jump_count), std::back_inserter(jumps),
                       [&](const injected_jump& jump) { return is_in(jump, memory); });
  jumps.insert(jumps.end(), new_jumps_.begin(), new_jumps_.end());
  header_->jump_count = std::min<uint32_t>(jumps.size(), MAX_ENTRY_POINTS);
  std::copy_n(jumps.begin(), header_->jump_count, header_->jumps);
  std::ranges::fill(header_->hooked_files, 0);
  std::ranges::transform(target_.files, header_->hooked_files,
                         [](const HookedFile& hooked) { return hooked.module->identity.inode; });
  // The agent has missed the calls of an allocator that is only now hooked.
  if (!new_jumps_.empty()) ++header_->sampler_starts;
  if (Status saved = save(); !saved) return saved;

  process.end_calls();
  for (os::StoppedThread& thread : process.threads()) {
    if (!places_.empty() && !thread.redirect(places_)) return unwritable();
  }
  for (const injected_jump& jump : new_jumps_) {
    if (!memory.write({jump.address}, jump_of(jump))) return unwritable();
  }
  return former_interval != 0 ? start_sampler(former_interval).map([](bool) {}) : Status();
}

Result<bool> HookInstaller::start_sampler(uint32_t interval) {
  if (header_->sampler_bytes == interval) return !new_jumps_.empty();
  header_->sampler_bytes = interval;
  ++header_->sampler_starts;
  ++state_->session.number;
  return save().map([] { return true; });
}

// A thread may still be on its way through the last capture's hook. All that it holds is made
// stale: its place in the ring, its stack's number and its unwind rules.
Result<HookInstaller::Recorder> HookInstaller::prepare_recorder(os::StoppedProcess& process,
                                                                uint32_t interval) {
  const Status allowed =
      process.check_every_thread_may({{SYS_futex, {1, FUTEX_WAIT_BITSET}},
                                      {SYS_futex, {1, FUTEX_WAKE}},
                                      {SYS_futex, {1, FUTEX_CMP_REQUEUE_PRIVATE}},
                                      {SYS_clock_gettime, {CLOCK_MONOTONIC, 1}}},
                                     "futex and clock_gettime");
  if (!allowed) return fail(allowed.error());
  session& now = state_->session;
  RuntimeAddress place{std::bit_cast<uint64_t>(now.control)};
  if (std::ranges::count(regions_, place, &AddressRange::start) == 0) place = {};
  auto mapped = process.map_new_file({"alloctrace", kRegionBytes}, {place, place + kRegionBytes},
                                     PROT_READ | PROT_WRITE, MAP_SHARED);
  if (!mapped) return fail(mapped.error());
  auto ours = map_shared_memory(std::move(mapped->file), kRegionBytes);
  if (!ours) return fail(ours.error());
  Recorder recorder{
      {std::move(ours->fd), ours->inode, std::static_pointer_cast<injected_region>(ours->memory)},
      base_,
      ++now.ring_number};
  shared(recorder.shared.memory->region.abandoned) = 1;
  shared(recorder.shared.memory->control.now_ns) = monotonic_ns();

  const RuntimeAddress region = mapped->address + offsetof(injected_region, region);
  const RuntimeAddress page = address_of(InjectedFile::get().layout.process_page);
  now.control = std::bit_cast<recorder_control*>(mapped->address.value);
  now.region = std::bit_cast<recorder_region*>(region.value);
  ++now.number;
  ++now.unloads;
  now.stacks_sent += 2 * uint64_t{STACK_IDS};
  now.sample_bytes = interval;
  now.initial_sp = target_.initial_sp;
  now.loader_start = target_.loader_code.start.value;
  now.loader_bytes = target_.loader_code.bytes();
  now.loader_state = target_.loader_state.value;
  header_->recorder_state = page.value;
  header_->recorder_stop = region.value + offsetof(recorder_region, stop);
  header_->recorder_heartbeat = mapped->address.value + offsetof(recorder_control, now_ns);
  if (!target_.memory.write_value(page, std::array<uint32_t, 2>{SESSION_CONNECTING, 0}))
    return unwritable();
  return save().map([&] { return std::move(recorder); });
}

Result<bool> remove_unused_hooks(pid_t pid) {
  const auto memory = os::ProcessMemory::open(pid);
  if (!memory) return fail(memory.error());
  std::vector<InjectedCopy> unused;
  const auto look = [&] {
    unused = engine::find_injected_copies(pid);
    std::erase_if(unused, [&](const InjectedCopy& copy) {
      return copy.header.jump_count == 0 || copy.has_sampler() ||
             engine::is_being_recorded(copy, *memory);
    });
    return Status();
  };
  if (look(); unused.empty()) return false;
  const auto remove = [&](os::StoppedProcess&) -> Status {
    for (const InjectedCopy& copy : unused) {
      if (!remove_jumps(copy, *memory)) return unwritable();
    }
    return {};
  };
  return os::StoppedProcess::run(pid, *memory, {unused[0].header.spare_code}, {look, remove})
      .map([] { return true; });
}

}  // namespace alloctrace::shm
