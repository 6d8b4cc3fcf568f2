// The text of `print`, as "Printing" in specs/core.md defines it.
#ifndef KINA_CORE_PRINT_H_
#define KINA_CORE_PRINT_H_

#include <stddef.h>
#include <stdint.h>

namespace kina {

// Where a call's text goes.
class Output {
 public:
  virtual void write(const char* text, size_t length) = 0;
  // Delivers what has been written, which is whole lines. False stops the call.
  virtual bool flush() = 0;
  // Whether whoever waits for the output wants the call to stop. It is asked often, on the calling thread.
  virtual bool interrupted() { return false; }

 protected:
  ~Output() = default;
};

Output& standard_output();

// The service kina_call.print. False if the output has failed.
bool print(Output& output, int64_t element, int64_t rank, const int64_t* shape, const void* data);

}  // namespace kina

#endif  // KINA_CORE_PRINT_H_
