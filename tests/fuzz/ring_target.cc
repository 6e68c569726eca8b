#include <array>
#include <cstring>

#include "proto/validation.h"
#include "sources/shm/ring_decoder.h"
#include "tests/fuzz/target.h"
#include "tests/sources/shm/numbered_frames.h"

namespace alloctrace::fuzz {
namespace {

// The records of a recorder's ring.
void fuzz_ring(std::string_view input) {
  constexpr model::ImageId kImage = 1;
  constexpr uint64_t kNowNs = 1'000'000'000;
  std::vector<word_pair> records(input.size() / sizeof(word_pair));
  if (records.empty()) return;
  std::memcpy(records.data(), input.data(), records.size() * sizeof(word_pair));

  model::Model model;
  // The bytes past the last record choose the profile's interval and the recorder's.
  constexpr std::array<uint32_t, 4> kIntervals{0, 4096, 64, 1 << 20};
  const uint32_t sample_bytes = kIntervals.at(input.size() % 4);
  const uint32_t recorder_interval = kIntervals.at(input.size() / 4 % 4);
  model::Profile& profile = model.open_profile({.sample_bytes = sample_bytes});
  model.watch(profile, kImage, {});
  const auto code = std::make_shared<model::Code>(proto::Module::KIND_FILE, "/bin/program");
  shm::NumberedFrames runtimes;
  shm::RingDecoder decoder(
      kImage, recorder_interval,
      [&](uint64_t) {
        return std::vector<shm::Finding>{model::CodeMapping{{0x400000}, {0x500000}, {0}, code}};
      },
      runtimes);
  decoder.expect_errors();
  decoder.apply(records, kNowNs, model);
  decoder.report_losses(records[0].tail, model);

  model::Snapshot snapshot = model.snapshot(profile, kNowNs);
  const proto::Recording& recording = snapshot.recording();
  require(proto::validate(recording).has_value(), "the recording can be saved");
  require(recording.duration_ns() == kNowNs, "no record moves the clock past the present");
  for (const proto::Usage& usage : recording.processes(0).usage())
    require(usage.live().count() <= usage.allocated().count(), "no stack frees more than it has");

  if (sample_bytes != 0 || recorder_interval == 0) return;
  model.change_member(&profile, kImage, [&](model::Profile::Member& member) {
    member.tracker.keep_only_chosen(member.sample_bytes = recorder_interval);
  });
  decoder.apply(records, kNowNs, model);
  require(proto::validate(model.snapshot(profile, kNowNs).recording()).has_value(),
          "the recording can be saved after it has gone over to sampling");
}

const Target kRing("ring", fuzz_ring);

}  // namespace
}  // namespace alloctrace::fuzz
