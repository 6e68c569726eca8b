// The parts of a name that are generated anew for each start, and so are no part of a service's.
#pragma once

#include <string>
#include <string_view>

namespace alloctrace::os {

// The name of its Deployment, DaemonSet, Job or CronJob, as far as the pod's name tells.
std::string workload_of_pod(std::string_view pod);

// Empty if the name serves as it is.
std::string workload_of_container(std::string_view name, std::string_view image);

}  // namespace alloctrace::os
