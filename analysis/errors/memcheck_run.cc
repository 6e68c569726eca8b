#include "analysis/errors/memcheck_run.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "analysis/errors/memcheck_output.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "os/process.h"

namespace alloctrace::errors {

Result<std::unique_ptr<MemcheckRun>> MemcheckRun::prepare() {
  std::unique_ptr<MemcheckRun> run(new MemcheckRun());
  std::string folder =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) / "alloctrace-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return fail(system_error(errno, "cannot make the folder " + printable(folder)));
  run->folder_ = folder;
  run->changes_ = UniqueFd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  if (inotify_add_watch(run->changes_.get(), folder.c_str(), IN_CREATE) < 0)
    return fail(system_error(errno, "cannot watch the folder " + printable(folder)));
  run->start_ns_ = monotonic_ns();
  return run;
}

MemcheckRun::~MemcheckRun() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

// The suppressions that it generates tell each error's kind. Without --keep-debuginfo, a library
// that has been closed has no names.
std::vector<std::string> MemcheckRun::command_line(const std::vector<std::string>& command,
                                                   bool leaks) const {
  std::vector<std::string> words{
      "valgrind",
      "--tool=memcheck",
      "--quiet",
      "--vgdb=no",
      "--xml=yes",
      "--xml-file=" + absl::StrReplaceAll(folder_, {{"%", "%%"}}) + "/%p",
      "--trace-children=yes",
      "--child-silent-after-fork=no",
      "--track-origins=yes",
      "--keep-debuginfo=yes",
      "--gen-suppressions=all",
      "--error-limit=no",
      "--error-exitcode=0",
      fmt::format("--num-callers={}", kMemcheckFrames),
      leaks ? "--show-leak-kinds=definite" : "--show-leak-kinds=none",
      "--errors-for-leak-kinds=none"};
  // musl has no soname, and memcheck would replace only some of its allocator.
  const UniqueFd program(open(command[0].c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (read_at_most(program.get(), 0, 4096).find("/ld-musl-") != std::string::npos)
    words.emplace_back("--soname-synonyms=somalloc=NONE");
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

void MemcheckRun::watch(std::chrono::milliseconds at_most) {
  pollfd changed{changes_.get(), POLLIN, 0};
  poll(&changed, 1, static_cast<int>(at_most.count()));
  alignas(inotify_event) std::array<char, 4096> events{};
  for (ssize_t size = 0; (size = read(changes_.get(), events.data(), events.size())) > 0;) {
    for (const char* next = events.data(); next < events.data() + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(next);
      next += sizeof *event + event->len;
      pid_t pid = 0;
      if (event->len == 0 || !absl::SimpleAtoi(event->name, &pid) ||
          rename((folder_ + "/" + event->name).c_str(), path_of(images_.size()).c_str()) != 0) {
        continue;
      }
      auto process = os::open_process(pid);
      images_.push_back(
          {pid, monotonic_ns() - start_ns_, process ? std::move(*process) : UniqueFd()});
    }
  }
  for (Image& image : images_) {
    if (image.process && os::has_ended(image.process.get())) image.process = UniqueFd();
  }
}

std::vector<pid_t> MemcheckRun::running_processes() const {
  std::vector<pid_t> pids;
  for (const Image& image : images_) {
    if (image.process && std::ranges::count(pids, image.pid) == 0) pids.push_back(image.pid);
  }
  return pids;
}

void MemcheckRun::read_into(proto::Recording& recording) const {
  recording.set_duration_ns(monotonic_ns() - start_ns_);
  MemcheckOutput output(recording);
  absl::flat_hash_map<pid_t, size_t> last_images;
  for (size_t i = 0; i < images_.size(); ++i) last_images[images_[i].pid] = i;
  for (size_t i = 0; i < images_.size(); ++i) {
    const Image& image = images_[i];
    const UniqueFd file(open(path_of(i).c_str(), O_RDONLY | O_CLOEXEC));
    const uint64_t bytes =
        static_cast<uint64_t>(std::max<off_t>(0, lseek(file.get(), 0, SEEK_END)));
    proto::Process& process = output.add_image(
        static_cast<uint32_t>(image.pid),
        read_at_most(file.get(), 0, std::min<uint64_t>(bytes, kMaxMemcheckFileBytes)));
    process.set_start_ns(image.start_ns);
    process.set_end_ns(recording.duration_ns());
    if (process.fate() != proto::Process::FATE_RUNNING) continue;
    if (last_images[image.pid] != i) {
      process.set_fate(proto::Process::FATE_REPLACED);
    } else if (!image.process) {
      process.set_fate(proto::Process::FATE_ENDED);
      if (process.error_check().problem().empty())
        process.mutable_error_check()->set_problem("memcheck's output ends early");
    }
  }
}

std::string MemcheckRun::path_of(size_t image) const {
  return fmt::format("{}/{}.xml", folder_, image);
}

}  // namespace alloctrace::errors
