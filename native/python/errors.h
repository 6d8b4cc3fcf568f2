// Raises the exceptions of kina_runtime.errors.
#ifndef KINA_PYTHON_ERRORS_H_
#define KINA_PYTHON_ERRORS_H_

#include <nanobind/nanobind.h>

#include <string>

#include "core/report.h"

namespace kina {

// A call does not fit a function. It reaches Python as ArgumentError, unless a dispatcher has another to try.
struct Refusal {
  std::string message;
};

void set_error(const Refusal& refusal);

[[noreturn]] void raise_run_error(const Report& report);

}  // namespace kina

#endif  // KINA_PYTHON_ERRORS_H_
