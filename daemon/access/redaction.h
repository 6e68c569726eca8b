// What is removed from a recording for those who may not see all of it.
#pragma once

#include "proto/recording.pb.h"
#include "report/report.h"

namespace alloctrace::daemon {

// For an ordinary user: the victim's neighbours, and who sent the signal.
inline void redact_other_processes(proto::Recording& recording) {
  if (!recording.has_postmortem()) return;
  proto::Postmortem& postmortem = *recording.mutable_postmortem();
  postmortem.clear_neighbours();
  if (postmortem.cause() == proto::Postmortem::CAUSE_SIGNAL) postmortem.clear_detail();
}

// Code that is in no file is known by its runtime address.
inline void redact_frames(proto::Recording& recording) {
  for (proto::Frame& frame : *recording.mutable_frames()) {
    const auto kind = recording.modules(static_cast<int>(frame.module())).kind();
    if (kind == proto::Module::KIND_FILE || kind == proto::Module::KIND_VDSO) continue;
    frame.clear_file_offset();
    frame.clear_elf_address();
  }
}

// Keeps out of a report what must not leave the host: runtime addresses, which would undo address
// space randomisation, and command lines, which often hold secrets. The regions stay in the
// recording, because the verdict on a refused request is decided from them.
inline void redact(proto::Recording& recording, report::Options& options) {
  for (proto::Process& process : *recording.mutable_processes()) process.clear_arguments();
  redact_frames(recording);
  options.address_map = false;
}

}  // namespace alloctrace::daemon
