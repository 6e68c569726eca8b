// The worker's side: the process that serve_if_worker() turns into.

#include <sys/prctl.h>

#include <cstdlib>
#include <new>

#include "base/resident_code.h"
#include "symbolizer/elf/inspect.h"
#include "symbolizer/layout/read_layout.h"
#include "symbolizer/names/serve_naming.h"
#include "symbolizer/names/stripped_symbols.h"
#include "symbolizer/runtimes/runtime.h"
#include "symbolizer/unwind/unwind_table.h"
#include "symbolizer/worker.h"
#include "symbolizer/worker/channel.h"
#include "symbolizer/worker/launch.h"
#include "symbolizer/worker/sandbox.h"
#include "symbolizer/worker/wire.h"

namespace alloctrace::symbolizer {
namespace {

Message receive_from(Channel& parent) {
  auto message = parent.receive(kMaxMessageBytes, Channel::Descriptor::kAccepted, kNoDeadline);
  if (!message) _exit(message.error().kind == ErrorKind::kNotFound ? 0 : 1);
  return std::move(*message);
}

void send_to(Channel& parent, MessageKind kind, std::string_view body) {
  if (!parent.send(kind, body, -1, kNoDeadline)) _exit(1);
}

Result<std::string> answer_about_file(const Message& request, const FileProvider& provide) {
  const int fd = request.fd.get();
  const auto file = ElfFile::open(fd);
  if (!file) return fail(file.error());
  const auto encoded = [](const auto& value) { return encode(value); };
  switch (request.kind) {
    case MessageKind::kInspect:
      return decode_inspect_request(request.body).map([&](const InspectRequest& wanted) {
        return encode(
            inspect_file(*file, wanted, names::StrippedSymbols(*file, fd, provide).tables()));
      });
    case MessageKind::kUnwindTable: return compile_unwind_table(*file).map(encoded);
    case MessageKind::kLayout: return read_layout(*file, fd).map(encoded);
    case MessageKind::kRuntime: return inspect_runtime(*file).SerializeAsString();
    default: return fail(ErrorKind::kInvalid, "an unknown request");
  }
}

Result<std::string> answer(const Message& request, Channel& parent) {
  const FileProvider provide = [&](std::string_view query) {
    send_to(parent, MessageKind::kFileQuery, query);
    return receive_from(parent).fd;
  };
  if (request.kind != MessageKind::kName) return answer_about_file(request, provide);
  auto reply = serve_naming(request.body, request.fd.get(), provide);
  if (reply && reply->size() > kMaxMessageBytes) {
    return fail(ErrorKind::kLimit, "the names take more than {} MiB", kMaxMessageBytes >> 20);
  }
  return reply;
}

[[noreturn]] void serve(uint64_t memory_bytes) {
  prctl(PR_SET_NAME, "alloctrace-elf", 0, 0, 0);  // it would be "exe"
  std::set_new_handler([] { _exit(kOutOfMemoryStatus); });
  keep_code_resident();  // ingest waits for its tables
  const Status confined = enter_sandbox(memory_bytes);

  for (Channel parent{UniqueFd(kWorkerSocket)};;) {
    const Message request = receive_from(parent);
    const Result<std::string> reply =
        confined ? answer(request, parent)
                 : fail(confined.error().kind, "the ELF worker will not run unconfined: {}",
                        confined.error().message);
    if (reply) {
      send_to(parent, MessageKind::kAnswer, *reply);
    } else {
      send_to(parent, MessageKind::kFailure, encode(reply.error()));
    }
  }
}

}  // namespace

void serve_if_worker(int argc, char** argv) {
  if (argc == 3 && argv[1] == kWorkerArgument) serve(std::strtoull(argv[2], nullptr, 10));
}

}  // namespace alloctrace::symbolizer
