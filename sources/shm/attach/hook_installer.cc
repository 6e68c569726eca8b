#include "sources/shm/attach/hook_installer.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>

#include "abi/arch.h"
#include "base/clock.h"
#include "base/text.h"
#include "os/process.h"
#include "os/thread_identity.h"
#include "sources/shm/attach/injected_file.h"
#include "sources/shm/attach/pymalloc_hooks.h"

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

// One would add megabytes to a process that touches a few entries.
void refuse_huge_pages(os::StoppedProcess& process, AddressRange range) {
  static_cast<void>(
      process.call("madvise", {SYS_madvise, {range.start.value, range.bytes(), MADV_NOHUGEPAGE}}));
}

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
  // Its tracer may only be stopped, and must learn of the gap. A child has its parent's region.
  if (memory.read_value<uint32_t>({copy.header.recorder_state}).value_or(0) == SESSION_RECORDING)
    memory.write_value({copy.header.recorder_stop}, uint32_t{1});
  for (const injected_jump& jump : std::span(copy.header.jumps, copy.header.jump_count)) {
    if (is_in(jump, memory) && !memory.write({jump.address}, {jump.original, jump_of(jump).size()}))
      return false;
  }
  return clear(offsetof(injected_header, jump_count));
}

uint32_t find_thread_id_offset(const os::StoppedThread& thread, const os::ProcessMemory& memory) {
  const auto identity = os::read_thread_identity(thread.id());
  for (const uint32_t offset : THREAD_ID_OFFSETS) {
    if (identity &&
        memory.read_value<uint32_t>(thread.thread_pointer() + offset) == identity->namespace_id)
      return offset;
  }
  return 0;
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

Status HookInstaller::map_code(os::StoppedProcess& process) {
  const InjectedFile& file = InjectedFile::get();
  const uint64_t bytes = file.offset_of(file.layout.data_end);
  const auto reserved = process.call("mmap", mmap_zeros({}, bytes, PROT_READ | PROT_WRITE, 0));
  if (!reserved) return fail(reserved.error());
  base_ = {*reserved};
  gaps_.push_back(area_below(base_));  // it may have taken the best place
  refuse_huge_pages(process, {base_, base_ + bytes});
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
  return save_session_and_header();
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
      return save_hooks().map([&] { return gap.start; });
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
      return make_trampoline(point, {start, *area + index * TRAMPOLINE_BYTES, base_,
                                     static_cast<uint32_t>(index), file.probe_sites});
    };
    const uint64_t entry = file.address_of(point.entry).value;
    uint64_t index = 0;
    for (; index < std::min<uint64_t>(state_->hook_count, FIRST_PYMALLOC_HOOK); ++index) {
      const auto same = state_->hooks[index].entry == entry ? make(index) : std::nullopt;
      if (same && memory.read(*area + index * TRAMPOLINE_BYTES, same->code.size()) == same->code)
        break;
    }
    while (index < FIRST_PYMALLOC_HOOK && !make(index)) ++index;
    const auto made = index < FIRST_PYMALLOC_HOOK ? make(index) : std::nullopt;
    if (!made) return fail(ErrorKind::kUnsupported, "it has no room for another hook");
    functions.push_back(made->function);
    if (index >= state_->hook_count) {
      if (!memory.write(*area + index * TRAMPOLINE_BYTES, made->code)) return unwritable();
      state_->hook_count = index + 1;
    }
    state_->hooks[index] = {
        .entry = entry,
        .function = made->function.value,
        .substitute = point.substitute ? functions.at(*point.substitute).value : 0,
        .alignment_argument = point.alignment_argument,
        .site = point.site};
    hooks_.push_back({&file, &prologue, *made});
  }
  return save_hooks();
}

// Running threads change the session, so this leaves that alone.
Status HookInstaller::save_hooks() const {
  constexpr size_t kFirst = offsetof(injected_state, hook_count);
  const std::string_view all(reinterpret_cast<const char*>(state_.get()), sizeof *state_);
  const RuntimeAddress place = address_of(InjectedFile::get().layout.state) + kFirst;
  return target_.memory.write(place, all.substr(kFirst)) ? Status() : unwritable();
}

// The magic number comes with the header, so the session is there first.
Status HookInstaller::save_session_and_header() const {
  const injected_layout& layout = InjectedFile::get().layout;
  const bool is_saved = target_.memory.write_value(address_of(layout.state), state_->session) &&
                        target_.memory.write_value(address_of(layout.header), *header_);
  return is_saved ? Status() : unwritable();
}

