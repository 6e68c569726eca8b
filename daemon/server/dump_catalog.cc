#include "daemon/server/dump_catalog.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "daemon/report/postmortem/postmortem.h"
#include "daemon/server/ptrace_rule.h"
#include "daemon/server/redaction.h"
#include "proto/recording_file.h"

namespace alloctrace::server {

DumpCatalog::Entry DumpCatalog::entry_of(const agent::StoredDump& file) {
  std::unique_lock lock(mutex_);
  const auto known = entries_.find(file.id);
  if (known != entries_.end() && known->second.listed.file_bytes() == file.bytes) {
    return known->second;
  }
  lock.unlock();

  Entry entry;
  proto::Dump& listed = entry.listed;
  listed.set_id(printable(file.id));
  listed.set_path(printable(file.path));
  listed.set_file_bytes(file.bytes);
  listed.set_time_unix_ns(file.written_unix_ns);
  auto recording = proto::read_recording(file.path);
  if (!recording) {
    listed.set_problem(printable(recording.error().message));
    return entry;
  }
  const proto::Postmortem& postmortem = recording->postmortem();
  listed.set_time_unix_ns(recording->start_unix_ns() + recording->duration_ns());
  listed.set_cause(postmortem.cause());
  listed.set_pid(postmortem.pid());
  for (const proto::Process& process : recording->processes()) {
    if (process.pid() == postmortem.pid()) listed.set_process_name(process.name());
  }
  listed.set_summary(report::cause_sentence(*recording));
  listed.set_top_stack(report::top_stack_line(*recording));
  listed.set_skipped(postmortem.skipped());
  make_fit_for_network(*recording);
  entry.remote_top_stack = report::top_stack_line(*recording);
  if (postmortem.has_owner()) {
    entry.owner = postmortem.owner();
    forget_other_processes(*recording);
    entry.owners_summary = report::cause_sentence(*recording);
  }
  lock.lock();
  return entries_[file.id] = entry;
}

// Yama leaves a client at most its own descendants, and the dead are nobody's.
bool DumpCatalog::may_see(const Caller& caller, const Entry& entry) {
  return caller.privileged || (entry.owner && entry.owner->user() == caller.peer.user &&
                               entry.owner->group() == caller.peer.group && read_yama_scope() == 0);
}

Result<proto::DumpList> DumpCatalog::list(const Caller& caller) {
  const auto files = agent::list_dumps(state_dir_);
  if (!files) return fail(files.error());
  proto::DumpList list;
  std::set<std::string> present;
  for (const agent::StoredDump& file : *files) {
    present.insert(file.id);
    Entry entry = entry_of(file);
    if (!may_see(caller, entry)) continue;
    if (!caller.privileged) entry.listed.set_summary(entry.owners_summary);
    if (caller.remote) entry.listed.set_top_stack(entry.remote_top_stack);
    *list.add_dumps() = std::move(entry.listed);
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return !present.contains(entry.first); });
  return list;
}

Result<std::shared_ptr<const std::string>> DumpCatalog::fetch(const Caller& caller,
                                                              std::string_view id) {
  const auto files = agent::list_dumps(state_dir_);
  if (!files) return fail(files.error());
  const auto file = std::find_if(files->rbegin(), files->rend(), [&](const auto& candidate) {
    return (id == "latest" || id == candidate.id) &&
           (caller.privileged || may_see(caller, entry_of(candidate)));
  });
  if (file == files->rend()) {
    return fail(ErrorKind::kNotFound, "there is no dump {}; `alloctrace dumps` lists them",
                id == "latest" ? "yet" : printable(id));
  }
  Result<std::string> bytes = read_file(file->path, proto::kMaxFileBytes);
  if (bytes && !caller.privileged) {
    bytes = proto::decode_recording(*bytes, file->id).and_then([](proto::Recording&& recording) {
      forget_other_processes(recording);
      return proto::encode_recording(recording);
    });
  }
  if (!bytes) return fail(bytes.error());
  return std::make_shared<const std::string>(*std::move(bytes));
}

}  // namespace alloctrace::server
