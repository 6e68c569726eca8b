#include <fmt/chrono.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "api/daemon_client.h"
#include "api/dump_store.h"
#include "api/encoding.h"
#include "base/files.h"
#include "base/output_file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "proto/recording_file.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::cli {
namespace {

Result<api::DaemonClient> daemon_with_dumps(const DumpsArguments& arguments) {
  return api::DaemonClient::require(arguments.socket).map_error([](Error error) {
    if (error.kind == ErrorKind::kNotFound) error.message += "; or read its dumps with --state-dir";
    return error;
  });
}

// The folder of dumps itself will do.
std::string state_dir_of(const std::string& folder) {
  const std::filesystem::path path = (std::filesystem::path(folder) / "").parent_path();
  std::error_code ignored;
  const bool is_inner = path.filename() == "dumps" && !exists(path / "dumps", ignored);
  return is_inner ? path.parent_path().string() : folder;
}

// Whoever can read the folder sees all of it.
Result<proto::DumpList> list_folder(const std::string& folder) {
  return api::list_dumps(state_dir_of(folder)).map([](const auto& files) {
    proto::DumpList list;
    for (const api::StoredDump& file : files) {
      *list.add_dumps() = api::listing_of(file);
      report::summarize_dump(proto::read_recording(file.path), *list.mutable_dumps()->rbegin());
    }
    return list;
  });
}

std::string local_time_of(uint64_t time_unix_ns) {
  const auto seconds = static_cast<time_t>(time_unix_ns / 1'000'000'000);
  return fmt::format("{:%Y-%m-%d %H:%M:%S %Z}", fmt::localtime(seconds));
}

std::string dumps_as_text(const proto::DumpList& list) {
  if (list.dumps().empty()) return "There are no dumps.\n";
  std::string text;
  for (const proto::Dump& dump : list.dumps()) {
    text += fmt::format("{}{}  {}  {}\n", text.empty() ? "" : "\n", printable(dump.id()),
                        local_time_of(dump.time_unix_ns()), format_bytes(dump.file_bytes()));
    const std::string skipped =
        dump.skipped() == 0
            ? ""
            : "The rate limit skipped " + format_count(dump.skipped()) + " like it.";
    const std::string container = dump.container().empty() ? "" : "Container " + dump.container();
    for (const std::string& line :
         {dump.summary(), container, dump.problem(), dump.top_stack(), skipped, dump.path()}) {
      if (!line.empty()) text += fmt::format("  {}\n", printable(line));
    }
  }
  return text;
}

Result<std::string> dump_listing(const DumpsArguments& arguments) {
  const auto list = arguments.state_dir
                        ? list_folder(*arguments.state_dir)
                        : daemon_with_dumps(arguments).and_then(&api::DaemonClient::list_dumps);
  if (!list) return fail(list.error());
  if (arguments.json) return api::to_json(*list, api::JsonLayout::kIndented);
  return dumps_as_text(*list);
}

Result<std::string> stored_dump(const DumpsArguments& arguments, std::string_view id) {
  constexpr std::string_view kSuffix = ".alloctrace";
  id = base_name(id);  // so that a path from the log will do
  if (id.ends_with(kSuffix)) id.remove_suffix(kSuffix.size());
  if (arguments.state_dir) {
    return api::find_dump(state_dir_of(*arguments.state_dir), id, [](const auto&) { return true; })
        .and_then([](const auto& file) { return read_file(file.path, proto::kMaxFileBytes); });
  }
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (id.empty() || !std::ranges::all_of(id, is_plain)) {
    return fail(ErrorKind::kInvalid, "'{}' is not a dump's ID; `alloctrace dumps` lists them",
                printable(id));
  }
  return daemon_with_dumps(arguments).and_then(
      [id](const api::DaemonClient& daemon) { return daemon.fetch_stored_dump(std::string(id)); });
}

}  // namespace

int dumps_command(const DumpsArguments& arguments) {
  if (arguments.state_dir && access(arguments.state_dir->c_str(), F_OK) != 0) {
    return print(fail_errno("cannot read {}", printable(*arguments.state_dir)));
  }
  if (!arguments.id) return print(dump_listing(arguments));
  const auto bytes = stored_dump(arguments, *arguments.id);
  if (!bytes) return failure(bytes.error());
  const Status done =
      arguments.output
          ? OutputFile::create(*arguments.output).and_then([&](OutputFile&& output) {
              return output.commit(*bytes);
            })
          : proto::decode_recording(*bytes, *arguments.id).and_then([](const auto& recording) {
              return print_summary(recording, STDOUT_FILENO);
            });
  if (!done) return failure(done.error());
  if (arguments.output) return kExitOk;
  return print(
      "\nFor other views and formats, save it with -o FILE and run `alloctrace report FILE`.\n");
}

}  // namespace alloctrace::cli
