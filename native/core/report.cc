#include "core/report.h"

#include <inttypes.h>
#include <stdio.h>

namespace kina {

Report& Report::operator<<(const char* text) {
  while (*text) *this << *text++;
  return *this;
}

Report& Report::operator<<(char character) {
  if (length_ + 1 < sizeof message_) {
    message_[length_++] = character;
    message_[length_] = '\0';
  }
  return *this;
}

Report& Report::operator<<(int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%" PRId64, number);
  return *this << digits;
}

}  // namespace kina
