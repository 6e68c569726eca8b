#include "daemon/agent/table_loader.h"

namespace alloctrace::agent {
namespace {

constexpr size_t kMaxWaitingTables = 100'000;
constexpr std::chrono::seconds kPatience{10};

}  // namespace

TableLoader::TableLoader() : thread_("tables", kMaxWaitingTables) {
  thread_.post([this] {
    worker_ = std::make_unique<symbolizer::Worker>();
    static_cast<void>(worker_->start());
  });
}

void TableLoader::request(const HeldCodeRef& code) {
  if (code->table.claim_request()) thread_.post([this, code] { load(code); });
}

bool TableLoader::await(const HeldCodeRef& code) {
  if (code->table.is_ready()) return true;
  if (code->table.claim_urgency()) thread_.post_first([this, code] { load(code); });
  return code->table.await(kPatience);
}

// Code whose rules cannot be had gets an empty table: its frames are walked by frame pointer, or
// end the stack as truncated.
void TableLoader::load(const HeldCodeRef& code) {
  if (code->table.is_ready()) return;
  std::vector<unwind_row> rows;
  if (code->file) {
    if (!worker_) worker_ = std::make_unique<symbolizer::Worker>();
    auto compiled = worker_->unwind_table(code->file.get());
    if (compiled && code->is_intact()) rows = std::move(*compiled);
    fresh_.push_back(code);
  }
  code->table.fill(std::move(rows));
}

void TableLoader::rest() {
  thread_.post([this] {
    for (const auto& loaded : stale_) {
      if (const HeldCodeRef code = loaded.lock()) code->table.shrink();
    }
    if (fresh_.empty()) worker_.reset();
    stale_ = std::exchange(fresh_, {});
  });
}

}  // namespace alloctrace::agent
