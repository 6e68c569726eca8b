#include <cstdlib>
#include <future>

#include "api/daemon_client.h"
#include "base/output_file.h"
#include "base/task_thread.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/top/panes.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {
namespace {

constexpr std::array kTopHelp{
    "",
    "  Up, Down, k, j     Move; also PgUp, PgDn, Space, Home and End",
    "  Enter              Show the stacks of the selected process",
    "  Esc, Backspace     Go back",
    "  s, S               Sort by the next or the previous column",
    "  v, V               Show the stacks in the next or the previous view",
    "  r                  Refresh now; stacks are refreshed only by this key",
    "  d                  Save a dump of the process in the current folder",
    "  ?, h               Show this help",
    "  q                  Quit",
    "",
    "  LIVE HEAP          Needs allocator probes. \"5m ago\" marks the last figure that they gave",
    "  GROWTH/MIN         Of anonymous memory. * marks a process that keeps rising",
    "  OVERHEAD           What the allocator probes cost the process, as a share of one core",
};

// A call to the daemon that runs apart from the screen, so that keys work while it hangs.
template <class T>
class BackgroundCall {
 public:
  bool pending() const { return answer_.valid(); }

  void start(std::function<Result<T>()> call) {
    const auto task = std::make_shared<std::packaged_task<Result<T>()>>(std::move(call));
    answer_ = task->get_future();
    start_quiet_thread("top-call", [task] { (*task)(); }).detach();
  }

  std::optional<Result<T>> take() {
    if (!pending() || answer_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return {};
    return answer_.get();
  }

 private:
  std::future<Result<T>> answer_;
};

class Top {
 public:
  Top(api::DaemonClient daemon, std::chrono::nanoseconds interval, proto::ProcessList first)
      : daemon_(std::move(daemon)), interval_(interval) {
    processes_.set(std::move(first));
  }

  bool is_waiting() const { return listing_.pending() || dumping_.pending(); }

