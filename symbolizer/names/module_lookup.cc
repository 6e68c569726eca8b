#include "symbolizer/names/module_lookup.h"

#include <algorithm>
#include <set>

#include "proto/naming.pb.h"
#include "symbolizer/names/name_text.h"
#include "symbolizer/names/source_location.h"

namespace alloctrace::symbolizer::names {
namespace {

using proto::Frame;
using proto::Module;
using proto::NamingReply;
using proto::NamingRequest;

// Each address may need a .dwo file, and a request may ask for only so many files. A perf map
// is read again for each request.
constexpr size_t kElfBatch = 1000;
constexpr size_t kPerfMapBatch = 50'000;
constexpr std::chrono::seconds kRequestDeadline{60};

// The folders' index, then a download of the debug file, then one of its dwz file.
constexpr int kMaxFurtherSearches = 3;
constexpr size_t kShownProblems = 3;

// The worker has parsed hostile files, so its reply is not trusted either.
bool append_chains(const NamingReply& reply, size_t address_count, ModuleAnswer& answer) {
  const int places = reply.functions_size();
  if (std::cmp_not_equal(reply.depths_size(), address_count) || reply.files_size() != places ||
      reply.lines_size() != places || reply.short_names_size() != places ||
      !Module::Names_IsValid(static_cast<int>(reply.names()))) {
    return false;
  }
  const auto first_string = static_cast<uint32_t>(answer.strings.size());
  for (const std::string& text : reply.strings()) answer.strings.push_back(name_text(text));
  int next = 0;
  for (const uint32_t depth : reply.depths()) {
    if (depth > kMaxInlineDepth || std::cmp_greater(depth, places - next)) return false;
    auto& chain = answer.chains.emplace_back();
    for (; chain.size() < depth; ++next) {
      const uint32_t function = reply.functions(next), file = reply.files(next);
      const uint32_t short_name = reply.short_names(next);
      if (std::cmp_greater_equal(std::max({function, file, short_name}), reply.strings_size())) {
        return false;
      }
      chain.push_back({first_string + function, first_string + file, reply.lines(next),
                       first_string + short_name});
    }
  }
  return true;
}

std::string summarize(const std::vector<std::string>& problems) {
  std::set<std::string_view> seen;
  std::string text;
  for (const std::string& problem : problems) {
    if (problem.empty() || !seen.insert(problem).second || seen.size() > kShownProblems) continue;
    text += (text.empty() ? "" : "; ") + problem;
  }
  if (seen.size() > kShownProblems)
    text += fmt::format("; and {} more", seen.size() - kShownProblems);
  return name_text(text);
}

}  // namespace

struct ModuleLookup::Pass {
  ModuleAnswer answer;
  std::vector<std::string> problems;
  std::vector<std::string> missing_build_ids;
  std::vector<std::string> refused_paths;
};

ModuleAnswer ModuleLookup::look_up(const Module& module, ModuleSource source,
                                   std::span<const uint64_t> addresses) {
  const auto search_further = [&](const std::string& id) {
    return by_build_id_.search_further(id);
  };
  Result<Pass> pass = run_pass(module, source, addresses, true);
  for (int i = 0; i < kMaxFurtherSearches && pass &&
                  std::ranges::any_of(pass->missing_build_ids, search_further);
       ++i) {
    pass = run_pass(module, source, addresses, true);
  }

  if (!pass) {
    // DWARF is what takes the time and the memory, and is most of what can be malformed.
    const std::string failure = pass.error().message;
    if (module.kind() != Module::KIND_ANONYMOUS) pass = run_pass(module, source, addresses, false);
    if (!pass) {
      pass = Pass();
      pass->answer.chains.resize(addresses.size());
    }
    if (pass->answer.reason != Frame::UNNAMED_FILE_DAMAGED) {
      pass->answer.reason = Frame::UNNAMED_WORKER_FAILED;
    }
    pass->problems.insert(pass->problems.begin(), failure);
  }
  bool is_routine = pass->problems.empty();
  for (const std::string& id : pass->missing_build_ids) {
    pass->problems.push_back(by_build_id_.problem(id));
    is_routine = is_routine && by_build_id_.was_complete(id);
  }
  for (const std::string& path : pass->refused_paths) by_build_id_.refuse(path);
  pass->answer.problem = summarize(pass->problems);
  pass->answer.problem_is_routine = is_routine && !pass->answer.problem.empty();
  return std::move(pass->answer);
}

Result<ModuleLookup::Pass> ModuleLookup::run_pass(const Module& module, ModuleSource source,
                                                  std::span<const uint64_t> addresses,
                                                  bool read_dwarf) {
  const bool is_generated = module.kind() == Module::KIND_ANONYMOUS;
  NamingRequest request;
  request.set_task(is_generated ? NamingRequest::TASK_NAME_GENERATED_CODE
                   : read_dwarf ? NamingRequest::TASK_NAME_ELF
                                : NamingRequest::TASK_NAME_ELF_WITHOUT_DWARF);
  request.set_build_id(module.build_id());
  request.set_wants_short_names(search_.wants_short_names);

  Pass pass;
  ModuleAnswer& answer = pass.answer;
  while (!addresses.empty()) {
    const auto batch =
        addresses.first(std::min(addresses.size(), is_generated ? kPerfMapBatch : kElfBatch));
    addresses = addresses.subspan(batch.size());
    request.mutable_addresses()->Assign(batch.begin(), batch.end());
    CandidateFiles candidates(module.path(), source.root_fd, search_.debug_dirs,
                              by_build_id_.known());
    const auto bytes = worker_.name(request.SerializeAsString(), source.fd, kRequestDeadline,
                                    [&](std::string_view query) { return candidates.next(query); });
    if (!bytes) return fail(bytes.error());
    NamingReply reply;
    if (!reply.ParseFromString(*bytes) || !append_chains(reply, batch.size(), answer)) {
      return fail(ErrorKind::kSystem, "the symbolizer's reply is malformed");
    }

    answer.was_read = reply.was_read();
    answer.names = static_cast<Module::Names>(reply.names());
    answer.debug_file = name_text(candidates.path(reply.debug_file()));
    answer.reason = is_generated         ? Frame::UNNAMED_GENERATED_CODE
                    : reply.is_damaged() ? Frame::UNNAMED_FILE_DAMAGED
                    : reply.was_read()   ? Frame::UNNAMED_NO_SYMBOL
                                         : Frame::UNNAMED_FILE_UNAVAILABLE;
    for (const NamingReply::Problem& problem : reply.problems()) {
      const std::string path = candidates.path(problem.refused_file());
      if (!path.empty()) pass.refused_paths.push_back(path);
      pass.problems.push_back(
          path.empty() ? name_text(problem.text())
                       : fmt::format("refused {}, which {}", path, name_text(problem.text())));
    }
    // A module has a debug file and a dwz file, and needs the first to know of the second.
    const auto& missing = reply.missing_build_ids();
    pass.missing_build_ids.assign(missing.begin(), missing.begin() + std::min(missing.size(), 2));
  }
  return pass;
}

}  // namespace alloctrace::symbolizer::names
