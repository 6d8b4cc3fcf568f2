#include "python/number.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace kina {
namespace {

template <typename Number>
bool store(Number number, void* storage) {
  std::memcpy(storage, &number, sizeof number);
  return true;
}

template <typename Integer>
bool store_narrowed(int64_t number, void* storage) {
  return static_cast<Integer>(number) == number && store(static_cast<Integer>(number), storage);
}

bool store_float(double number, Element element, void* storage) {
  if (element == Element::kF64) return store(number, storage);
  const bool fits = !std::isfinite(number) || std::abs(number) <= std::numeric_limits<float>::max();
  return element == Element::kF32 && fits && store(static_cast<float>(number), storage);
}

bool store_integer(int64_t number, Element element, void* storage) {
  switch (element) {
    case Element::kU8: return store_narrowed<uint8_t>(number, storage);
    case Element::kI8: return store_narrowed<int8_t>(number, storage);
    case Element::kI32: return store_narrowed<int32_t>(number, storage);
    case Element::kI64: return store(number, storage);
    default: return store_float(static_cast<double>(number), element, storage);
  }
}

}  // namespace

bool store_number(nanobind::handle value, Element element, void* storage) {
  PyObject* object = value.ptr();
  if (PyFloat_CheckExact(object)) return store_float(PyFloat_AS_DOUBLE(object), element, storage);
  if (PyBool_Check(object)) return element == Element::kBool && store<uint8_t>(object == Py_True, storage);
  if (!PyLong_CheckExact(object)) return false;
  int overflow;
  const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
  return !overflow && store_integer(number, element, storage);
}

}  // namespace kina
