// Hands the collectives of generated code to kina_runtime.devices.
#ifndef KINA_PYTHON_COLLECTIVE_H_
#define KINA_PYTHON_COLLECTIVE_H_

#include <nanobind/nanobind.h>

#include <exception>

#include "core/call.h"
#include "python/numpy.h"

namespace kina {

// It is made and destroyed with the GIL, and used without.
class PythonPeers final : public Peers {
 public:
  bool exchange(const char* request, int64_t count, const kina_view* views) override {
    nb::gil_scoped_acquire locked;
    try {
      nb::list arrays;
      for (const kina_view* view = views; view < views + count; ++view) {
        const auto element = static_cast<Element>(view->element);
        load_dtype(element);
        // The call owns the memory, and `serve` keeps no array.
        arrays.append(make_array(element, static_cast<int>(view->rank), view->shape, view->data, nb::none()));
      }
      nb::module_::import_("kina_runtime.devices.collectives").attr("serve")(request, arrays);
    } catch (...) {
      error_ = std::current_exception();
    }
    return !error_;
  }

  // Raises whatever made `exchange` fail.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
};

}  // namespace kina

#endif  // KINA_PYTHON_COLLECTIVE_H_
