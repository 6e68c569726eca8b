// The output format of valgrind's massif, as ms_print and massif-visualizer read it.
#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "report/formats.h"
#include "report/phrases.h"
#include "report/table/timeline_chart.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

constexpr size_t kMassifBands = 10;
constexpr size_t kMassifPoints = 98;  // with the peak and the end, massif's own 100 snapshots
constexpr size_t kMassifRows = 1000;  // in the trees of the peak and the end, unless --top is given

// Readers take '#' for the start of a comment, even in "{lambda()#1}".
std::string without_hashes(std::string text) {
  std::ranges::replace(text, '#', '_');
  return text;
}

// Stacks merged from their innermost frame outwards.
class HeapTree {
 public:
  HeapTree(const Table& table, Sum bytes) : table_(table), nodes_{{.bytes = bytes}} {}

  Sum bytes() const { return nodes_[0].bytes; }

  void add(const Row& row, Sum bytes) {
    if (bytes == 0) return;
    size_t node = 0;
    for (const uint32_t frame : row.stack.frames) {
      node = descend(node, table_.stacks.frame(frame), bytes);
    }
    if (row.stack.truncated) descend(node, kTruncatedFrame, bytes);
  }

  // What was not added is put below the threshold, as so many places.
  void write(size_t other_places, std::string& out) {
    Sum other = bytes();
    for (const size_t child : nodes_[0].children) other -= nodes_[child].bytes;
    out += fmt::format("n{}: {} (heap allocation functions) malloc/new/new[], --alloc-fns, etc.\n",
                       nodes_[0].children.size() + (other > 0 ? 1 : 0), bytes());
    std::vector<std::pair<size_t, size_t>> pending;  // node and depth; stacks can be very deep
    const auto queue_children = [&](Node& node, size_t depth) {
      std::ranges::sort(node.children, [&](size_t a, size_t b) {
        return std::pair(nodes_[a].bytes, b) < std::pair(nodes_[b].bytes, a);
      });
      for (const size_t child : node.children) pending.emplace_back(child, depth);
    };
    queue_children(nodes_[0], 1);
    while (!pending.empty() && out.size() <= kMaxReportBytes) {
      const auto [index, depth] = pending.back();
      pending.pop_back();
      Node& node = nodes_[index];
      out.append(depth, ' ') +=
          fmt::format("n{}: {} {}\n", node.children.size(), node.bytes, label_of(*node.frame));
      queue_children(node, depth + 1);
    }
    if (other == 0) return;
    out += fmt::format(" n0: {} in {} places, all below massif's threshold (1.00%)\n", other,
                       other_places);
  }

 private:
  static constexpr DisplayFrame kTruncatedFrame{.name = kTruncated, .label = 0};

  struct Node {
    const DisplayFrame* frame = nullptr;  // the root has none
    Sum bytes = 0;
    std::vector<size_t> children;
  };

  size_t descend(size_t parent, const DisplayFrame& frame, Sum bytes) {
    const auto [entry, added] = children_.try_emplace({parent, frame.label}, nodes_.size());
    if (added) {
      nodes_[parent].children.push_back(nodes_.size());
      nodes_.push_back({.frame = &frame});
    }
    nodes_[entry->second].bytes += bytes;
    return entry->second;
  }

  std::string label_of(const DisplayFrame& frame) const {
    if (frame.label == kTruncatedFrame.label) return fmt::format("0x0: {}", kTruncated);
    const proto::Frame& recorded = table_.stacks.recorded(frame);
    const std::string place = frame.file.empty()
                                  ? "in " + table_.stacks.module(frame).path()
                                  : fmt::format("{}:{}", base_name(frame.file), frame.line);
    return without_hashes(
        fmt::format("0x{:X}: {} ({})",
                    recorded.has_elf_address() ? recorded.elf_address() : recorded.file_offset(),
                    frame.name, place));
  }

  const Table& table_;
  std::vector<Node> nodes_;
  absl::flat_hash_map<std::pair<size_t, uint32_t>, size_t> children_;  // by parent and label
};

