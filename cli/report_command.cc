#include <unistd.h>

#include <new>

#include "base/files.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {
namespace {

Status write_report(const ReportArguments& arguments) {
  report::Options options = arguments.options;
  std::optional<OutputFile> output;
  if (arguments.output && *arguments.output != "-") {
    for (const std::string& input : {arguments.file, arguments.base.value_or("")}) {
      if (!is_same_file(input, *arguments.output)) continue;
      return fail(ErrorKind::kInvalid, "the report would overwrite its own recording, {}", input);
    }
    auto created = OutputFile::create(*arguments.output);
    if (!created) return fail(created.error());
    output = std::move(*created);
  } else if (options.format == report::Format::kPprof && isatty(STDOUT_FILENO)) {
    return fail(ErrorKind::kInvalid, "pprof is a binary format; give -o FILE, or use a pipe");
  } else {
    options.columns = columns_of(STDOUT_FILENO);
  }

  google::protobuf::Arena arena(proto::recording_arena_options());
  const auto recording = proto::read_recording(arguments.file, arena);
  if (!recording) return fail(recording.error());
  if (arguments.base) {
    const auto base = proto::read_recording(*arguments.base, arena);
    if (!base) return fail(base.error());
    options.base = *base;
  }
  const auto rendered = report::render_with_warnings(**recording, options);
  if (!rendered) return fail(rendered.error());
  for (const std::string& warning : rendered->warnings) tell("warning: " + warning);
  return output ? output->commit(rendered->content)
                : write_all(STDOUT_FILENO, rendered->content, "the report");
}

}  // namespace

int report_command(const ReportArguments& arguments) {
  try {
    const Status written = write_report(arguments);
    return written ? kExitOk : failure(written.error());
  } catch (const std::bad_alloc&) {
    return failure({ErrorKind::kLimit,
                    "there is not enough memory for this report; raise the limit on memory, or "
                    "narrow the report with --pid or --focus"});
  }
}

}  // namespace alloctrace::cli
