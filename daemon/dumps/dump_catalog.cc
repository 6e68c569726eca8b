#include "daemon/dumps/dump_catalog.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "daemon/access/redaction.h"
#include "daemon/metrics/service_name.h"
#include "proto/recording_file.h"
#include "report/postmortem/failure_bursts.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::daemon {

DumpCatalog::Entry DumpCatalog::entry_of(const api::StoredDump& file) {
  std::unique_lock lock(mutex_);
  const auto known = entries_.find(file.id);
  if (known != entries_.end() && known->second.listed.file_bytes() == file.bytes) {
    return known->second;
  }
  lock.unlock();

  Entry entry{api::listing_of(file)};
  auto recording = proto::read_recording(file.path);
  report::summarize_dump(recording, entry.listed);
  if (!recording) return entry;
  const proto::Postmortem& postmortem = recording->postmortem();
  if (const proto::Process* subject = report::subject_of(*recording))
    entry.listed.set_service(service_name(*subject, *subject));
  redact_frames(*recording);
  entry.remote_top_stack = report::top_stack_line(*recording);
  if (postmortem.has_owner()) {
    entry.owner = postmortem.owner();
    redact_other_processes(*recording);
    entry.owners_summary = report::cause_sentence(*recording);
  }
  lock.lock();
  return entries_[file.id] = entry;
}

Result<proto::DumpList> DumpCatalog::list(const Caller& caller) {
  const auto files = api::list_dumps(state_dir_);
  if (!files) return fail(files.error());
  proto::DumpList list;
  std::set<std::string> present;
  for (const api::StoredDump& file : *files) {
    present.insert(file.id);
    Entry entry = entry_of(file);
    if (!AccessRules::may_see_ended(caller, entry.owner)) continue;
    if (!caller.privileged) entry.listed.set_summary(entry.owners_summary);
    if (caller.over_tcp) entry.listed.set_top_stack(entry.remote_top_stack);
    *list.add_dumps() = std::move(entry.listed);
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return !present.contains(entry.first); });
  return list;
}

Result<std::shared_ptr<const std::string>> DumpCatalog::fetch(const Caller& caller,
                                                              std::string_view id) {
  const auto file = api::find_dump(state_dir_, id, [&](const api::StoredDump& candidate) {
    return caller.privileged || AccessRules::may_see_ended(caller, entry_of(candidate).owner);
  });
  if (!file) return fail(file.error());
  Result<std::string> bytes = read_file(file->path, proto::kMaxFileBytes);
  if (bytes && !caller.privileged) {
    bytes = proto::decode_recording(*bytes, file->id).and_then([](proto::Recording&& recording) {
      redact_other_processes(recording);
      return proto::encode_recording(recording);
    });
  }
  if (!bytes) return fail(bytes.error());
  return std::make_shared<const std::string>(*std::move(bytes));
}

}  // namespace alloctrace::daemon
