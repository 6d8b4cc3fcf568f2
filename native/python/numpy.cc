#include "python/numpy.h"

#include <iterator>

namespace kina {
namespace {

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "Kina needs a 64-bit platform");

constexpr unsigned kNewestAbi = 0x02000000;
constexpr int kWritable = 0x400;

// Positions in NumPy's table of functions.
enum { kAbiVersion = 0, kArrayType = 2, kNewFromDescr = 94, kSetBaseObject = 282 };

void** api = nullptr;
// Never released, since arrays may be in use until the interpreter is gone.
nb::handle element_dtypes[std::size(kElementNames)];

nb::handle& dtype_of(Element element) { return element_dtypes[static_cast<int>(element)]; }

PyTypeObject* array_type() { return static_cast<PyTypeObject*>(api[kArrayType]); }

}  // namespace

void load_numpy() {
  nb::object capsule = nb::module_::import_("numpy._core._multiarray_umath").attr("_ARRAY_API");
  api = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!api) throw nb::python_error();
  if (reinterpret_cast<unsigned (*)()>(api[kAbiVersion])() > kNewestAbi) {
    throw nb::import_error("this kina-runtime works with NumPy 2; upgrade it, or install \"numpy<3\"");
  }
}

void load_dtype(Element element) {
  if (dtype_of(element).is_valid()) return;
  const nb::object dtypes = nb::module_::import_("kina_runtime.elements").attr("ELEMENTS");
  dtype_of(element) = nb::object(dtypes[kElementNames[static_cast<int>(element)]]).release();
}

const Array* as_array(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(), array_type()) ? reinterpret_cast<const Array*>(value.ptr())
                                                       : nullptr;
}

bool is_dense(nb::handle value, Element element) {
  if (Py_TYPE(value.ptr()) != array_type()) return false;
  const auto* array = reinterpret_cast<const Array*>(value.ptr());
  return array->dtype == dtype_of(element).ptr() && array->is_row_major();
}

nb::object make_array(Element element, int rank, const int64_t* shape, void* data, nb::object owner) {
  using NewFromDescr =
      PyObject* (*)(PyTypeObject*, PyObject*, int, const int64_t*, const int64_t*, void*, int, PyObject*);
  using SetBaseObject = int (*)(PyObject*, PyObject*);
  // Both functions steal a reference, even when they fail.
  nb::object array = nb::steal(reinterpret_cast<NewFromDescr>(api[kNewFromDescr])(
      array_type(), dtype_of(element).inc_ref().ptr(), rank, shape, nullptr, data, kWritable, nullptr));
  if (!array.is_valid()) throw nb::python_error();
  if (reinterpret_cast<SetBaseObject>(api[kSetBaseObject])(array.ptr(), owner.release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace kina
