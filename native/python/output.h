// What compiled code prints, on its way to sys.stdout.
#ifndef KINA_PYTHON_OUTPUT_H_
#define KINA_PYTHON_OUTPUT_H_

#include <nanobind/nanobind.h>

#include <exception>
#include <string>

#include "core/print.h"

namespace kina {

// It is made and destroyed with the GIL, and written to without.
class PythonOutput final : public Output {
 public:
  void write(const char* text, size_t length) override {
    try {
      lines_.append(text, length);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  bool flush() override {
    nanobind::gil_scoped_acquire locked;
    try {
      using namespace nanobind::literals;
      const nanobind::str text(lines_.data(), lines_.size());
      nanobind::module_::import_("builtins").attr("print")(text, "end"_a = "", "flush"_a = true);
      // So Ctrl-C stops a long loop that shows its progress.
      if (PyErr_CheckSignals()) throw nanobind::python_error();
    } catch (...) {
      error_ = std::current_exception();
    }
    lines_.clear();
    return !error_;
  }

  // Raises whatever made `flush` fail.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::string lines_;
  std::exception_ptr error_;
};

}  // namespace kina

#endif  // KINA_PYTHON_OUTPUT_H_
