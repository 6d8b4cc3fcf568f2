// The module kina_runtime._native.
#include <nanobind/nanobind.h>

#include <new>

#include "core/heap.h"
#include "core/machine.h"
#include "python/dispatcher.h"
#include "python/errors.h"
#include "python/function.h"
#include "python/numpy.h"

namespace kina {
namespace {

// The slots of a callable that takes part in garbage collection. Filling tp_call directly spares each call
// the lookup of __call__ and a copy of its arguments.
template <typename Callable>
struct Slots {
  static PyObject* call(PyObject* self, PyObject* positional, PyObject* keywords) {
    try {
      try {
        if (!nb::inst_ready(self)) throw nb::type_error("the object was not initialised");
        return nb::inst_ptr<Callable>(self)->call(positional, keywords).release().ptr();
      } catch (const Refusal& refusal) {
        set_error(refusal);
      }
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
    return nullptr;
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? nb::inst_ptr<Callable>(self)->traverse(visit, arg) : 0;
  }

  static int clear(PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<Callable>(self)->clear();
    return 0;
  }

  static inline PyType_Slot all[] = {
      {Py_tp_call, reinterpret_cast<void*>(call)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {0, nullptr},
  };
};

void define(nb::module_& module) {
  // Functions that are still alive when the interpreter exits are the normal case.
  nb::set_leak_warnings(false);
  load_numpy();

  nb::class_<Function>(module, "Function", nb::type_slots(Slots<Function>::all))
      .def(nb::init<nb::bytes, nb::tuple, nb::dict, nb::dict, nb::handle, nb::object, nb::object>());
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(Slots<Dispatcher>::all))
      .def(nb::init<nb::iterable, nb::callable>());
  module.def("thread_count", [] { return settings().limits.threads; });
  module.def("memory", [] {
    const MemoryUse use = memory_use();
    return nb::make_tuple(use.live, use.peak, use.kept);
  });
  module.def("trim", trim);
}

}  // namespace
}  // namespace kina

NB_MODULE(_native, module) { kina::define(module); }
