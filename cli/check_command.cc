#include <unistd.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {

int check_command(const CheckArguments& arguments) {
  check::CheckOptions options = arguments.options;
  options.columns = columns_of(STDOUT_FILENO);
  google::protobuf::Arena arena(proto::recording_arena_options());
  const auto recording = proto::read_recording(arguments.file, arena);
  if (!recording) return failure(recording.error());
  if (std::ranges::any_of((*recording)->processes(), &proto::Process::has_error_check))
    options.limits.errors = options.limits.errors.value_or(0);
  if (options.limits.is_empty()) {
    tell("give a limit: --max-peak, --max-leaked, --max-allocations, or --base with --max-growth");
    return kExitUsage;
  }
  if (arguments.base) {
    const auto base = proto::read_recording(*arguments.base, arena);
    if (!base) return failure(base.error());
    options.base = *base;
  }
  const auto checked = check::check_limits(**recording, options);
  if (!checked) return failure(checked.error());
  const int printed = print(checked->content);
  switch (checked->verdict) {
    case check::Verdict::kExceeded: return kExitPastLimit;
    case check::Verdict::kIncomplete: return kExitIncomplete;
    case check::Verdict::kPassed: break;
  }
  return printed;
}

}  // namespace alloctrace::cli
