#include "cli/top/panes.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <sstream>

#include "base/container.h"
#include "base/text.h"
#include "base/units.h"
#include "report/phrases.h"
#include "report/table/opening_view.h"

namespace alloctrace::cli {
namespace {

using Style = ScreenLine::Style;

constexpr size_t kStacksShown = 100;
constexpr size_t kNarrowestReport = 60;

// Where `key` takes a position that runs from 0 to `last`.
size_t moved_by(Key key, size_t position, size_t page, size_t last) {
  switch (key) {
    case Key::kUp: return position - std::min<size_t>(position, 1);
    case Key::kPageUp: return position - std::min(position, page);
    case Key::kHome: return 0;
    case Key::kDown: return std::min(position + 1, last);
    case Key::kPageDown: return std::min(position + page, last);
    case Key::kEnd: return last;
    default: return std::min(position, last);
  }
}

size_t saturating_sub(size_t from, size_t amount) { return from - std::min(from, amount); }

std::string process_details(const proto::WatchedProcess& process) {
  std::string text = printable(process.executable());
  if (!process.container().empty()) text += " in " + printable(container_of(process).describe());
  if (process.lost_events() != 0) {
    text = fmt::format("lost {} events; {}", format_count(process.lost_events()), text);
  }
  return process.reason().empty() ? text : printable(process.reason()) + "; " + text;
}

}  // namespace

void ProcessPane::set(proto::ProcessList list) {
  list_ = std::move(list);
  sort();
}

void ProcessPane::sort() {
  sort_processes(list_, order_);
  table_.reset();
  const auto& processes = list_.processes();
  const auto chosen = std::ranges::find(processes, chosen_pid_, &proto::WatchedProcess::pid);
  if (chosen != processes.end()) selected_ = static_cast<size_t>(chosen - processes.begin());
  selected_ = std::min(selected_, saturating_sub(processes.size(), 1));
}

const proto::WatchedProcess* ProcessPane::selected() const {
  return list_.processes().empty() ? nullptr : &list_.processes(static_cast<int>(selected_));
}

void ProcessPane::press(Key key) {
  if (key == Key{'s'} || key == Key{'S'}) {
    const size_t count = kProcessOrderNames.size();
    const size_t step = key == Key{'s'} ? 1 : count - 1;
    order_ = static_cast<ProcessOrder>((static_cast<size_t>(order_) + step) % count);
    sort();
  } else if (key >= Key::kUp && selected() != nullptr) {
    selected_ = moved_by(key, selected_, page_, saturating_sub(list_.processes().size(), 1));
    chosen_pid_ = selected()->pid();
  }
}

std::string ProcessPane::title() const {
  return fmt::format("{} {}{}, {} rising (*), by {}", format_count(list_.processes().size()),
                     list_.processes().size() == 1 ? "process" : "processes",
                     list_.restricted() ? " that you could ptrace" : "",
                     std::ranges::count_if(list_.processes(), &proto::WatchedProcess::rising),
                     kProcessOrderNames.at(static_cast<size_t>(order_)));
}

std::vector<ScreenLine> ProcessPane::lines(size_t rows, size_t columns) {
  if (!table_ || table_columns_ != columns) {
    table_ = lay_out(list_, columns, /*numbers_reasons=*/false);
    table_columns_ = columns;
  }
  const ProcessTable& table = *table_;
  page_ = std::max<size_t>(saturating_sub(rows, 2), 1);
  first_ = std::min(first_, saturating_sub(table.rows.size(), page_));
  first_ = std::clamp(first_, saturating_sub(selected_ + 1, page_), selected_);

  std::vector<ScreenLine> lines{{table.heading, Style::kBold}};
  for (size_t i = first_; i < std::min(first_ + page_, table.rows.size()); ++i) {
    const bool rising = list_.processes(static_cast<int>(i)).rising();
    const Style unselected = rising ? Style::kBold : Style::kPlain;
    lines.push_back({table.rows[i], i == selected_ ? Style::kReverse : unselected});
  }
  lines.resize(page_ + 1);
  if (const proto::WatchedProcess* process = selected()) {
    lines.push_back({fmt::format("PID {}: {}", process->pid(), process_details(*process))});
  }
  return lines;
}

StackPane::StackPane(proto::Recording recording, std::optional<report::View> view)
    : recording_(std::move(recording)) {
  using report::View;
  const auto processes = report::select_processes(recording_, {}).value_or(report::Processes());
  for (const View candidate : {View::kResident, View::kGrowth, View::kLive, View::kPeak,
                               View::kAllocated, View::kTemporary, View::kSpacetime}) {
    if (report::has_view(recording_, processes, candidate)) views_.push_back(candidate);
  }
  views_.insert(views_.end(), {View::kMapped, View::kFailed});
  const auto is_offered = [this](View one) { return std::ranges::count(views_, one) > 0; };
  view_ = view && is_offered(*view) ? *view : report::opening_view(recording_, processes, nullptr);
  if (!is_offered(view_)) view_ = views_.front();
}

void StackPane::press(Key key) {
  if (key == Key{'v'} || key == Key{'V'}) {
    const auto now = static_cast<size_t>(std::ranges::find(views_, view_) - views_.begin());
    view_ = views_[(now + (key == Key{'v'} ? 1 : views_.size() - 1)) % views_.size()];
    text_columns_ = first_ = 0;
  } else {
    first_ = moved_by(key, first_, page_, saturating_sub(text_.size(), page_));
  }
}

std::string StackPane::title() const {
  const auto taken =
      static_cast<time_t>((recording_.start_unix_ns() + recording_.duration_ns()) / 1'000'000'000);
  return fmt::format(
      "{}, {} view, as of {:%H:%M:%S}",
      recording_.processes().empty() ? "no process" : report::describe(recording_.processes(0)),
      report::info(view_).name, fmt::localtime(taken));
}

std::vector<ScreenLine> StackPane::lines(size_t rows, size_t columns) {
  if (text_columns_ != columns) {
    // On a small terminal the overview would fill the first screen.
    const auto rendered =
        report::render(recording_, {.view = view_,
                                    .top = kStacksShown,
                                    .details = true,
                                    .columns = std::max(columns, kNarrowestReport),
                                    .overview_last = true});
    std::istringstream text(rendered ? *rendered : rendered.error().message);
    text_.clear();
    for (std::string line; std::getline(text, line);) text_.push_back(line);
    text_columns_ = columns;
  }
  page_ = std::max<size_t>(rows, 1);
  first_ = std::min(first_, saturating_sub(text_.size(), page_));
  std::vector<ScreenLine> lines;
  for (size_t i = first_; i < std::min(first_ + page_, text_.size()); ++i)
    lines.push_back({text_[i]});
  return lines;
}

}  // namespace alloctrace::cli
