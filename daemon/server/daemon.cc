#include "daemon/server/daemon.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "base/text.h"
#include "daemon/agent/engine.h"
#include "daemon/server/api.h"
#include "daemon/server/http_server.h"

namespace alloctrace::server {
namespace {

void log_to_stderr(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("alloctraced"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
}

// Threads inherit the mask, so these signals reach nothing but sigwait().
sigset_t block_ending_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Probes, mapped files and clients each take a descriptor, and the usual soft limit is 1,024.
void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Result<AccessRules> access_rules_for(const DaemonOptions& options) {
  if (!options.scope_pid) return AccessRules(std::nullopt);
  auto scope = PinnedProcess::open(*options.scope_pid);
  if (!scope) return fail(scope.error().kind, "--scope-pid: {}", scope.error().message);
  return AccessRules(*std::move(scope));
}

Result<std::unique_ptr<agent::Engine>> create_engine(const DaemonOptions& options) {
  agent::EngineOptions engine = options.engine;
  if (!engine.debug_search.debuginfod_urls.empty()) {
    const std::string cache = std::filesystem::path(options.state_dir) / "debuginfod";
    std::error_code error;
    if (std::filesystem::create_directories(cache, error)) {
      std::filesystem::permissions(cache, std::filesystem::perms::owner_all, error);
    }
    if (error) return fail(system_error(error.value(), "cannot create " + printable(cache)));
    engine.debug_search.debuginfod_cache_dir = cache;
  }
  return agent::Engine::create(engine);
}

Status serve(const DaemonOptions& options) {
  const sigset_t ending_signals = block_ending_signals();
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away
  allow_all_descriptors();

  const auto access = access_rules_for(options);
  if (!access) return fail(access.error());
  // Before the engine, so that early clients wait in the backlog and are not turned away.
  auto socket = SocketFile::listen(options.socket_path);
  if (!socket) {
    const bool needs_root = socket.error().kind == ErrorKind::kDenied && geteuid() != 0;
    return fail(socket.error().kind, "{}{}", socket.error().message,
                needs_root ? "; run alloctraced as root" : "");
  }
  const auto engine = create_engine(options);
  if (!engine) return fail(engine.error());

  CaptureTable captures(**engine, CaptureLimits());
  Api api(**engine, captures, *access);
  const auto server = HttpServer::start(
      socket->take_listener(), [&api](const HttpRequest& request) { return api.handle(request); });
  if (!server) return fail(server.error());
  spdlog::info("alloctraced {} is listening on {}; its scope is {}", ALLOCTRACE_VERSION,
               printable(options.socket_path),
               options.scope_pid ? fmt::format("process {} and its descendants", *options.scope_pid)
                                 : "the whole host");

  int signal = 0;
  sigwait(&ending_signals, &signal);
  spdlog::info("stopping on {}", signal == SIGINT ? "SIGINT" : "SIGTERM");
  // Naming that is under way is waited for, unless a second signal ends the process at once.
  pthread_sigmask(SIG_UNBLOCK, &ending_signals, nullptr);
  captures.close();
  return {};
}

}  // namespace

int run_daemon(const DaemonOptions& options) {
  log_to_stderr(options.log_level);
  const Status served = serve(options);
  if (!served) spdlog::error("{}", served.error().message);
  return served ? 0 : 1;
}

}  // namespace alloctrace::server
