#include "python/dispatcher.h"

#include "python/errors.h"
#include "python/numpy.h"

namespace kina {
namespace {

// Whether the element type of a value follows from its Python type.
bool is_number(nb::handle value) {
  return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()) ||
         nb::isinstance(value, nb::module_::import_("numpy").attr("generic"));
}

// Hashable values are taken to be immutable.
bool is_immutable(nb::handle value) {
  if (PyObject_Hash(value.ptr()) != -1) return true;
  PyErr_Clear();
  return false;
}

}  // namespace

Dispatcher::Dispatcher(nb::iterable parameters, nb::callable specialise)
    : parameters_(parameters), specialise_(specialise) {}

nb::object Dispatcher::call(nb::handle positional, nb::handle keywords) {
  Invocation invocation;
  for (size_t position = 0; position < entries_.size(); ++position) {
    const Entry& entry = entries_[position];
    const Function& function = *entry.function;
    if (entry.matches_names(positional, keywords) &&
        function.bind(parameters_, positional, keywords, invocation) && entry.matches_values(invocation) &&
        function.check(invocation)) {
      return function.run(invocation);
    }
  }
  return specialise_and_call(positional, keywords);
}

nb::object Dispatcher::specialise_and_call(nb::handle positional, nb::handle keywords) {
  nb::dict copy;
  if (keywords.is_valid()) copy.update(keywords);
  const nb::object owner = specialise_(positional, copy);
  if (!nb::isinstance<Function>(owner)) throw nb::type_error("specialise must return a Function");
  const Function& function = nb::cast<const Function&>(owner);
  Invocation invocation;
  if (!function.bind(parameters_, positional, keywords, invocation)) throw Refusal{invocation.refusal};
  Entry entry{owner, &function, PyTuple_GET_SIZE(positional.ptr()), invocation.outline};
  const bool has_form = entry.describe(keywords, invocation.leaves);
  if (!function.check(invocation)) throw Refusal{invocation.refusal};
  if (has_form) entries_.push_back(std::move(entry));
  return function.run(invocation);
}

bool Dispatcher::LeafForm::matches(nb::handle leaf) const {
  if (!leaf.type().is(type)) return false;
  if (!dtype.is_valid()) return true;
  const Array* array = as_array(leaf);
  return array->rank == rank && (array->dtype == dtype.ptr() || dtype.equal(nb::handle(array->dtype)));
}

bool Dispatcher::Entry::matches_names(nb::handle positional, nb::handle given) const {
  const size_t count = given.is_valid() ? PyDict_GET_SIZE(given.ptr()) : 0;
  if (PyTuple_GET_SIZE(positional.ptr()) != positional_count || count != keywords.size()) return false;
  for (const auto& [name, wanted] : keywords) {
    const nb::handle value = PyDict_GetItem(given.ptr(), name.ptr());
    if (!value.is_valid()) return false;
    if (wanted.is_valid() && !(value.type().is(wanted.type()) && wanted.equal(value))) return false;
  }
  return true;
}

bool Dispatcher::Entry::matches_values(const Flattening& flat) const {
  if (flat.outline != outline) return false;
  for (size_t position = 0; position < leaves.size(); ++position) {
    if (!leaves[position].matches(flat.leaves[position])) return false;
  }
  return true;
}

bool Dispatcher::Entry::describe(nb::handle given, const Leaves& values) {
  PyObject* name;
  PyObject* value;
  for (Py_ssize_t cursor = 0; given.is_valid() && PyDict_Next(given.ptr(), &cursor, &name, &value);) {
    const bool taken = function->takes(name);
    if (!taken && !is_immutable(value)) return false;
    keywords.push_back({nb::borrow(name), taken ? nb::object() : nb::borrow(value)});
  }
  for (const nb::object& leaf : values) {
    if (const Array* array = as_array(leaf)) {
      leaves.push_back({nb::borrow(leaf.type()), nb::borrow(array->dtype), array->rank});
    } else if (is_number(leaf)) {
      leaves.push_back({nb::borrow(leaf.type()), nb::object()});
    } else {
      return false;
    }
  }
  return true;
}

int Dispatcher::traverse(visitproc visit, void* arg) const {
  Py_VISIT(specialise_.ptr());
  for (const Entry& entry : entries_) Py_VISIT(entry.owner.ptr());
  return 0;
}

void Dispatcher::clear() {
  specialise_ = nb::none();
  std::deque<Entry>().swap(entries_);
}

}  // namespace kina
