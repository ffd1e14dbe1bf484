// Prevents an append from changing the attributes under which the earlier steps were written.
// All JSON arguments are results of serialize_attributes.
#pragma once

#include <string>

namespace insitu {

// Throws std::invalid_argument if `later_json` would change the meaning of steps written under `earlier_json`.
// `variable_name` is empty for the run's global attributes.
void check_attributes_unchanged(const std::string& variable_name, const std::string& earlier_json,
                                const std::string& later_json);

// Returns the union of both objects, with the value of `earlier_json` where both have a key.
std::string merge_attributes(const std::string& earlier_json, const std::string& later_json);

}  // namespace insitu
