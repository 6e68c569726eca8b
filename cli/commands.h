// Each command takes its parsed flags and returns the exit status.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "analysis/check/check.h"
#include "engine/options.h"
#include "report/report.h"

namespace alloctrace::cli {

enum class ErrorTool { kNone, kHooks, kMemcheck };

struct RunArguments {
  std::vector<std::string> command;
  bool sampler = false;
  bool leaks = false;
  ErrorTool errors = ErrorTool::kNone;
  bool waits_for_descendants = true;
  std::vector<std::string> suppression_files;
  std::optional<int> error_exitcode;
  uint64_t sample_bytes = 0;
  std::optional<std::string> output;
  bool without_debuginfod = false;
  engine::EngineOptions engine{.heap_source = engine::HeapSourceChoice::kAuto};
};
int run_command(const RunArguments& arguments);

struct CaptureArguments {
  ProcessSelection selection;
  engine::HeapSourceChoice heap_source = engine::HeapSourceChoice::kAuto;
  std::optional<double> max_slowdown;
  std::optional<std::chrono::nanoseconds> duration;
  uint64_t sample_bytes = 0;
  std::optional<std::string> output;
  std::optional<std::string> socket;
  bool without_daemon = false;
  bool without_debuginfod = false;
  engine::EngineOptions engine;
};
int capture_command(const CaptureArguments& arguments);

struct AttachArguments {
  ProcessSelection selection;
  uint64_t sample_bytes = 0;
  std::optional<std::string> socket;
};
int attach_command(const AttachArguments& arguments);
int detach_command(const AttachArguments& arguments);

struct ReportArguments {
  std::string file;
  std::optional<std::string> output;
  std::optional<std::string> base;
  report::Options options;
};
int report_command(const ReportArguments& arguments);

struct CheckArguments {
  std::string file;
  std::optional<std::string> base;
  check::CheckOptions options;
};
int check_command(const CheckArguments& arguments);

struct SymbolizeArguments {
  std::string file;
  std::string output;
  symbolizer::DebugSearch search;
  bool without_debuginfod = false;
};
int symbolize_command(const SymbolizeArguments& arguments);

struct QueryArguments {
  std::optional<std::string> socket;
  bool json = false;
};
// It succeeds only when a daemon answers, and a daemon answers only once it can trace.
int status_command(const QueryArguments& arguments);
int ps_command(const QueryArguments& arguments);

struct DumpArguments {
  std::optional<std::string> socket;
  ProcessSelection selection;
  std::optional<std::string> output;
};
int dump_command(const DumpArguments& arguments);

struct TopArguments {
  std::optional<std::string> socket;
  std::chrono::nanoseconds interval = std::chrono::seconds(2);
};
int top_command(const TopArguments& arguments);

struct DumpsArguments {
  std::optional<std::string> id;  // absent: list them
  std::optional<std::string> output;
  std::optional<std::string> socket;
  std::optional<std::string> state_dir;  // read this, and ask no daemon
  bool json = false;
};
int dumps_command(const DumpsArguments& arguments);

int doctor_command();

}  // namespace alloctrace::cli
