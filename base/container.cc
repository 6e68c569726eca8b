#include "base/container.h"

#include <fmt/format.h>

#include "base/process_selection.h"

namespace alloctrace {

bool is_container_id(std::string_view text) {
  return text.size() == kContainerIdDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string Container::full_name() const {
  return pod.empty() ? name : fmt::format("{}/{}/{}", pod_namespace, pod, name);
}

std::string Container::service() const {
  if (!pod.empty()) return fmt::format("{}/{}/{}", pod_namespace, workload, name);
  return workload.empty() ? name : workload;
}

std::string Container::describe() const {
  std::string details = image;
  if (!id.starts_with(name) && !id.empty())
    details += (image.empty() ? "ID " : ", ID ") + id.substr(0, kShortContainerIdDigits);
  return details.empty() ? full_name() : fmt::format("{} ({})", full_name(), details);
}

bool Container::fits(const std::optional<std::string>& pattern) const {
  if (!pattern) return true;
  const std::string short_id = id.substr(0, kShortContainerIdDigits);
  // An older recording has only the start of the ID, as the name.
  if (is_container_id(*pattern))
    return *pattern == id || (id.empty() && pattern->substr(0, kShortContainerIdDigits) == name);
  // "db*" is for names, and would fit one ID in 256.
  constexpr size_t kFewestDigits = 4;
  if (pattern->find_first_not_of("0123456789abcdef") >= kFewestDigits &&
      fits_pattern(pattern, short_id))
    return true;
  if (pod.empty() || pattern->find('/') == std::string::npos)
    return fits_pattern(pattern, name) || (!name.empty() && *pattern == service());
  return fits_pattern(pattern, full_name()) || fits_pattern(pattern, service()) ||
         fits_pattern(pattern, pod + "/" + name) || fits_pattern(pattern, workload + "/" + name);
}

bool Container::fits_image(const std::optional<std::string>& pattern) const {
  if (!pattern) return true;
  const std::string tagged = image.substr(0, image.find('@'));
  const size_t last_part = tagged.rfind('/') + 1;  // a registry's port has a colon too
  for (const std::string& form : {image, tagged, tagged.substr(0, tagged.find(':', last_part))}) {
    if (fits_pattern(pattern, form) || fits_pattern("*/" + *pattern, form)) return true;
  }
  return false;
}

}  // namespace alloctrace
