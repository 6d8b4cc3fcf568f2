#include "python/errors.h"

#include <cstring>

namespace kina {
namespace {

namespace nb = nanobind;

// A message that was cut short may end inside a character.
nb::object decode(const char* text) {
  return nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "replace"));
}

template <typename... Arguments>
void set(const char* name, const Arguments&... arguments) {
  nb::object type = nb::module_::import_("kina_runtime.errors").attr(name);
  PyErr_SetObject(type.ptr(), type(arguments...).ptr());
}

}  // namespace

void set_error(const Refusal& refusal) { set("ArgumentError", decode(refusal.message.c_str())); }

void raise_run_error(const Report& report) {
  set("RunError", report.code, decode(report.message()), decode(report.file), report.line, report.column);
  throw nb::python_error();
}

}  // namespace kina
