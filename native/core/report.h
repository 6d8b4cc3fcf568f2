// Why a call was refused or failed, built without allocating.
#ifndef KINA_CORE_REPORT_H_
#define KINA_CORE_REPORT_H_

#include <stddef.h>
#include <stdint.h>

namespace kina {

class Report {
 public:
  Report() { message_[0] = '\0'; }

  // Each of these appends to the message, and drops what does not fit.
  Report& operator<<(const char* text);
  Report& operator<<(char character);
  Report& operator<<(int64_t number);

  const char* message() const { return message_; }

  const char* code = "K7010";
  const char* file = "";
  int64_t line = 0;
  int64_t column = 0;
  // The position in Table::stored of an argument that sorting its entries would mend, or -1.
  int64_t unsorted = -1;

 private:
  size_t length_ = 0;
  char message_[2048];
};

}  // namespace kina

#endif  // KINA_CORE_REPORT_H_