class SnapshotWriter {
 public:
  // Whole milliseconds, as massif writes them, would squash a short run into a few instants.
  SnapshotWriter(std::string header, const WindowClock& clock, uint64_t end_ns)
      : out_(std::move(header)),
        clock_(clock),
        exponent_(clock(end_ns) < 10'000'000'000 ? -3 : 0) {}

  void add_table(const Table& table, uint64_t time_ns, size_t max_rows) {
    HeapTree tree(table, table.total);
    const size_t rows = std::min(max_rows, table.rows.size());
    for (size_t row = 0; row < rows; ++row) tree.add(table.rows[row], table.rows[row].value);
    add(tree, time_ns, table.view == View::kPeak, table.rows.size() - rows);
  }

  // The mean of the point, at its middle.
  void add_point(const Table& spacetime, const Chart::Point& point) {
    const uint64_t length_ns = point.end_ns - point.start_ns;
    const auto mean = [&](Sum area) { return (area + length_ns / 2) / length_ns; };
    HeapTree tree(spacetime, mean(point.area));
    const size_t bands = point.bands.size() - 1;
    Sum below = 0;  // it is the bands' upper edges that are rounded, so they keep their sum
    for (size_t band = 0; band < bands; ++band) {
      tree.add(spacetime.rows[band], mean(below + point.bands[band]) - mean(below));
      below += point.bands[band];
    }
    add(tree, point.start_ns + length_ns / 2, false, spacetime.rows.size() - bands);
  }

  Result<std::string> finish() && {
    if (out_.size() > kMaxReportBytes) return report_too_large();
    return std::move(out_);
  }

 private:
  void add(HeapTree& tree, uint64_t time_ns, bool peak, size_t other_places) {
    const std::string_view kind = tree.bytes() == 0 ? "empty" : peak ? "peak" : "detailed";
    out_ += fmt::format(
        "#-----------\nsnapshot={}\n#-----------\ntime={}\nmem_heap_B={}\nmem_heap_extra_B=0\n"
        "mem_stacks_B=0\nheap_tree={}\n",
        count_++, decimal(clock_(time_ns) / (exponent_ == 0 ? 1'000'000 : 1000), exponent_),
        tree.bytes(), kind);
    if (tree.bytes() > 0) tree.write(other_places, out_);
  }

  std::string out_;
  WindowClock clock_;
  int exponent_;
  size_t count_ = 0;
};

Status check_massif_options(const Table& table) {
  if (table.base) {
    return fail(ErrorKind::kInvalid, "massif cannot show a comparison; use --format html");
  }
  if (table.unit != Unit::kBytes) {
    return fail(ErrorKind::kInvalid, "massif counts only bytes; leave out --unit");
  }
  return {};
}

std::string massif_header(const Table& table) {
  std::string notes = table.recording.producer();
  for (const Warning& warning : find_warnings(table)) notes += "; " + warning.message;
  std::string command = "(none)";
  if (!table.processes.empty()) {
    const proto::Process& first = *table.processes.front();
    command = first.arguments().empty() ? describe(first)
                                        : fmt::format("{}", fmt::join(first.arguments(), " "));
  }
  return without_hashes(fmt::format("desc: {}\ncmd: {}\ntime_unit: ms\n", notes, command));
}

}  // namespace

Result<std::string> write_massif(const Table& table, const Options& options) {
  if (const Status usable = check_massif_options(table); !usable) return fail(usable.error());
  const View view = options.view.value_or(View::kLive);
  if (view != View::kLive && view != View::kPeak && view != View::kSpacetime) {
    return fail(ErrorKind::kInvalid,
                "massif has no {} view: it shows the heap through time, its peak and what is live "
                "at the end; use --format html",
                info(view).name);
  }
  const auto build = [&](View wanted) {
    return build_table(table.recording, table.stacks, table.processes, wanted, Unit::kBytes);
  };
  const auto spacetime = build(View::kSpacetime);
  const auto peak = build(View::kPeak);
  const auto live = build(View::kLive);
  for (const auto* built : {&spacetime, &peak, &live}) {
    if (!*built) return fail(built->error());
  }

  const Chart chart = build_chart(*spacetime, kMassifBands, kMassifPoints);
  const uint64_t end_ns =
      chart.points.empty() ? table.recording.duration_ns() : chart.points.back().end_ns;
  const uint64_t peak_ns =
      std::min(peak->peak->shares.empty() ? end_ns : peak->peak->time_ns, end_ns);
  const size_t max_rows = options.top.value_or(kMassifRows);
  if (!names_fit(*peak, 1) || !names_fit(*live, 1)) return report_too_large();
  const auto after_peak = std::ranges::find_if(chart.points, [&](const Chart::Point& point) {
    return point.start_ns + (point.end_ns - point.start_ns) / 2 > peak_ns;
  });

  SnapshotWriter writer(massif_header(*peak), WindowClock(table.recording, table.processes),
                        end_ns);
  const auto add_point = [&](const Chart::Point& point) { writer.add_point(*spacetime, point); };
  std::for_each(chart.points.begin(), after_peak, add_point);
  writer.add_table(*peak, peak_ns, max_rows);
  std::for_each(after_peak, chart.points.end(), add_point);
  writer.add_table(*live, end_ns, max_rows);
  return std::move(writer).finish();
}

}  // namespace alloctrace::report
