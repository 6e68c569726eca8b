#include "engine/runtimes/runtime_events.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxPendingThreads = 256;  // more are left-overs of lost events

}  // namespace

RuntimeEvents::Image& RuntimeEvents::find(uint32_t pid, model::ImageId id) {
  Image& image = images_[id];
  const model::AddressSpace& space = spaces_.of(pid);
  const uint64_t found = tables_.runtimes_found();
  if (image.space_version == space.version() && image.runtimes_found == found) return image;
  image.space_version = space.version();
  image.runtimes_found = found;
  for (const model::CodeMapping& mapping : space.mappings()) {
    if (!module_of(mapping.code)->has_runtime()) continue;
    if (!image.runtimes) image.runtimes = runtimes_.of(pid, id);
    image.runtimes->add(mapping);
    image.runtimes->request_start();
  }
  return image;
}

void RuntimeEvents::add(const runtime_frames_event& event) {
  auto& frames = find(event.header.pid, event.header.image).frames;
  if (frames.size() > kMaxPendingThreads) frames.clear();
  frames[event.header.thread].assign(event.frames, event.frames + event.count);
}

void RuntimeEvents::add(const description_event& event) {
  const event_header& header = event.header;
  Image& image = find(header.pid, header.image);
  if (image.descriptions.size() > kMaxPendingThreads) image.descriptions.clear();
  if ((header.flags & EVENT_FIRST_PIECE) != 0) image.descriptions[header.thread].clear();
  const auto found = image.descriptions.find(header.thread);
  if (found == image.descriptions.end()) return;
  found->second.append(event.text, event.bytes);
  if ((header.flags & EVENT_LAST_PIECE) == 0) return;
  if (image.runtimes) image.runtimes->add_description(std::move(found->second));
  image.descriptions.erase(found);
}

void RuntimeEvents::forget(model::ImageId image) {
  runtimes_.forget(image);
  images_.erase(image);
}

model::RawStack RuntimeEvents::merge(const call_event& event, const model::RawStack& native) {
  if (tables_.runtimes_found() == 0) return native;
  Image& image = find(event.header.pid, event.header.image);
  if (!image.runtimes) return native;
  auto sent = image.frames.extract(event.header.thread);
  std::vector<runtime_frame> frames;
  if (sent && sent.mapped().size() == event.runtime_frames) frames = std::move(sent.mapped());
  const auto is_python = [](const runtime_frame& frame) { return frame.kind >= PYTHON_FRAME; };
  frames.insert(std::ranges::find_if(frames, is_python), deferred_.begin(), deferred_.end());
  deferred_.clear();
  return image.runtimes->merge(native, frames);
}

}  // namespace alloctrace::engine