Status HookInstaller::prepare(os::StoppedProcess& process) {
  const os::ProcessMemory& memory = target_.memory;
  const InjectedFile& file = InjectedFile::get();
  const auto counter = process.call_for_int("prctl", {SYS_prctl, {PR_GET_TSC}});
  if (!counter) return fail(counter.error());
  if (*counter != PR_TSC_ENABLE)
    return fail(ErrorKind::kUnsupported, "it has turned off the time stamp counter");
  for (const InjectedCopy& copy : copies_) {
    if (copy.header.build == file.build && base_.value == 0) {
      base_ = copy.base;
      *header_ = copy.header;
      *state_ = memory.read_value<injected_state>(address_of(file.layout.state)).value_or(*state_);
    } else if (engine::is_being_recorded(copy, memory)) {
      return fail(ErrorKind::kInvalid, "another release of alloctrace is capturing it");
    }
  }
  Status ready;
  if (base_.value == 0) {
    ready = map_code(process);
  } else if (header_->jump_count == 0) {
    // Blocks that were freed while the hooks were out would stay among the chosen ones for ever.
    const AddressRange samples{address_of(file.layout.samples_start),
                               address_of(file.layout.samples_end)};
    ready = process
                .call("mmap",
                      mmap_zeros(samples.start, samples.bytes(), PROT_READ | PROT_WRITE, MAP_FIXED))
                .map([&](uint64_t) { refuse_huge_pages(process, samples); });
  }
  for (const HookedFile& hooked : target_.files)
    ready = ready.and_then([&] { return add_hooks(process, hooked); });
  return ready;
}

// It takes the last one's place. A thread that is still on its way through that finds no room in a
// region of zeros, and no tracer.
Status HookInstaller::map_region(os::StoppedProcess& process) {
  const RuntimeAddress page = address_of(InjectedFile::get().layout.process_page);
  if (!target_.memory.write_value(page, std::array<uint32_t, 2>{SESSION_CONNECTING, 0}))
    return unwritable();
  RuntimeAddress place{std::bit_cast<uint64_t>(state_->session.control)};
  if (std::ranges::count(regions_, place, &AddressRange::start) == 0) place = {};
  auto mapped = process.map_new_file({"alloctrace", kRegionBytes}, {place, place + kRegionBytes},
                                     PROT_READ | PROT_WRITE, MAP_SHARED);
  if (!mapped) return fail(mapped.error());
  region_address_ = mapped->address;
  // So that another try finds it.
  target_.memory.write_value(
      address_of(InjectedFile::get().layout.state) + offsetof(injected_state, session.control),
      region_address_);
  return map_shared_memory(std::move(mapped->file), kRegionBytes)
      .map([this](SharedMemory<void> ours) {
        region_ = {std::move(ours.fd), ours.inode,
                   std::static_pointer_cast<injected_region>(ours.memory)};
        shared(region_.memory->region.abandoned) = 1;
      });
}

Result<std::vector<const HookInstaller::Hook*>> HookInstaller::find_missing_jumps() const {
  std::vector<const Hook*> missing;
  for (const Hook& hook : hooks_) {
    const std::string& original = hook.prologue->code;
    const std::string& jump = hook.trampoline.jump;
    const std::string present =
        target_.memory.read(hook.file->address_of(hook.prologue->start), original.size());
    if (present == original) {
      missing.push_back(&hook);
    } else if (present !=
               std::string(original).replace(hook.prologue->kept_bytes, jump.size(), jump)) {
      return fail(ErrorKind::kUnsupported, "something else has changed the code of {}",
                  base_name(hook.file->module->path));
    }
  }
  return missing;
}

