#include "engine/unwind_table_loader.h"

#include <algorithm>
#include <future>

#include "base/deleted_path.h"
#include "base/files.h"
#include "base/private_mount.h"
#include "os/process.h"
#include "symbolizer/inspect_module.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxWaitingTables = 100'000;
constexpr size_t kMaxParsedAhead = 16;
constexpr std::chrono::seconds kPatience{10};

}  // namespace

UnwindTableLoader::UnwindTableLoader() : thread_("tables", kMaxWaitingTables) {
  thread_.post([this] {
    worker_ = std::make_unique<symbolizer::Worker>();
    static_cast<void>(worker_->start());
  });
}

void UnwindTableLoader::parse_ahead(pid_t pid, symbolizer::InspectRequest symbols) {
  thread_.post([this, pid, symbols = std::move(symbols)] {
    const UniqueFd mount_namespace = os::open_mount_namespace(pid);
    const UniqueFd root = os::open_root(pid);
    for (const auto& mapping : os::read_mapped_code(pid).value_or(std::vector<os::MappedCode>())) {
      if (mapping.inode == 0 || ahead_.size() == kMaxParsedAhead) continue;
      auto file = os::open_mapped_file(pid, mapping);
      const auto identity = file ? identify_file(file->get()) : std::nullopt;
      if (!identity || (!ahead_.empty() && same_file(ahead_.back().identity, *identity))) continue;
      move_to_private_mount(*file, mount_namespace);
      auto rows = worker_->unwind_table(file->get());
      auto summary = rows.and_then([&](const auto&) {
        return symbolizer::inspect_module(*worker_, {file->get(), root.get()},
                                          std::string(without_deleted_mark(mapping.path)), symbols);
      });
      if (summary)
        ahead_.push_back({std::move(*file), *identity, std::move(*rows), std::move(*summary)});
    }
  });
}

Result<std::vector<unwind_row>> UnwindTableLoader::compile(MappedModule& code) {
  const auto found = std::ranges::find_if(
      ahead_, [&](const Parsed& parsed) { return same_file(parsed.identity, code.identity); });
  if (!worker_) worker_ = std::make_unique<symbolizer::Worker>();
  if (found == ahead_.end()) return worker_->unwind_table(code.file.open().get());
  Parsed parsed = std::move(*found);
  ahead_.erase(found);
  if (code.is_intact()) code.offer_summary(std::move(parsed.summary));
  return std::move(parsed.rows);
}

void UnwindTableLoader::request(const ModuleRef& code) {
  if (code->table.claim_request()) thread_.post([this, code] { load(code); });
}

void UnwindTableLoader::request_urgently(const ModuleRef& code) {
  if (code->table.claim_urgency()) thread_.post_first([this, code] { load(code); });
}

bool UnwindTableLoader::await(const ModuleRef& code) {
  if (code->table.is_ready()) return true;
  request_urgently(code);
  return code->table.await(kPatience);
}

std::optional<std::string> UnwindTableLoader::read(const ModuleRef& code, FileOffset offset,
                                                   size_t bytes) {
  if (is_reading_.exchange(true)) return std::nullopt;
  const auto task =
      std::make_shared<std::packaged_task<std::string()>>([code, offset, bytes, this] {
        std::string text = read_at_most(code->file.open().get(), offset.value, bytes);
        is_reading_ = false;
        return code->is_intact() ? text : std::string();
      });
  std::future<std::string> result = task->get_future();
  if (!thread_.post_first([task] { (*task)(); })) {
    is_reading_ = false;
    return std::nullopt;
  }
  if (result.wait_for(kPatience) != std::future_status::ready) return std::nullopt;
  return result.get();
}

// Code whose rules cannot be had is walked by frame pointer. A file's code need not keep one, so
// those stacks count as truncated.
void UnwindTableLoader::load(const ModuleRef& code) {
  if (code->table.is_ready()) return;
  std::vector<unwind_row> rows;
  if (code->file) {
    auto compiled = compile(*code);
    rows = {{0, {.kind = UNWIND_NONE, .inferred = 1}}};
    if (compiled && code->is_intact()) rows = std::move(*compiled);
    if (compiled) code->runtime = worker_->runtime(code->file.open().get());
    fresh_.push_back(code);
  }
  // Before and after, since whoever waits for the table may look at once.
  const bool has_runtime = code->runtime.kind() != proto::RuntimeFile::KIND_NONE;
  if (has_runtime) ++runtimes_found_;
  code->table.fill(std::move(rows));
  if (has_runtime) ++runtimes_found_;
}

void UnwindTableLoader::rest() {
  thread_.post([this] {
    for (const auto& loaded : stale_) {
      if (const ModuleRef code = loaded.lock()) code->table.shrink();
    }
    if (fresh_.empty()) worker_.reset();
    stale_ = std::exchange(fresh_, {});
  });
}

}  // namespace alloctrace::engine
