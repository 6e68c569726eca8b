#include "engine/runtimes/process_runtimes.h"

#include <future>

#include "base/clock.h"
#include "engine/runtimes/merge_frames.h"
#include "engine/runtimes/runtimes.h"
#include "os/process.h"
#include "os/process_memory.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxRuntimesInProcess = 8;
constexpr uint8_t kMaxNamingTries = 4;
constexpr uint64_t kStartIntervalNs = 10'000'000;
constexpr std::chrono::seconds kReadingPatience{1};

std::array<uint64_t, 3> key_of_frame(const runtime_frame& frame, uint64_t pc) {
  return {frame.object, frame.position | uint64_t{frame.version} << 32 | uint64_t{frame.kind} << 48,
          pc};
}

}  // namespace

// It is opened when it is first read. By then the process may run another program, perhaps a setuid
// one, of which whoever sent the addresses must learn nothing.
class ProcessRuntimes::Memory final : public symbolizer::TargetMemory {
 public:
  Memory(const ProcessRuntimes& process, uint32_t pid)
      : process_(process), pid_(static_cast<pid_t>(pid)) {}

  std::string read(uint64_t address, size_t bytes) const override {
    constexpr size_t kBytesPerCall = 256;
    bytes_left_ -= std::min(bytes_left_, bytes + kBytesPerCall);
    if (bytes_left_ == 0) return "";
    if (!memory_) open();
    return memory_ && *memory_ ? (*memory_)->read({address}, bytes) : "";
  }

  // Runs `task` unless the process has had too much of the thread, which serves all. Its reads fail
  // once they are too many, and the result is then false too.
  bool within_allowance(const std::function<void()>& task) {
    constexpr uint64_t kBurstNs = 2'000'000'000;
    constexpr size_t kTaskBytes = size_t{160} << 20;  // more than the longest script
    const uint64_t began_ns = monotonic_ns();
    if (earned_at_ns_ > began_ns + 2 * kBurstNs) return false;
    const uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    bytes_left_ = kTaskBytes;
    task();
    earned_at_ns_ =
        std::max(earned_at_ns_, began_ns) + 2 * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
    return std::exchange(bytes_left_, SIZE_MAX) != 0;
  }

  bool is_denied() const {
    return memory_ && !*memory_ && memory_->error().kind == ErrorKind::kDenied;
  }

 private:
  void open() const {
    auto opened = os::ProcessMemory::open(pid_);
    const auto mappings = os::read_mapped_code(pid_).value_or(std::vector<os::MappedCode>());
    const auto is_still_mapped = [&](const Loaded& one) {
      return std::ranges::any_of(mappings, [&](const os::MappedCode& mapping) {
        return AddressRange{mapping.start, mapping.end}.contains(one.code_start());
      });
    };
    const auto now = process_.owner_.source().find_process(pid_);
    const bool is_same = now && now->image == process_.image_ &&
                         std::ranges::any_of(process_.loaded(), is_still_mapped);
    memory_ = is_same || !opened ? std::move(opened) : fail(ErrorKind::kNotFound, "it has ended");
  }

  const ProcessRuntimes& process_;
  const pid_t pid_;
  mutable std::optional<Result<os::ProcessMemory>> memory_;
  mutable size_t bytes_left_ = SIZE_MAX;
  uint64_t earned_at_ns_ = 0;  // when half of the time that passes will have paid for its tasks
};

ProcessRuntimes::ProcessRuntimes(Runtimes& owner, uint32_t pid, model::ImageId image)
    : owner_(owner), image_(image), memory_(std::make_unique<Memory>(*this, pid)) {}

ProcessRuntimes::~ProcessRuntimes() = default;

// A runtime may map parts of its file a second time, so the first place counts.
void ProcessRuntimes::add(const model::CodeMapping& mapping) {
  const ModuleRef module = module_of(mapping.code);
  const proto::RuntimeFile& file = module->runtime;
  const uint64_t distance = file.code_offset() - mapping.offset.value;
  const std::lock_guard lock(mutex_);
  if (distance >= mapping.end - mapping.start || loaded_.size() == kMaxRuntimesInProcess ||
      std::ranges::count(loaded_, module, &Loaded::module) != 0) {
    return;
  }
  Loaded& added =
      loaded_.emplace_back(Loaded{module, mapping.start.value + distance - file.code().address()});
  const symbolizer::RuntimeModule& kind = *symbolizer::runtime_module_of(file);
  auto runtime = kind.create(file, added.bias);
  if (!runtime) return module->set_runtime_problem(runtime.error().message);
  added.runtime = std::move(*runtime);
  added.runtime->describe(added.layouts);
  added.needs_start = added.runtime->needs_start();
  if (loaded_.size() == 1) language_ = kind.language;
  publish();
}

void ProcessRuntimes::keep_only(
    const std::function<bool(RuntimeAddress, const model::CodeRef&)>& is_mapped) {
  const std::lock_guard lock(mutex_);
  const auto is_gone = [&](const Loaded& one) { return !is_mapped(one.code_start(), one.module); };
  if (std::erase_if(loaded_, is_gone) == 0) return;
  ++epoch_;
  publish();
}

void ProcessRuntimes::publish() {
  layouts_ = {.epoch = epoch_};
  for (const Loaded& one : loaded_) {
    if (layouts_.python.interpreters == 0 && one.layouts.python.interpreters != 0) {
      layouts_.python = one.layouts.python;
      python_code_ = {one.code_start().value, one.module->runtime.code().bytes()};
    }
    if (layouts_.hotspot.code.bytes == 0) layouts_.hotspot = one.layouts.hotspot;
    if (layouts_.v8.code.bytes == 0) layouts_.v8 = one.layouts.v8;
  }
  needs_start_ = std::ranges::any_of(loaded_, &Loaded::needs_start);
  if (!has_ended_) owner_.source().describe_runtimes(image_, layouts_);
}

