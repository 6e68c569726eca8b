#include "cli/dumps_command.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/daemon_client.h"
#include "cli/terminal.h"
#include "daemon/server/api_encoding.h"
#include "daemon/server/dump_catalog.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {
namespace {

// Whoever can read the folder needs nobody's leave.
const server::Caller kFolderReader{.privileged = true};

Result<DaemonClient> daemon_with_dumps(const DumpsArguments& arguments) {
  return DaemonClient::require(arguments.socket).map_error([](Error error) {
    if (error.kind == ErrorKind::kNotFound) error.message += "; or read its dumps with --state-dir";
    return error;
  });
}

// The folder of dumps itself will do.
server::DumpCatalog catalog_in(const std::string& folder) {
  const std::filesystem::path path = (std::filesystem::path(folder) / "").parent_path();
  std::error_code ignored;
  const bool is_inner = path.filename() == "dumps" && !exists(path / "dumps", ignored);
  return server::DumpCatalog(is_inner ? path.parent_path().string() : folder);
}

std::string local_time_of(uint64_t time_unix_ns) {
  const auto seconds = static_cast<time_t>(time_unix_ns / 1'000'000'000);
  tm local{};
  std::array<char, 64> stamp{};
  strftime(stamp.data(), stamp.size(), "%Y-%m-%d %H:%M:%S %Z", localtime_r(&seconds, &local));
  return stamp.data();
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
    for (const std::string& line :
         {dump.summary(), dump.problem(), dump.top_stack(), skipped, dump.path()}) {
      if (!line.empty()) text += fmt::format("  {}\n", printable(line));
    }
  }
  return text;
}

Result<std::string> dump_listing(const DumpsArguments& arguments) {
  const auto list = arguments.state_dir
                        ? catalog_in(*arguments.state_dir).list(kFolderReader)
                        : daemon_with_dumps(arguments).and_then(&DaemonClient::list_dumps);
  if (!list) return fail(list.error());
  if (arguments.json) return server::to_json(*list, server::JsonLayout::kIndented);
  return dumps_as_text(*list);
}

Result<std::string> stored_dump(const DumpsArguments& arguments, std::string_view id) {
  constexpr std::string_view kSuffix = ".alloctrace";
  id = base_name(id);  // so that a path from the log will do
  if (id.ends_with(kSuffix)) id.remove_suffix(kSuffix.size());
  if (arguments.state_dir) {
    return catalog_in(*arguments.state_dir).fetch(kFolderReader, id).map([](const auto& bytes) {
      return *bytes;
    });
  }
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (id.empty() || !std::ranges::all_of(id, is_plain)) {
    return fail(ErrorKind::kInvalid, "'{}' is not a dump's ID; `alloctrace dumps` lists them",
                printable(id));
  }
  return daemon_with_dumps(arguments).and_then(
      [id](const DaemonClient& daemon) { return daemon.fetch_stored_dump(std::string(id)); });
}

}  // namespace

int dumps_command(const DumpsArguments& arguments) {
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
