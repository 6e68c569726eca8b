#include "daemon/daemon.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <malloc.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <filesystem>

#include "base/text.h"
#include "daemon/dumps/dumper.h"
#include "daemon/http/api_routes.h"
#include "daemon/http/http_server.h"
#include "daemon/http/listener.h"
#include "daemon/http/read_only_routes.h"
#include "daemon/systemd_link.h"
#include "engine/engine.h"
#include "sources/ebpf/ebpf_source.h"
#include "sources/shm/attach/injector.h"

namespace alloctrace::daemon {
namespace {

void log_to_stderr(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("alloctraced"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
}

// Threads inherit the mask, so these signals reach nothing but sigtimedwait().
sigset_t block_control_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

struct ApiSocket {
  UniqueFd listener;
  std::string path;
  std::optional<api::SocketFile> file;  // absent when the socket is systemd's
};

Result<ApiSocket> open_api_socket(const std::string& path) {
  auto inherited = take_inherited_socket();
  if (!inherited) return fail(inherited.error());
  if (std::optional<InheritedSocket>& socket = *inherited) {
    return ApiSocket{std::move(socket->listener), socket->path};
  }
  auto file = api::SocketFile::listen(path);
  if (file) return ApiSocket{file->take_listener(), path, *std::move(file)};
  const bool needs_root = file.error().kind == ErrorKind::kDenied && geteuid() != 0;
  return fail(file.error().kind, "{}{}", file.error().message,
              needs_root ? "; run alloctraced as root" : "");
}

std::optional<Client> identify_unix_client(int connection, const AccessRules& access) {
  const std::optional<Peer> peer = unix_peer(connection);
  if (!peer) return {};
  if (access.is_privileged(*peer)) return Client{Client::Kind::kPrivileged, 0, *peer};
  return Client{Client::Kind::kUser, peer->user, *peer};
}

Result<std::unique_ptr<engine::Engine>> create_engine(const Config& config) {
  engine::EngineOptions engine = config.engine;
  if (!engine.debug_search.debuginfod_urls.empty()) {
    const std::string cache = std::filesystem::path(config.state_dir) / "debuginfod";
    std::error_code error;
    if (std::filesystem::create_directories(cache, error)) {
      std::filesystem::permissions(cache, std::filesystem::perms::owner_all, error);
    }
    if (error) return fail(system_error(error.value(), "cannot create " + printable(cache)));
    engine.debug_search.debuginfod_cache_dir = cache;
  }
  auto created = ebpf::create_engine(engine);
  if (created) shm::add_injector(**created);
  return created;
}

// `started` is the config that the daemon began with, whose restart keys are still in force.
void reload_config(const ConfigSource& source, const Config& started,
                   const std::function<void(const Config&)>& apply) {
  notify_systemd("RELOADING=1");
  if (const auto wanted = source()) {
    const std::vector<std::string> keys = keys_needing_restart(started, *wanted);
    if (!keys.empty()) {
      spdlog::warn("these keys have changed, and need a restart: {}", absl::StrJoin(keys, ", "));
    }
    apply(*wanted);
    spdlog::info("reloaded the config");
  } else {
    for (const absl::string_view line : absl::StrSplit(wanted.error().message, '\n')) {
      spdlog::error("{}", std::string(line));
    }
    spdlog::error("the config was not reloaded; the old one stays in force");
  }
  notify_systemd("READY=1");
}

// Meanwhile the watchdog is fed, but only after the ingest thread has answered a question.
int await_signal(const sigset_t& signals, engine::Engine& engine) {
  const auto period = watchdog_period();
  const int64_t us = period.value_or(std::chrono::hours(1)).count();
  const timespec timeout{us / 1'000'000, us % 1'000'000 * 1000};
  while (true) {
    if (period) {
      engine.status();
      notify_systemd("WATCHDOG=1");
    }
    if (const int signal = sigtimedwait(&signals, nullptr, &timeout); signal > 0) return signal;
  }
}

Status serve(const Config& config, const ConfigSource& source) {
  sigset_t signals = block_control_signals();
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away

  const auto scope = ScopeBoundary::open(config.scope);
  if (!scope) return fail(scope.error());
  // Before the engine, so that early clients wait in the backlog and are not turned away.
  auto socket = open_api_socket(config.socket_path);
  if (!socket) return fail(socket.error());
  auto listener = config.listen.address ? Listener::open(config.listen) : nullptr;
  if (!listener) return fail(listener.error());
  const auto engine = create_engine(config);
  if (!engine) return fail(engine.error());
  MetricsCollector collector(**engine);
  const auto agent = Agent::start(**engine, scope->scope(), config.policy);
  if (!agent) return fail(agent.error());
  DumpCounts dump_counts;
  const auto dumper = Dumper::start(**agent, (*engine)->source().deaths(), config.state_dir,
                                    config.dumps, dump_counts);
  if (!dumper) return fail(dumper.error());
  DumpCatalog dumps(config.state_dir);

  AccessRules access([&engine](pid_t pid) { return (*engine)->image_of(pid); });
  access.set_group(config.access_group);
  CaptureTable captures(**engine, CaptureLimits());
  WorkLimiters limiters;
  Api api({**engine, **agent, captures, access, *scope, dumps, limiters});
  Scraper scraper(**engine, **agent, collector, dump_counts);
  scraper.configure(config.metrics, config.policy.growth_bytes);
  ReadOnlyRoutes read_only({**agent, scraper, access, dumps, collector.ended(), limiters});
  const auto server = HttpServer::start(
      std::move(socket->listener),
      [&](const HttpRequest& request) {
        const Caller caller{request.client.peer, access.is_privileged(request.client.peer)};
        return ReadOnlyRoutes::serves(request.path) ? read_only.handle(request, caller)
                                                    : api.handle(request, caller);
      },
      {.identify = [&](int connection) { return identify_unix_client(connection, access); }});
  if (!server) return fail(server.error());
  // From here on it is destroyed before what its requests use.
  const std::unique_ptr<Listener> network = *std::move(listener);
  if (network) {
    Status serving = network->serve(access, std::bind_front(&ReadOnlyRoutes::handle, &read_only));
    if (!serving) return serving;
  }
  spdlog::info("alloctraced {} is listening on {}; its scope is {}", ALLOCTRACE_VERSION,
               printable(socket->path), scope->describe());
  notify_systemd("READY=1");

  const auto apply = [&](const Config& wanted) {
    spdlog::set_level(spdlog::level::from_str(wanted.log_level));
    access.set_group(wanted.access_group);
    (*agent)->set_policy(wanted.policy);
    (*dumper)->set_settings(wanted.dumps);
    scraper.configure(wanted.metrics, wanted.policy.growth_bytes);
    if (const Status renewed = network ? network->reload() : Status(); !renewed) {
      spdlog::error("{}; the old token and certificate stay in force", renewed.error().message);
    }
  };
  int signal = 0;
  while ((signal = await_signal(signals, **engine)) == SIGHUP) reload_config(source, config, apply);

  notify_systemd("STOPPING=1");
  spdlog::info("stopping on {}", signal == SIGINT ? "SIGINT" : "SIGTERM");
  // Naming that is under way is waited for, unless a second signal ends the process at once.
  sigdelset(&signals, SIGHUP);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  read_only.close();
  captures.close();
  return {};
}

}  // namespace

int run_daemon(const Config& config, const ConfigSource& reload) {
  // By default glibc gives each thread an arena, and lets each keep as much free memory as the
  // largest reply took.
  constexpr int kLargeBlockBytes = 2 << 20;
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBlockBytes);
  log_to_stderr(config.log_level);
  const Status served = serve(config, reload);
  if (!served) spdlog::error("{}", served.error().message);
  return served ? 0 : 1;
}

}  // namespace alloctrace::daemon
