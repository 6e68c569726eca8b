#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "base/result.h"
#include "daemon/access/peer.h"
#include "os/pid_namespace.h"
#include "os/pinned_process.h"
#include "os/ptrace_rule.h"
#include "proto/postmortem.pb.h"

namespace alloctrace::daemon {

struct Caller {
  Peer peer;
  bool privileged = false;  // root, or in the access group: sees everything, and has no budget
  bool over_tcp = false;    // came through --listen, and gets no runtime address or command line
};

// Numbers each program that a traced process runs; 0 for a process that is not traced.
using ImageLookup = std::function<uint32_t(pid_t)>;

// An ordinary user's right to one program in one process. What is read from a PID between the
// grant and a later kValid is that program's.
class Grant {
 public:
  enum class State { kValid, kEnded, kRevoked };

  Grant(std::shared_ptr<const os::PinnedProcess> process, const os::Tracer& tracer,
        ImageLookup image_of)
      : process_(std::move(process)),
        tracer_(tracer),
        image_of_(std::move(image_of)),
        image_(image_of_(process_->pid())) {}

  // It is revoked by any exec, and when the user could no longer ptrace the process.
  State state() const;
  uint32_t image() const { return image_; }

 private:
  std::shared_ptr<const os::PinnedProcess> process_;
  os::Tracer tracer_;
  ImageLookup image_of_;
  uint32_t image_;
};

// A process that a caller may look into.
struct Authorization {
  std::shared_ptr<const os::PinnedProcess> process;
  std::optional<Grant> grant;  // absent for a privileged caller

  bool is_still_valid() const { return !grant || grant->state() == Grant::State::kValid; }
};

// Who may see which processes; docs/security.md has the reasons. Any thread may call it.
class AccessRules {
 public:
  explicit AccessRules(ImageLookup image_of) : image_of_(std::move(image_of)) {}

  void set_group(std::optional<gid_t> group) { group_ = group.value_or(kNoGroup); }
  bool is_privileged(const Peer& peer) const;

  // What the caller's PIDs mean. It is an error if that, or its rights, cannot be worked out.
  static Result<os::PidNamespace> pid_namespace_of(const Caller& caller);
  // The daemon's PID for one that the caller has named.
  static Result<pid_t> translate(const Caller& caller, os::PidNamespace& pids, pid_t named);

  static bool may_see_ended(const Caller& caller,
                            const std::optional<proto::Postmortem::Owner>& owner);

  // `pid` is the daemon's. An ordinary user gets one and the same error for a PID that is free and
  // for one that is somebody else's.
  Result<Authorization> authorize(const Caller& caller, pid_t pid) const;

 private:
  static constexpr gid_t kNoGroup = -1;

  ImageLookup image_of_;
  std::atomic<gid_t> group_ = kNoGroup;
};

}  // namespace alloctrace::daemon
