#include "daemon/dumps/dump_log.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::daemon {
namespace {

void log_dump(const std::string& path, const proto::Recording& recording) {
  const std::string top = report::top_stack_line(recording);
  spdlog::warn(
      "{}", printable(fmt::format("{} Top stack: {}. Dump: {}", report::cause_sentence(recording),
                                  top.empty() ? "none was seen" : top, path)));
}

void log_dump_failure(const Error& error) { spdlog::error("{}", error.message); }

}  // namespace

Result<std::unique_ptr<Dumper>> start_dumps(engine::Engine& engine, Agent& agent,
                                            const std::string& state_dir,
                                            const DumpSettings& settings, DumpCounts& counts) {
  auto store = api::DumpStore::open(state_dir);
  if (!store) return fail(store.error());
  if (store->is_shared()) {
    spdlog::warn("another daemon is using {}, so this one keeps no checkpoints",
                 printable(state_dir));
  }
  const auto adopted = store->adopt_checkpoint();
  if (!adopted) log_dump_failure(adopted.error());
  if (const auto id = adopted.value_or(std::nullopt)) {
    spdlog::warn("the last daemon did not stop cleanly; its last checkpoint is now the dump {}",
                 printable(store->path_of(*id)));
  }
  const auto written = [&counts](const std::string& path, const proto::Recording& recording) {
    ++counts.written;
    counts.skipped += recording.postmortem().skipped();
    log_dump(path, recording);
  };
  const auto failed = [&counts](const Error& error) {
    ++counts.errors;
    log_dump_failure(error);
  };
  return std::make_unique<Dumper>(agent, engine.deaths(), *std::move(store), settings,
                                  Dumper::Listener{written, failed});
}

}  // namespace alloctrace::daemon
