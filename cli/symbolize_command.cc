
#include "base/output_file.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/debuginfod_servers.h"
#include "cli/terminal.h"
#include "proto/recording_file.h"
#include "symbolizer/name_frames.h"

namespace alloctrace::cli {
namespace {

std::string count_names(const proto::Recording& recording) {
  uint64_t named = 0;
  uint64_t with_line = 0;
  for (const proto::Frame& frame : recording.frames()) {
    if (frame.locations().empty()) continue;
    ++named;
    if (frame.locations(0).line() != 0) ++with_line;
  }
  return fmt::format("{} named, {} with lines", format_count(named), format_count(with_line));
}

}  // namespace

int symbolize_command(const SymbolizeArguments& arguments) {
  auto output = OutputFile::create(arguments.output);
  if (!output) return failure(output.error());
  auto recording = proto::read_recording(arguments.file);
  if (!recording) return failure(recording.error());

  const std::string before = count_names(*recording);
  const std::vector<symbolizer::ModuleSource> by_build_id(recording->modules().size());
  symbolizer::DebugSearch search = arguments.search;
  choose_debuginfod_servers(search, arguments.without_debuginfod);
  symbolizer::Worker worker;
  symbolizer::name_frames(*recording, by_build_id, search, worker);
  const Status saved = proto::encode_recording(*recording).and_then([&](const std::string& bytes) {
    return output->commit(bytes);
  });
  if (!saved) return failure(saved.error());
  tell(fmt::format("wrote {}: of {} frames, {} (before: {})", output->path(),
                   format_count(recording->frames().size()), count_names(*recording), before));
  return kExitOk;
}

}  // namespace alloctrace::cli
