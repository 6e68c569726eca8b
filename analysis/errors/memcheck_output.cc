#include "analysis/errors/memcheck_output.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "analysis/errors/memcheck_run.h"
#include "base/text.h"

namespace alloctrace::errors {
namespace {

using proto::MemoryError;

// Memcheck groups digits with commas. Anything else is 0.
uint64_t number_in(const std::string& text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(absl::StrReplaceAll(text, {{",", ""}}), &number) ? number : 0;
}

uint32_t small_number_in(const std::string& text) { return static_cast<uint32_t>(number_in(text)); }

// Where memcheck says that an address lies.
enum class Place { kElsewhere, kInside, kAfter, kBefore, kInFreed };

Place read_place(const std::string& sentence, MemoryError& error) {
  static const RE2 pattern(
      "is ([0-9,]+) bytes (inside|after|before) a (?:recently re-allocated )?block of size "
      "([0-9,]+) (alloc|free)'d");
  std::string distance_text;
  std::string side;
  std::string size;
  std::string state;
  if (!RE2::PartialMatch(sentence, pattern, &distance_text, &side, &size, &state))
    return Place::kElsewhere;
  const uint64_t distance = number_in(distance_text);
  error.set_block_bytes(number_in(size));
  error.set_offset(static_cast<int64_t>(side == "after"    ? error.block_bytes() + distance
                                        : side == "before" ? -distance
                                                           : distance));
  if (state == "free") return Place::kInFreed;
  return side == "after" ? Place::kAfter : side == "before" ? Place::kBefore : Place::kInside;
}

MemoryError::Kind kind_of(std::string_view kind, Place place, const MemoryError& error) {
  if (kind == "InvalidWrite" || kind == "InvalidRead") {
    const bool writes = kind == "InvalidWrite";
    switch (place) {
      case Place::kInFreed:
        return writes ? MemoryError::KIND_WRITE_AFTER_FREE : MemoryError::KIND_READ_AFTER_FREE;
      case Place::kBefore:
        return writes ? MemoryError::KIND_WRITE_BEFORE_START : MemoryError::KIND_READ_BEFORE_START;
      case Place::kInside:  // it begins there, and runs on
      case Place::kAfter:
        return writes ? MemoryError::KIND_WRITE_PAST_END : MemoryError::KIND_READ_PAST_END;
      default: return writes ? MemoryError::KIND_INVALID_WRITE : MemoryError::KIND_INVALID_READ;
    }
  }
  if (kind == "InvalidFree") {
    return place == Place::kInFreed && error.offset() == 0 ? MemoryError::KIND_DOUBLE_FREE
                                                           : MemoryError::KIND_INVALID_FREE;
  }
  if (kind == "MismatchedFree") return MemoryError::KIND_MISMATCHED_FREE;
  if (kind == "MismatchedAllocateDeallocateSize") return MemoryError::KIND_WRONG_SIZE;
  if (kind == "UninitCondition") return MemoryError::KIND_UNINITIALISED_BRANCH;
  if (kind == "UninitValue") return MemoryError::KIND_UNINITIALISED_VALUE;
  if (kind == "SyscallParam" && absl::StrContains(error.detail(), "uninitialised"))
    return MemoryError::KIND_UNINITIALISED_OUTPUT;
  return kind.starts_with("Leak_") ? MemoryError::KIND_LEAK : MemoryError::KIND_OTHER;
}

// Without what differs from one process to the next.
std::string lasting_part(std::string sentence) {
  static const RE2 record(" in loss record .*");
  static const RE2 address("^Address 0x[0-9a-fA-F]+ ");
  RE2::Replace(&sentence, record, "");
  RE2::Replace(&sentence, address, "The address ");
  return sentence;
}

void read_arguments(const XmlElement& argv, proto::Process& process) {
  for (const XmlElement& word : argv.children) process.add_arguments(word.text);
  process.set_executable(argv["exe"].text);
  process.set_name(std::string(base_name(argv["exe"].text)));
}

// The index of `key`, which `add` appends if it is new.
uint32_t intern(absl::flat_hash_map<std::string, uint32_t>& known, const std::string& key,
                const auto& add) {
  const auto [entry, added] = known.try_emplace(key, known.size());
  if (added) add();
  return entry->second;
}

}  // namespace

MemcheckOutput::MemcheckOutput(proto::Recording& recording) : recording_(recording) {
  string_of("");
}

proto::Process& MemcheckOutput::add_image(uint32_t pid, std::string_view xml) {
  proto::Process& process = *recording_.add_processes();
  process.set_pid(pid);
  process.set_namespace_pid(pid);
  process.mutable_heap_window()->set_reason("memcheck ran it");
  proto::ErrorCheck& check = *process.mutable_error_check();
  check.set_tool(proto::ErrorCheck::TOOL_MEMCHECK);
  absl::flat_hash_map<std::string, MemoryError*> by_unique;
  bool has_finished = false;
  const Status read = for_each_xml_child(xml, [&](const XmlElement& element) {
    const std::string& name = element.name;
    if (name == "ppid") process.set_parent_pid(small_number_in(element.text));
    if (name == "args") read_arguments(element["argv"], process);
    if (name == "error")
      by_unique[element["unique"].text] = &(*check.add_errors() = error_of(element));
    if (name == "fatal_signal") process.set_signal(small_number_in(element["signo"].text));
    if (name == "errorcounts") {
      for (const XmlElement& pair : element.children) {
        if (const auto found = by_unique.find(pair["unique"].text); found != by_unique.end())
          found->second->set_count(std::max<uint64_t>(1, number_in(pair["count"].text)));
      }
    }
    if (name == "status") has_finished = element["state"].text == "FINISHED";
    // The leaks come between the two.
    if (name == "errorcounts" && has_finished) {
      process.set_fate(process.signal() != 0 ? proto::Process::FATE_KILLED
                                             : proto::Process::FATE_ENDED);
    }
  });
  if (!read) check.set_problem("memcheck's output is damaged at " + read.error().message);
  return process;
}

// Each stack after the first follows a sentence that says what it is.
MemoryError MemcheckOutput::error_of(const XmlElement& element) {
  static const RE2 width("(?:of size|size value:) ([0-9]+)");
  MemoryError error;
  const XmlElement& leak = element["xwhat"];
  const std::string& what = leak.children.empty() ? element["what"].text : leak["text"].text;
  error.set_detail(lasting_part(what));
  uint64_t bytes = number_in(leak["leakedbytes"].text);
  RE2::PartialMatch(what, width, &bytes);
  error.set_bytes(bytes);
  error.set_count(std::max<uint64_t>(1, number_in(leak["leakedblocks"].text)));
  const std::string& suppression = element["suppression"]["skind"].text;
  error.set_suppression_kind(suppression.substr(suppression.find(':') + 1));

  Place place = Place::kElsewhere;
  void (MemoryError::*set_stack)(uint32_t) = leak["leakedblocks"].text.empty()
                                                 ? &MemoryError::set_stack
                                                 : &MemoryError::set_allocation_stack;
  for (const XmlElement& child : element.children) {
    if (child.name == "stack" && set_stack != nullptr)
      (error.*std::exchange(set_stack, nullptr))(stack_of(child));
    if (child.name != "auxwhat" && child.name != "xauxwhat") continue;
    const std::string& sentence = child.children.empty() ? child.text : child["text"].text;
    if (const Place told = read_place(sentence, error); told != Place::kElsewhere) {
      place = told;
      set_stack = place == Place::kInFreed ? &MemoryError::set_free_stack
                                           : &MemoryError::set_allocation_stack;
    } else if (sentence.starts_with("Block was alloc'd")) {
      set_stack = &MemoryError::set_allocation_stack;
    } else {
      if (sentence.starts_with("Uninitialised value was"))
        set_stack = &MemoryError::set_origin_stack;
      error.mutable_detail()->append(". " + lasting_part(sentence));
    }
  }
  if (error.has_allocation_stack() && error.origin_stack() == error.allocation_stack())
    error.clear_origin_stack();
  error.set_kind(kind_of(element["kind"].text, place, error));
  return error;
}

// Inlined calls come as frames with the address of their function, and so does a recursive call.
uint32_t MemcheckOutput::stack_of(const XmlElement& element) {
  proto::Stack stack;
  proto::Frame frame;
  const std::vector<XmlElement>& calls = element.children;
  for (size_t first = 0, i = 0; i < calls.size(); ++i) {
    const XmlElement& call = calls[i];
    const std::string& file = call["file"].text;
    proto::Location& location = *frame.add_locations();
    // Memcheck does not tell where a file was mapped, so there is no offset to show.
    location.set_function(string_of(call["fn"].text.empty() ? call["ip"].text : call["fn"].text));
    location.set_file(string_of(call["dir"].text.empty() ? file : call["dir"].text + "/" + file));
    location.set_line(small_number_in(call["line"].text));
    if (i + 1 < calls.size() && calls[i + 1]["ip"].text == call["ip"].text &&
        calls[i + 1]["fn"].text != calls[first]["fn"].text) {
      continue;
    }
    frame.set_module(module_of(call["obj"].text));
    stack.add_frames(frame_of(std::exchange(frame, {})));
    if (base_name(call["obj"].text).starts_with("vgpreload_") &&
        stack.frames_size() == static_cast<int>(stack.allocator_frames()) + 1) {
      stack.set_allocator_frames(stack.allocator_frames() + 1);
    }
    first = i + 1;
  }
  if (calls.size() >= kMemcheckFrames) stack.set_end(proto::Stack::END_DEPTH_LIMIT);
  return intern(stacks_, stack.SerializeAsString(), [&] { *recording_.add_stacks() = stack; });
}

uint32_t MemcheckOutput::frame_of(const proto::Frame& frame) {
  return intern(frames_, frame.SerializeAsString(), [&] { *recording_.add_frames() = frame; });
}

uint32_t MemcheckOutput::module_of(const std::string& path) {
  return intern(modules_, path, [&] {
    proto::Module& module = *recording_.add_modules();
    module.set_kind(proto::Module::KIND_UNKNOWN);
    module.set_path(path.empty() ? "[unknown]" : path);
  });
}

uint32_t MemcheckOutput::string_of(const std::string& text) {
  return intern(strings_, text, [&] { recording_.add_strings(text); });
}

}  // namespace alloctrace::errors
