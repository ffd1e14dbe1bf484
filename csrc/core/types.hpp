// Type aliases that every layer uses.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace insitu {

using Path = std::filesystem::path;

// Option or parameter values as text, by name.
using OptionMap = std::map<std::string, std::string>;

}  // namespace insitu
