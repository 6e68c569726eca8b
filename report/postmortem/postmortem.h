// Why a process died of memory, or came close: what a report leads with.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/dumps.pb.h"
#include "proto/recording.pb.h"

namespace alloctrace::report {

class DisplayStacks;
class Page;
struct Options;

// Those that take a recording need a valid one, and give nothing for one without a postmortem.

// "leaker (PID 12) was killed by the OOM killer of cgroup /jobs, at its limit of 40.0 MiB."
std::string cause_sentence(const proto::Recording& recording);

// The cause, and then the latest refusals with their verdicts. A back-off is one sentence.
std::vector<std::string> postmortem_sentences(const proto::Recording& recording);

// "38.0 MiB resident from grow < serve < main": the stack that holds the most.
std::string top_stack_line(const proto::Recording& recording);

// Whether it is address space, not RAM, that the process was short of.
bool ran_out_of_addresses(const proto::Recording& recording);

// Whether it died of one request for more than all that it held, which is then beside the point.
bool died_of_one_request(const proto::Recording& recording);

// What follows the cause in a text report. `options.top` shows every refusal and every frame.
void write_postmortem(const proto::Recording& recording, const DisplayStacks& stacks,
                      const Options& options, Page& page);

// Adds what a list of dumps says of one's contents, or why it could not be read.
void summarize_dump(const Result<proto::Recording>& recording, proto::Dump& listed);

}  // namespace alloctrace::report
