#pragma once

#include <string>

#include "daemon/pages/host_listing.h"
#include "daemon/pages/listing_query.h"

namespace alloctrace::daemon {

// The page at /: services, deaths and dumps, and processes.
std::string write_front_page(const HostListing& host, const ListingQuery& query);

}  // namespace alloctrace::daemon
