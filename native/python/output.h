// What compiled code prints, on its way to sys.stdout.
#ifndef KINA_PYTHON_OUTPUT_H_
#define KINA_PYTHON_OUTPUT_H_

#include <nanobind/nanobind.h>

#include <time.h>

#include <cstdint>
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

  // Runs Python's signal handlers now and then, so that the call stops just when Python code would.
  bool interrupted() override {
    if (error_) return true;
    const int64_t now = milliseconds();
    if (next_look_ == 0) next_look_ = now + kMillisecondsBetweenLooks;
    if (now < next_look_) return false;
    nanobind::gil_scoped_acquire locked;
    try {
      if (PyErr_CheckSignals()) throw nanobind::python_error();
      // A call that nothing can stop need not wait for the GIL again.
      const nanobind::object again = nanobind::module_::import_("kina_runtime.interruption").attr("look")();
      next_look_ = again.ptr() == Py_True ? milliseconds() + kMillisecondsBetweenLooks : INT64_MAX;
    } catch (...) {
      error_ = std::current_exception();
    }
    return static_cast<bool>(error_);
  }

  // Raises whatever made `flush` fail, or interrupted the call.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr int64_t kMillisecondsBetweenLooks = 100;

  static int64_t milliseconds() {
    timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
  }

  int64_t next_look_ = 0;
  std::string lines_;
  std::exception_ptr error_;
};

}  // namespace kina

#endif  // KINA_PYTHON_OUTPUT_H_
