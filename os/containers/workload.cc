#include "os/containers/workload.h"

#include <algorithm>

#include "base/text.h"

namespace alloctrace::os {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool consists_of(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

// Docker and podman call a container without a name ADJECTIVE_SURNAME.
bool is_generated_name(std::string_view name) {
  constexpr std::string_view kAdjectives =
      " admiring adoring affectionate agitated amazing angry awesome beautiful blissful bold boring"
      " brave busy charming clever compassionate competent condescending confident cool cranky"
      " crazy dazzling determined distracted dreamy eager ecstatic elastic elated elegant eloquent"
      " epic exciting fervent festive flamboyant focused friendly frosty funny gallant gifted goofy"
      " gracious great happy hardcore heuristic hopeful hungry infallible inspiring intelligent"
      " interesting jolly jovial keen kind laughing loving lucid magical modest musing mystifying"
      " naughty nervous nice nifty nostalgic objective optimistic peaceful pedantic pensive"
      " practical priceless quirky quizzical recursing relaxed reverent romantic sad serene sharp"
      " silly sleepy stoic strange stupefied suspicious sweet tender thirsty trusting unruffled"
      " upbeat vibrant vigilant vigorous wizardly wonderful xenodochial youthful zealous zen ";
  const size_t mark = name.find('_');
  return mark != std::string_view::npos && mark == name.rfind('_') &&
         kAdjectives.find(" " + std::string(name.substr(0, mark)) + " ") != std::string_view::npos;
}

}  // namespace

// A controller's pod is BASE-RANDOM, where BASE- is cut to fit 63 characters. A Deployment's BASE
// ends in a hash, and a CronJob's in the minutes since 1970.
std::string workload_of_pod(std::string_view pod) {
  constexpr std::string_view kRandom = "bcdfghjklmnpqrstvwxz2456789";
  constexpr std::string_view kOfHash = "456789bcdf";
  constexpr size_t kRandomLength = 5, kLongestName = 63, kShortestHash = 6, kShortestTime = 8;
  if (pod.size() < kRandomLength + 2) return std::string(pod);
  std::string_view base = pod.substr(0, pod.size() - kRandomLength);
  const bool is_cut = pod.size() == kLongestName && !base.ends_with('-');
  if (!consists_of(pod.substr(base.size()), kRandom) || (!is_cut && !base.ends_with('-')))
    return std::string(pod);
  if (!is_cut) base.remove_suffix(1);

  const size_t dash = base.rfind('-');
  const std::string_view last = base.substr(dash + 1);
  const bool is_generated =
      (consists_of(last, kOfHash) && (is_cut || last.size() >= kShortestHash)) ||
      (consists_of(last, kDigits) && (is_cut || last.size() >= kShortestTime));
  return std::string(is_generated && dash != 0 ? base.substr(0, dash) : base);
}

std::string workload_of_container(std::string_view name, std::string_view image) {
  if (is_generated_name(name)) {
    const std::string_view repository = base_name(image.substr(0, image.find('@')));
    return std::string(repository.substr(0, repository.find(':')));
  }
  // Nomad adds the allocation's UUID.
  constexpr size_t kUuidLength = 36, kUuidDashes = 4;
  if (name.size() <= kUuidLength + 1) return "";
  const std::string_view end = name.substr(name.size() - kUuidLength - 1);
  if (end[0] != '-' || !consists_of(end, "-0123456789abcdef") ||
      std::ranges::count(end, '-') != kUuidDashes + 1) {
    return "";
  }
  return std::string(name.substr(0, name.size() - end.size()));
}

}  // namespace alloctrace::os