Status HookInstaller::put_in_jumps(os::StoppedProcess& process) {
  const os::ProcessMemory& memory = target_.memory;
  if (!std::ranges::all_of(process.threads(), &os::StoppedThread::has_thread_pointer))
    return fail(ErrorKind::kLimit, "it has a thread that libc has not set up");
  uint32_t former_interval = 0;
  for (const InjectedCopy& copy : copies_) {
    if (copy.base == base_ || copy.header.jump_count == 0) continue;
    former_interval = copy.header.sampler_bytes;
    if (!remove_jumps(copy, memory)) return unwritable();
  }
  const auto missing = find_missing_jumps();
  if (!missing) return fail(missing.error());
  const injected_layout& layout = InjectedFile::get().layout;
  state_->session = memory.read_value<session>(address_of(layout.state)).value_or(state_->session);

  std::vector<injected_jump> jumps;
  std::ranges::copy_if(std::span(header_->jumps, header_->jump_count), std::back_inserter(jumps),
                       [&](const injected_jump& jump) { return is_in(jump, memory); });
  std::map<RuntimeAddress, RuntimeAddress> places;
  for (const Hook* hook : *missing) {
    const Trampoline& made = hook->trampoline;
    injected_jump& jump = jumps.emplace_back(
        injected_jump{made.jump_address.value, static_cast<uint8_t>(made.jump.size())});
    made.jump.copy(jump.jump, sizeof jump.jump);
    hook->prologue->code.copy(jump.original, jump.bytes, hook->prologue->kept_bytes);
    places.insert(made.places.begin(), made.places.end());
  }
  std::vector<injected_jump> pointers =
      plan_pymalloc_hooks(target_, address_of(layout.pymalloc_hooks), *state_);
  has_pymalloc_ = !pointers.empty();
  state_->python = python_layout_of(target_);
  if (Status saved = save_hooks(); !saved) return saved;
  for (const injected_jump& pointer : pointers) {
    if (std::ranges::count(jumps, pointer.address, &injected_jump::address) == 0)
      jumps.push_back(pointer);
  }
  std::erase_if(pointers, [&](const injected_jump& pointer) { return is_in(pointer, memory); });
  header_->jump_count = std::min<uint32_t>(jumps.size(), MAX_ENTRY_POINTS);
  std::copy_n(jumps.begin(), header_->jump_count, header_->jumps);
  std::ranges::fill(header_->hooked_files, 0);
  std::ranges::transform(target_.files, header_->hooked_files,
                         [](const HookedFile& hooked) { return hooked.module->identity.inode; });
  // The agent has missed the calls of an allocator that is only now hooked.
  has_added_jumps_ = !missing->empty() || !pointers.empty();
  if (has_added_jumps_) ++header_->sampler_starts;
  if (Status saved = save_session_and_header(); !saved) return saved;

  for (os::StoppedThread& thread : process.threads()) {
    if (!places.empty() && !thread.redirect(places)) return unwritable();
  }
  for (const Hook* hook : *missing) {
    if (!memory.write(hook->trampoline.jump_address, hook->trampoline.jump)) return unwritable();
  }
  std::ranges::reverse(pointers);  // so that no block is seen whose free is not
  for (const injected_jump& pointer : pointers) {
    if (!memory.write({pointer.address}, jump_of(pointer))) return unwritable();
  }
  return former_interval != 0 ? start_sampler(former_interval).map([](bool) {}) : Status();
}

Result<bool> HookInstaller::start_sampler(uint32_t interval) {
  if (header_->sampler_bytes == interval) return has_added_jumps_;
  header_->sampler_bytes = interval;
  ++header_->sampler_starts;
  ++state_->session.number;
  return save_session_and_header().map([] { return true; });
}

// A thread may still be on its way through the last capture's hook. All that it holds is made
// stale: its place in the ring, its stack's number and its unwind rules.
Result<HookInstaller::Recorder> HookInstaller::set_up_recorder(os::StoppedProcess& process,
                                                               uint32_t interval) {
  const Status allowed =
      process.check_every_thread_may({{SYS_futex, {1, FUTEX_WAIT_BITSET}},
                                      {SYS_futex, {1, FUTEX_WAKE}},
                                      {SYS_futex, {1, FUTEX_CMP_REQUEUE_PRIVATE}},
                                      {SYS_clock_gettime, {CLOCK_MONOTONIC, 1}}},
                                     "futex and clock_gettime");
  if (!allowed) return fail(allowed.error());
  const RuntimeAddress region = region_address_ + offsetof(injected_region, region);
  session& now = state_->session;
  now.region = std::bit_cast<recorder_region*>(region.value);
  ++now.ring_number;
  ++now.number;
  ++now.unloads;
  now.stacks_sent += 2 * uint64_t{STACK_IDS};
  now.sample_bytes = interval;
  now.is_confined = false;
  now.thread_id_offset = find_thread_id_offset(process.threads().front(), target_.memory);
  now.initial_sp = target_.initial_sp;
  now.loader_start = target_.loader_code.start.value;
  now.loader_bytes = target_.loader_code.bytes();
  now.loader_state = target_.loader_state.value;
  header_->recorder_state = address_of(InjectedFile::get().layout.process_page).value;
  header_->recorder_stop = region.value + offsetof(recorder_region, stop);
  header_->recorder_heartbeat = region_address_.value + offsetof(recorder_control, now_ns);
  shared(region_.memory->control.now_ns) = monotonic_ns();
  return save_session_and_header().map([&] {
    return Recorder{std::move(region_), base_, now.ring_number, has_pymalloc_};
  });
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
  return os::StoppedProcess::run(pid, *memory, {unused[0].header.spare_code}, {look, {}, remove})
      .map([] { return true; });
}

}  // namespace alloctrace::shm
