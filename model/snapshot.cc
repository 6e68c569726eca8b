#include "model/snapshot.h"

#include "abi/sampling.h"
#include "proto/recording_file.h"

namespace alloctrace::model {

Snapshot::Snapshot() {
  recording_.set_format_version(proto::kFormatVersion);
  recording_.set_resident_sample_pages(PAGE_GROUP);
  recording_.add_strings();
}

uint32_t Snapshot::add_frame(const CodeRef& code, uint64_t offset) {
  const auto [module, is_new_module] = modules_.try_emplace(code.get(), modules_.size());
  if (is_new_module) {
    proto::Module* added = recording_.add_modules();
    added->set_kind(code ? code->kind : proto::Module::KIND_UNKNOWN);
    added->set_path(code ? code->path : "[unknown]");
    code_.push_back(code);
  }
  const auto [frame, is_new_frame] =
      frames_.try_emplace(std::pair(module->second, offset), frames_.size());
  if (is_new_frame) {
    proto::Frame* added = recording_.add_frames();
    added->set_module(module->second);
    added->set_file_offset(offset);
  }
  return frame->second;
}

}  // namespace alloctrace::model
