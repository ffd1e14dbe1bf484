#include "writer/adios2_message.hpp"

#include <sstream>
#include <string_view>

namespace insitu {
namespace {

constexpr std::string_view kColourCodePrefix = "\x1b[";
constexpr std::string_view kCallerListEnd = "> : ";

std::string remove_colour_codes(std::string text) {
  size_t begin = text.find(kColourCodePrefix);
  while (begin != text.npos) {
    const size_t last = text.find_first_not_of("0123456789;", begin + kColourCodePrefix.size());
    if (last != text.npos && text[last] == 'm') {
      text.erase(begin, last + 1 - begin);
    } else {
      ++begin;
    }
    begin = text.find(kColourCodePrefix, begin);
  }
  return text;
}

}  // namespace

std::string clean_adios2_message(const std::string& message) {
  std::istringstream stream(remove_colour_codes(message));
  std::string line;
  for (std::string word; stream >> word;) line += (line.empty() ? "" : " ") + word;
  const size_t position = line.rfind(kCallerListEnd);
  return position == line.npos ? line : line.substr(position + kCallerListEnd.size());
}

}  // namespace insitu
