// The little of NumPy's binary interface that calls need. Declaring it here keeps NumPy out of the build, and
// the buffer protocol and DLPack are slower and do not carry bfloat16 arrays.
#ifndef KINA_PYTHON_NUMPY_H_
#define KINA_PYTHON_NUMPY_H_

#include <nanobind/nanobind.h>

#include "core/table.h"

namespace kina {

namespace nb = nanobind;

// The leading fields of an ndarray, which are the same in NumPy 1 and 2.
struct Array {
  PyObject_HEAD const void* data;
  int rank;
  const int64_t* shape;
  const int64_t* strides;
  PyObject* base;
  PyObject* dtype;
  int flags;

  bool is_row_major() const { return flags & 0x1; }
};

// Must come before anything else here.
void load_numpy();

// Must come before any use of that element type here.
void load_dtype(Element element);

// Null unless the value is an ndarray or of a subclass.
const Array* as_array(nb::handle value);

// Whether the value is an ndarray, of no subclass, that generated code can read as it is.
bool is_dense(nb::handle value, Element element);

// A writable row-major array over `data`, which `owner` keeps alive. Throws ValueError if the shape is too
// big.
nb::object make_array(Element element, int rank, const int64_t* shape, void* data, nb::object owner);

}  // namespace kina

#endif  // KINA_PYTHON_NUMPY_H_
