#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "proto/allocator_kind.h"
#include "report/report.h"

namespace alloctrace::testing {

struct Call {
  std::string function;
  std::string file;
  uint32_t line = 0;
};

// Makes recordings by hand. It starts with one module and one process, "app" with PID 100.
struct RecordingBuilder {
  proto::Recording recording;

  RecordingBuilder() {
    recording.set_format_version(1);
    recording.set_origin(proto::Recording::ORIGIN_RUN);
    recording.set_ending(proto::Recording::ENDING_TARGET_EXITED);
    recording.set_mapping_source(proto::Recording::MAPPING_SOURCE_SYSCALLS);
    recording.set_start_unix_ns(1'700'000'000'000'000'000);
    recording.set_duration_ns(4'200'000'000);
    recording.add_strings("");
    add_module("/usr/bin/app", "aa01");
    add_process(100, "app");
  }

  uint32_t add_module(const std::string& path, const std::string& build_id) {
    proto::Module& module = *recording.add_modules();
    module.set_kind(proto::Module::KIND_FILE);
    module.set_path(path);
    module.set_build_id(build_id);
    return recording.modules_size() - 1;
  }

  // It uses glibc and exits.
  proto::Process& add_process(uint32_t pid, const std::string& name) {
    proto::Process& added = *recording.add_processes();
    added.set_pid(pid);
    added.set_namespace_pid(pid);
    added.set_name(name);
    added.set_executable("/usr/bin/" + name);
    added.set_fate(proto::Process::FATE_EXITED);
    *added.add_allocators() = proto::make_allocator(proto::Allocator::KIND_GLIBC);
    added.mutable_allocators(0)->set_covered(true);
    return added;
  }

  proto::Process& process(int index = 0) { return *recording.mutable_processes(index); }

  uint32_t add_string(const std::string& text) {
    if (text.empty()) return 0;
    recording.add_strings(text);
    return recording.strings_size() - 1;
  }

  // Innermost inlined call first.
  uint32_t frame(const std::vector<Call>& calls, uint32_t module = 0) {
    proto::Frame& added = *recording.add_frames();
    added.set_module(module);
    added.set_file_offset(0x1000 + recording.frames_size());
    for (const Call& call : calls) {
      proto::Location& location = *added.add_locations();
      location.set_function(add_string(call.function));
      location.set_file(add_string(call.file));
      location.set_line(call.line);
    }
    return recording.frames_size() - 1;
  }

  uint32_t frame(const std::string& function, const std::string& file, uint32_t line) {
    return frame({{function, file, line}});
  }

  uint32_t unnamed_frame(uint32_t module, uint64_t file_offset, std::optional<uint64_t> address,
                         proto::Frame::Unnamed reason = proto::Frame::UNNAMED_NO_SYMBOL) {
    const uint32_t index = frame({}, module);
    proto::Frame& added = *recording.mutable_frames(static_cast<int>(index));
    added.set_file_offset(file_offset);
    if (address) added.set_elf_address(*address);
    added.set_unnamed(reason);
    return index;
  }

  // Innermost first.
  uint32_t stack(const std::vector<uint32_t>& frames, uint32_t allocator_frames = 0,
                 proto::Stack::End end = proto::Stack::END_ROOT) {
    proto::Stack& added = *recording.add_stacks();
    added.mutable_frames()->Add(frames.begin(), frames.end());
    added.set_allocator_frames(allocator_frames);
    added.set_end(end);
    return recording.stacks_size() - 1;
  }

  uint32_t stack_of(const std::vector<std::string>& functions, uint32_t allocator_frames = 0) {
    std::vector<uint32_t> frames;
    frames.reserve(functions.size());
    for (const std::string& function : functions) frames.push_back(frame(function, "", 0));
    return stack(frames, allocator_frames);
  }

  proto::Usage& usage(uint32_t stack, int process_index = 0) {
    proto::Usage& added = *process(process_index).add_usage();
    added.set_stack(stack);
    return added;
  }

  // Blocks that were allocated and never freed.
  proto::Usage& leak(uint32_t stack, uint64_t bytes, uint64_t count = 1, int process_index = 0) {
    proto::Usage& added = usage(stack, process_index);
    for (auto* amount : {added.mutable_live(), added.mutable_peak(), added.mutable_allocated()}) {
      amount->set_bytes(bytes);
      amount->set_count(count);
    }
    return added;
  }

  std::string render(const report::Options& options = {}) const {
    const auto rendered = report::render(recording, options);
    EXPECT_TRUE(rendered) << rendered.error().message;
    return rendered.value_or("");
  }

  std::string render(report::Format format, report::Options options = {}) const {
    options.format = format;
    return render(options);
  }
};

inline void set(proto::Amount* amount, uint64_t bytes, uint64_t count) {
  amount->set_bytes(bytes);
  amount->set_count(count);
}

// With each run of spaces and line ends as one space, so that wrapping does not matter.
inline std::string prose(const std::string& text) {
  std::string words;
  for (const char byte : text) {
    const bool space = byte == ' ' || byte == '\n';
    if (!space || !words.ends_with(' ')) words += space ? ' ' : byte;
  }
  return words;
}

inline std::vector<std::string> split(std::string_view text, char separator = '\n') {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

}  // namespace alloctrace::testing
