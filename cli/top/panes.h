// What `top` can show between its first line and its last. Neither pane does any I/O.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/process_table.h"
#include "cli/top/screen.h"
#include "report/report.h"

namespace alloctrace::cli {

// The daemon's processes, with one selected.
class ProcessPane {
 public:
  void set(proto::ProcessList list);  // the selection stays with its process
  const proto::WatchedProcess* selected() const;

  void press(Key key);
  std::string title() const;
  std::vector<ScreenLine> lines(size_t rows, size_t columns);

 private:
  void sort();

  proto::ProcessList list_;
  ProcessOrder order_ = ProcessOrder::kRss;
  std::optional<uint32_t> chosen_pid_;  // absent until the user moves
  size_t selected_ = 0;
  size_t first_ = 0;
  size_t page_ = 1;
  std::optional<ProcessTable> table_;
  size_t table_columns_ = 0;
};

// One process's dump, as the text report shows it.
class StackPane {
 public:
  StackPane(proto::Recording recording, std::optional<report::View> view);

  report::View view() const { return view_; }
  void press(Key key);
  std::string title() const;
  std::vector<ScreenLine> lines(size_t rows, size_t columns);

 private:
  proto::Recording recording_;
  std::vector<report::View> views_;  // those that the recording holds
  report::View view_;
  std::vector<std::string> text_;
  size_t text_columns_ = 0;  // 0 when the text is out of date
  size_t first_ = 0;
  size_t page_ = 1;
};

}  // namespace alloctrace::cli
