#include "report/postmortem/dump_summary.h"

#include "base/text.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::report {

void summarize_dump(const Result<proto::Recording>& recording, proto::Dump& listed) {
  if (!recording) return listed.set_problem(printable(recording.error().message));
  const proto::Postmortem& postmortem = recording->postmortem();
  listed.set_time_unix_ns(recording->start_unix_ns() + recording->duration_ns());
  listed.set_cause(postmortem.cause());
  listed.set_pid(postmortem.pid());
  for (const proto::Process& process : recording->processes()) {
    if (process.pid() == postmortem.pid()) listed.set_process_name(process.name());
  }
  listed.set_summary(cause_sentence(*recording));
  listed.set_top_stack(top_stack_line(*recording));
  listed.set_skipped(postmortem.skipped());
}

}  // namespace alloctrace::report
