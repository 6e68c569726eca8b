#include "report/errors/error_sentences.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include "base/text.h"
#include "report/function_names.h"
#include "report/phrases.h"

namespace alloctrace::report {
namespace {

using proto::MemoryError;

constexpr size_t kSentenceNameColumns = 60;

std::string_view kind_words(MemoryError::Kind kind) {
  switch (kind) {
    case MemoryError::KIND_DOUBLE_FREE: return "Double free";
    case MemoryError::KIND_INVALID_FREE: return "Free of a pointer that was never allocated";
    case MemoryError::KIND_MISMATCHED_FREE: return "Mismatched free";
    case MemoryError::KIND_WRONG_SIZE: return "Wrong size given to delete";
    case MemoryError::KIND_WRITE_PAST_END: return "Write past the end of a block";
    case MemoryError::KIND_WRITE_BEFORE_START: return "Write before the start of a block";
    case MemoryError::KIND_WRITE_AFTER_FREE: return "Write after free";
    case MemoryError::KIND_UNINITIALISED_OUTPUT: return "Uninitialised bytes in output";
    case MemoryError::KIND_INVALID_WRITE: return "Invalid write";
    case MemoryError::KIND_READ_PAST_END: return "Read past the end of a block";
    case MemoryError::KIND_READ_BEFORE_START: return "Read before the start of a block";
    case MemoryError::KIND_READ_AFTER_FREE: return "Read after free";
    case MemoryError::KIND_INVALID_READ: return "Invalid read";
    case MemoryError::KIND_UNINITIALISED_BRANCH: return "Branch on an uninitialised value";
    case MemoryError::KIND_UNINITIALISED_VALUE: return "Use of an uninitialised value";
    case MemoryError::KIND_LEAK: return "Leak";
    default: return "Other error";
  }
}

std::string bytes_text(Sum bytes) { return counted(bytes, "byte"); }

std::string block_text(const MemoryError& error) {
  return error.has_block_bytes() ? "a block of " + bytes_text(error.block_bytes()) : "a block";
}

std::string at_offset(const MemoryError& error) {
  return fmt::format("at offset {} of {}", error.offset(), block_text(error));
}

std::string_view family_word(MemoryError::Family family, bool frees) {
  switch (family) {
    case MemoryError::FAMILY_NEW: return frees ? "delete" : "new";
    case MemoryError::FAMILY_NEW_ARRAY: return frees ? "delete[]" : "new[]";
    default: return frees ? "free" : "malloc";
  }
}

std::string what_hooks_saw(const MemoryError& error) {
  switch (error.kind()) {
    case MemoryError::KIND_DOUBLE_FREE:
      return fmt::format("The pointer is to {} that had been freed before.", block_text(error));
    case MemoryError::KIND_INVALID_FREE:
      return error.has_block_bytes() ? fmt::format("The pointer is {}.", at_offset(error))
                                     : "The pointer is in no live block.";
    case MemoryError::KIND_MISMATCHED_FREE:
      return fmt::format("The pointer is to {} from {}, and was given to {}.", block_text(error),
                         family_word(error.allocated_by(), false),
                         family_word(error.freed_by(), true));
    case MemoryError::KIND_WRONG_SIZE:
      return fmt::format("The size given was {}, for {}.", error.bytes(), block_text(error));
    case MemoryError::KIND_UNINITIALISED_OUTPUT:
      return fmt::format("{} {} had never been set.", bytes_text(error.bytes()), at_offset(error));
    default: break;
  }
  if (error.has_block_bytes())
    return fmt::format("{} changed {}.", bytes_text(error.bytes()), at_offset(error));
  return "The block's header, 17 to 32 bytes before it, was overwritten, so its size and stacks "
         "are unknown. A write past the end of the block before it does that too.";
}

std::string_view when_found(const MemoryError& error) {
  switch (error.found()) {
    case MemoryError::FOUND_AT_FREE: return "the block was freed";
    case MemoryError::FOUND_AFTER_QUARANTINE: return "the block left the quarantine";
    case MemoryError::FOUND_AT_EXIT: return "the process exited";
    case MemoryError::FOUND_AT_CRASH: return "the process crashed";
    default: return "";
  }
}

// The innermost frame outside libc and the like.
std::string site_text(const ErrorList& list, const ErrorStack& shown) {
  const std::vector<uint32_t>& frames = shown.stack.frames;
  if (frames.empty()) return "code without a stack";
  const auto own =
      std::ranges::find_if(frames, [&](uint32_t one) { return !list.stacks.is_in_runtime(one); });
  const DisplayFrame& frame = list.stacks.frame(own != frames.end() ? *own : frames[0]);
  const std::string place = error_frame_place(list, frame, false);
  return shorten_function(frame.name, kSentenceNameColumns) +
         (place.empty() ? "" : " (" + place + ")");
}

std::string first_error_text(const ErrorList& list) {
  const ErrorRow& row = list.rows.front();
  std::string text = absl::AsciiStrToLower(std::string(kind_words(row.first->kind())));
  const auto& seen = row.stacks[proto::kSeenStack];
  const auto& allocated = row.stacks[proto::kAllocationStack];
  if (seen && row.first->found() == MemoryError::FOUND_AT_ONCE) {
    text += ", in " + site_text(list, *seen);
  } else if (allocated) {
    text += fmt::format("; the block{} from {}", row.count > 1 ? "s are" : " is",
                        site_text(list, *allocated));
  }
  return text;
}

}  // namespace

std::vector<std::string> finding_of(const ErrorList& list) {
  const auto who = [](const Processes& processes) {
    return has_several_pids(processes) ? counted(count_pids(processes), "process")
                                       : describe(*processes.back());
  };
  Processes at_fault;
  for (const ErrorRow& row : list.rows)
    at_fault.insert(at_fault.end(), row.processes.begin(), row.processes.end());
  std::vector<std::string> paragraphs{
      list.rows.empty()
          ? fmt::format("No memory error was found in {}.", who(list.processes))
          : fmt::format("{} {} found in {}{}: {}.", counted(list.rows.size(), "memory error"),
                        list.rows.size() == 1 ? "was" : "were", who(at_fault),
                        list.rows.size() == 1 ? "" : ". The first", first_error_text(list))};
  if (list.suppressed > 0)
    paragraphs[0] += fmt::format(" Suppressions left out {}.", counted(list.suppressed, "error"));
  if (list.left_out > 0)
    paragraphs[0] += fmt::format(" The filters left out {}.", counted(list.left_out, "error"));
  const auto killed =
      std::ranges::find(at_fault, proto::Process::FATE_KILLED, &proto::Process::fate);
  if (killed != at_fault.end()) {
    paragraphs.push_back(
        fmt::format("{} then killed {}.", signal_word((*killed)->signal()), describe(**killed)));
  }
  const bool has_late = std::ranges::any_of(
      list.rows, [](const ErrorRow& row) { return !when_found(*row.first).empty(); });
  if (has_late) {
    paragraphs.emplace_back(
        "For a write that was found later, `alloctrace run --errors=memcheck` tells the line.");
  } else if (list.rows.empty() && !is_from_memcheck(list.recording)) {
    paragraphs.emplace_back(
        "Reads, and branches on uninitialised values, are checked only by `alloctrace run "
        "--errors=memcheck`.");
  }
  return paragraphs;
}

std::string error_heading(const ErrorList& list, const ErrorRow& row) {
  std::string text(kind_words(row.first->kind()));
  if (row.first->kind() == MemoryError::KIND_LEAK) {
    text += " of " + format_figures({row.bytes, row.count}, View::kLost, Unit::kBytes);
  } else if (row.count > 1) {
    text += ", " + counted(row.count, "time");
  }
  if (has_several_pids(list.processes)) text += ", in " + describe_all(row.processes);
  return text;
}

std::string error_description(const ErrorRow& row) {
  const MemoryError& error = *row.first;
  if (!error.detail().empty()) {
    return error.detail() + "." +
           (error.has_block_bytes() ? fmt::format(" The address is {}.", at_offset(error)) : "");
  }
  const std::string_view when = when_found(error);
  return what_hooks_saw(error) +
         (when.empty() ? "" : fmt::format(" The write was found later, when {}.", when));
}

std::string error_stack_title(const ErrorRow& row, size_t which) {
  constexpr std::array<std::string_view, proto::kErrorStacks> kTitles{"Seen", "Freed", "Allocated",
                                                                      "Left uninitialised"};
  if (which == proto::kSeenStack && row.first->found() == MemoryError::FOUND_AT_CRASH)
    return "Seen at the crash";
  const std::optional<ErrorStack>& shown = row.stacks.at(which);
  if (!shown || shown->call.empty()) return std::string(kTitles.at(which));
  return fmt::format("{} {} {}", kTitles.at(which), which == proto::kSeenStack ? "in" : "by",
                     shorten_function(without_signature(shown->call), kSentenceNameColumns));
}

std::string error_frame_place(const ErrorList& list, const DisplayFrame& frame, bool whole) {
  const auto path = [&](std::string_view text) { return whole ? text : base_name(text); };
  if (frame.file.empty())
    return std::string(frame.named ? path(list.stacks.module(frame).path()) : "");
  return fmt::format("{}{}", path(frame.file),
                     frame.line != 0 ? fmt::format(":{}", frame.line) : "");
}

}  // namespace alloctrace::report