  void run(Screen& screen) {
    using namespace std::chrono_literals;
    while (true) {
      poll_list();
      poll_dump();
      screen.draw(compose(screen.rows(), screen.columns()));
      const Key key = screen.read_key(is_waiting() ? 30ms : 200ms);
      if (key == Key{'q'} || key == Key::kHangUp) return;
      if (key != Key::kNone) press(key);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Purpose { kShow, kSave, kNone };

  struct DumpTarget {
    pid_t pid = 0;
    std::string name;
  };

  void poll_list() {
    if (auto list = listing_.take()) {
      list_error_ = *list ? "" : list->error().message;
      if (*list) {
        processes_.set(**std::move(list));
        listed_ = Clock::now();
      }
      next_listing_ = Clock::now() + interval_;
    }
    if (listing_.pending() || Clock::now() < next_listing_) return;
    next_listing_ = Clock::now();
    listing_.start([daemon = daemon_] { return daemon.processes(); });
  }

  void poll_dump() {
    const auto file = dumping_.take();
    if (!file || purpose_ == Purpose::kNone) return;
    const auto recording = file->and_then(
        [](const std::string& bytes) { return proto::decode_recording(bytes, "the dump"); });
    if (!recording) {
      message_ = recording.error().message;
    } else if (purpose_ == Purpose::kSave) {
      save(**file);
    } else {
      const auto view = stacks_ ? std::optional(stacks_->view()) : std::nullopt;
      stacks_.emplace(*recording, view);
      shown_file_ = **file;
      message_.clear();
    }
  }

  void request_dump(Purpose purpose) {
    if (dumping_.pending()) {
      message_ = "still waiting for the daemon's last dump";
      return;
    }
    if (!stacks_) {
      const proto::WatchedProcess* process = processes_.selected();
      if (process == nullptr) return;
      if (process->pid() == 0) {
        message_ = "that process is outside this PID namespace";
        return;
      }
      target_ = {static_cast<pid_t>(process->pid()), process->name()};
    }
    purpose_ = purpose;
    message_ = fmt::format("naming the stacks of process {}...", target_.pid);
    dumping_.start([daemon = daemon_, pid = target_.pid] { return daemon.dump(pid); });
  }

  void save(const std::string& file) {
    const std::string path = default_output(target_.name, target_.pid);
    const Status saved =
        OutputFile::create(path).and_then([&](OutputFile&& output) { return output.commit(file); });
    message_ = saved ? "wrote " + path : saved.error().message;
  }

  void press(Key key) {
    message_.clear();
    if (showing_help_ || key == Key{'?'} || key == Key{'h'}) {
      showing_help_ = !showing_help_;
    } else if (key == Key::kBack) {
      stacks_.reset();
      if (purpose_ == Purpose::kShow) purpose_ = Purpose::kNone;
    } else if (key == Key{'d'}) {
      stacks_ ? save(shown_file_) : request_dump(Purpose::kSave);
    } else if (key == (stacks_ ? Key{'r'} : Key::kEnter)) {
      request_dump(Purpose::kShow);
    } else if (stacks_) {
      stacks_->press(key);
    } else if (key == Key{'r'}) {
      next_listing_ = Clock::now();
    } else {
      processes_.press(key);
    }
  }

  // Empty while the list is fresh.
  std::string staleness() const {
    const bool overdue = listing_.pending() && Clock::now() > next_listing_ + kOverdue;
    if (list_error_.empty() && !overdue) return "";
    const auto age = std::chrono::floor<std::chrono::seconds>(Clock::now() - listed_);
    return fmt::format("NOT UPDATED for {} s: {}", age.count(),
                       list_error_.empty() ? "the daemon is not answering" : list_error_);
  }

  std::vector<ScreenLine> compose(size_t rows, size_t columns) {
    const size_t room = std::max<size_t>(rows, 3) - 2;
    std::string title = "help";
    std::string keys = "any key: back";
    std::vector<ScreenLine> lines;
    if (showing_help_) {
      for (const char* line : kTopHelp) lines.push_back({line});
    } else if (stacks_) {
      lines = stacks_->lines(room, columns);
      title = stacks_->title();
      keys = "v: view   r: refresh   d: save   Esc: back   ?: help   q: quit";
    } else {
      lines = processes_.lines(room, columns);
      title = processes_.title();
      keys = "Enter: stacks   s: sort   d: save a dump   ?: help   q: quit";
    }
    lines.resize(room);
    const std::string stale = staleness();
    lines.insert(lines.begin(),
                 {stale.empty() ? "alloctrace top: " + title : stale, ScreenLine::Style::kReverse});
    lines.push_back({message_.empty() ? keys : printable(message_), ScreenLine::Style::kReverse});
    return lines;
  }

  static constexpr std::chrono::seconds kOverdue{3};

  const api::DaemonClient daemon_;
  const std::chrono::nanoseconds interval_;

  ProcessPane processes_;
  BackgroundCall<proto::ProcessList> listing_;
  Clock::time_point listed_ = Clock::now();
  Clock::time_point next_listing_ = listed_ + interval_;  // or when the pending one began
  std::string list_error_;                                // why the last listing failed

  std::optional<StackPane> stacks_;
  std::string shown_file_;
  BackgroundCall<std::string> dumping_;
  DumpTarget target_;
  Purpose purpose_ = Purpose::kNone;

  bool showing_help_ = false;
  std::string message_;
};

}  // namespace

int top_command(const TopArguments& arguments) {
  const auto daemon = api::DaemonClient::require(arguments.socket);
  auto first = daemon.and_then(&api::DaemonClient::processes);
  if (!first) return failure(first.error());
  auto screen = Screen::open();
  if (!screen) return failure(screen.error());
  Top top(*daemon, arguments.interval, *std::move(first));
  top.run(**screen);
  screen->reset();
  if (top.is_waiting()) std::_Exit(kExitOk);  // static objects must not go from under the call
  return kExitOk;
}

}  // namespace alloctrace::cli
