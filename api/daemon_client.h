#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/api.pb.h"
#include "proto/dumps.pb.h"

namespace alloctrace::api {

struct DaemonSocket {
  std::string path;
  bool chosen = false;  // the user named it, so a daemon is expected there
};

// `flag` (the value of --socket), then ALLOCTRACE_SOCKET, then /run/alloctrace/api.sock.
DaemonSocket find_daemon_socket(const std::optional<std::string>& flag);

// For a caller that needs a daemon where DaemonClient::connect() found none.
Error no_daemon_error(const DaemonSocket& socket);

struct RemoteCaptureOptions {
  pid_t pid = 0;
  uint64_t sample_bytes = 0;                         // 0: exact
  std::optional<std::chrono::nanoseconds> duration;  // the daemon ends the capture itself
  // The daemon stops the capture when no call has named it for so long, as after a SIGKILL.
  std::optional<std::chrono::nanoseconds> lease = std::chrono::seconds(10);
  std::vector<pid_t> more_pids;
  bool children = false;
  std::string heap_source;  // these two as in StartCaptureRequest
  std::string max_slowdown;
};

// Calls alloctraced's API. An error comes back with the daemon's own kind and message.
class DaemonClient {
 public:
  // Empty when no daemon is there: there is no socket, or nothing listens on it. A socket that
  // this user may not open is an error (kDenied).
  static Result<std::optional<DaemonClient>> connect(const DaemonSocket& socket);

  // For a command that cannot do without one. `flag` is the value of --socket.
  static Result<DaemonClient> require(const std::optional<std::string>& flag);

  Result<proto::DaemonStatus> status() const;
  Result<proto::ProcessList> processes() const;

  // The bytes of a *.alloctrace file: of one process, or of all that this user may see.
  Result<std::string> dump(std::optional<pid_t> pid) const;
  // Of those among `pids` that the agent watches and this user may see.
  Result<std::string> dump_these(const std::vector<pid_t>& pids) const;

  // Returns when the hooks or probes are in. kDenied: the process is out of scope, or not this
  // user's. kUnsupported: the daemon cannot see this process's PID namespace.
  Result<proto::Capture> start(const RemoteCaptureOptions& options) const;

  Result<proto::Capture> get(const std::string& id) const;

  // Returns when the recording is ready. A capture that has ended stays as it is.
  Result<proto::Capture> stop(const std::string& id) const;

  // The bytes of a *.alloctrace file: of everything so far, if the capture is still running.
  Result<std::string> fetch_recording(const std::string& id) const;

  Result<proto::DumpList> list_dumps() const;
  Result<std::string> fetch_stored_dump(const std::string& id) const;

  // Ends the capture and drops its recording.
  Status remove(const std::string& id) const;

 private:
  explicit DaemonClient(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace alloctrace::api