void ProcessRuntimes::end() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  owner_.source().forget_runtimes(image_);
}

runtime_layouts ProcessRuntimes::layouts() const {
  const std::lock_guard lock(mutex_);
  return layouts_;
}

std::vector<ProcessRuntimes::Loaded> ProcessRuntimes::loaded() const {
  const std::lock_guard lock(mutex_);
  return loaded_;
}

void ProcessRuntimes::request_start() {
  if (!needs_start_ || is_start_requested_.exchange(true)) return;
  if (!owner_.post([self = shared_from_this()] { self->start_runtimes(); }))
    is_start_requested_ = false;
}

void ProcessRuntimes::start_runtimes() {
  is_start_requested_ = false;
  for (Loaded& one : loaded()) {
    if (!one.needs_start) continue;
    Result<bool> started = one.runtime->start(*memory_);
    if (memory_->is_denied()) started = fail(Error{ErrorKind::kDenied, kMemoryIsDenied});
    if (started && !*started) continue;
    if (!started) one.module->set_runtime_problem(started.error().message);
    one.needs_start = false;
    if (started) one.runtime->describe(one.layouts);
    const std::lock_guard lock(mutex_);
    std::ranges::replace_if(
        loaded_, [&](const Loaded& other) { return other.runtime == one.runtime; }, one);
    publish();
  }
}

bool ProcessRuntimes::read_now(Reading task) {
  if (is_reading_.exchange(true)) return false;
  request_start();
  const auto done = std::make_shared<std::promise<void>>();
  const bool is_posted = owner_.post([self = shared_from_this(), done, read = std::move(task)] {
    read(*self->memory_, self->layouts());
    self->is_reading_ = false;
    done->set_value();
  });
  if (!is_posted) is_reading_ = false;
  return is_posted && done->get_future().wait_for(kReadingPatience) == std::future_status::ready;
}

// One that is dropped leaves frames unnamed until the process is told to send it again.
void ProcessRuntimes::add_description(std::string description) {
  const auto renew = [self = shared_from_this()] {
    const std::lock_guard lock(self->mutex_);
    ++self->epoch_;
    self->publish();
  };
  const size_t bytes = description.size();
  auto task = [this, renew, text = std::move(description)] {
    for (const Loaded& one : loaded()) {
      if (one.runtime && !one.runtime->take_description(text)) renew();
    }
  };
  if (!owner_.post(std::move(task), bytes)) renew();
}

uint64_t ProcessRuntimes::place(const runtime_frame& frame, uint64_t pc) {
  Known& known =
      known_.try_emplace(key_of_frame(frame, pc), Known{static_cast<uint32_t>(known_.size())})
          .first->second;
  if (!std::exchange(known.is_requested, true)) requests_.push_back({known.index, frame, pc});
  return code_->address_of(known.index);
}

model::RawStack ProcessRuntimes::merge(const model::RawStack& native,
                                       std::span<const runtime_frame> frames) {
  if (needs_start_ && monotonic_ns() >= next_start_ns_) {
    next_start_ns_ = monotonic_ns() + kStartIntervalNs;
    request_start();
  }
  std::unique_lock lock(mutex_);
  if (loaded_.empty() && frames.empty()) return native;
  const python_layout python = layouts_.python;
  const code_range interpreter = python_code_;
  // The old code lasts as long as a stack has a frame in it.
  if (!code_ || known_.size() + frames.size() > model::kFramesInRuntimeCode) {
    held_code_ = code_ = owner_.source().modules().new_runtime_code(language_);
    known_.clear();
  }
  for (const FrameKey& key : std::exchange(unnamed_, {})) {
    const auto found = known_.find(key);
    if (found != known_.end() && ++found->second.tries < kMaxNamingTries)
      found->second.is_requested = false;
  }
  lock.unlock();

  model::RawStack stack = merge_frames(
      native, frames, python, interpreter,
      [this](auto& frame, uint64_t pc) { return place(frame, pc); }, merged_);
  stack.runtime_code = &held_code_;
  if (requests_.empty()) return stack;
  const auto task = [self = shared_from_this(), code = code_, requests = requests_] {
    self->name_frames(*code, requests);
  };
  if (!owner_.post(task, requests_.size() * sizeof(Request))) {
    for (const Request& request : requests_)
      known_[key_of_frame(request.frame, request.pc)].is_requested = false;
  }
  requests_.clear();
  return stack;
}

void ProcessRuntimes::name_frames(RuntimeCode& code, const std::vector<Request>& requests) {
  const std::vector<Loaded> all = loaded();
  for (const Request& request : requests) {
    std::vector<symbolizer::SourceFrame> calls;
    const auto name = [&] {
      for (const Loaded& one : all) {
        if (calls.empty() && one.runtime)
          calls = one.runtime->name(*memory_, request.frame, request.pc);
      }
    };
    // Python's names need no reads.
    if (request.frame.kind >= PYTHON_FRAME) {
      name();
    } else if (!memory_->within_allowance(name)) {
      calls.clear();
    }
    code.set_names(request.index, calls);
    if (!calls.empty()) continue;
    if (memory_->is_denied()) code.set_runtime_problem(kMemoryIsDenied);
    const std::lock_guard lock(mutex_);
    unnamed_.push_back(key_of_frame(request.frame, request.pc));
  }
}

}  // namespace alloctrace::engine
