#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "daemon/model/address_spaces.h"
#include "daemon/model/events.h"
#include "daemon/model/profile.h"

namespace alloctrace::model {

// Routes events, in order of time, to every profile that watches their image. It makes no system
// calls and reads no clock, so recorded events replay through it. One thread owns it.
class Model {
 public:
  explicit Model(const Limits& limits = {}) : limits_(limits) {}

  AddressSpaces& spaces() { return spaces_; }

  // A profile follows the images that it is given, and all that start from them.
  Profile& open_profile(uint64_t time_ns, uint64_t sample_bytes);
  void watch(Profile& profile, ImageId image, proto::Process facts, CallCounters counters);
  // The same, but `image` itself stays out of the recording.
  void watch_successors(Profile& profile, ImageId image, uint32_t pid);
  // Returns the processes that no profile watches any more.
  std::vector<uint32_t> close_profile(Profile& profile);

  void start(const ImageStart& start);
  void end(const ImageEnd& end);
  void allocate(const Caller& caller, const Allocation& allocation, const RawStack& stack);
  void release(const Caller& caller, const Release& release);
  void begin_resize(const Caller& caller, const Release& release);
  void end_resize(const Caller& caller, bool released);
  void remap(const Caller& caller, const Remapping& remapping, const RawStack& stack);
  void refuse(const Caller& caller, const Refusal& refusal, const RawStack& stack);

  void count(ImageId image, CallCounters counters);
  // For losses that do not say whom they concerned: every open profile owns up to them.
  void lose(const proto::Losses& losses);

  // Changes what each profile says of the image, also after its end.
  void annotate(ImageId image, const std::function<void(proto::Process&)>& change);

  // The image that runs in each watched process.
  const absl::flat_hash_map<uint32_t, ImageId>& running() const { return running_; }
  std::optional<ImageId> image_of(uint32_t pid) const;
  std::optional<uint32_t> pid_of(ImageId image) const;

 private:
  struct Image {
    uint32_t pid = 0;
    bool ended = false;
    std::vector<Profile*> profiles;
    std::vector<Profile::Member*> members;
  };

  Image& join(Profile& profile, ImageId image, uint32_t pid);
  template <class Apply>
  void for_each_member(const Caller& caller, Apply apply);

  Limits limits_;
  AddressSpaces spaces_;
  std::list<Profile> profiles_;
  absl::flat_hash_map<ImageId, Image> images_;
  absl::flat_hash_map<uint32_t, ImageId> running_;
};

}  // namespace alloctrace::model
