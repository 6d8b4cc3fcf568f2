#include "python/function.h"

#include <cstring>

#include "core/call.h"
#include "core/check.h"
#include "core/heap.h"
#include "python/collective.h"
#include "python/errors.h"
#include "python/number.h"
#include "python/numpy.h"
#include "python/output.h"

namespace kina {
namespace {

std::string quoted(nb::handle name) { return "`" + std::string(nb::str(name).c_str()) + "`"; }

bool refuse(std::string message, std::string& refusal) {
  refusal = std::move(message);
  return false;
}

// The position stored under `key`, or -1.
Py_ssize_t position_in(const nb::dict& positions, PyObject* key) {
  PyObject* position = PyDict_GetItem(positions.ptr(), key);
  return position ? PyLong_AsSsize_t(position) : -1;
}

Tree tree_from_zero(nb::handle layout) {
  size_t leaves = 0;
  return Tree(layout, leaves);
}

// The results of a call until Python owns them.
struct Blocks {
  ~Blocks() {
    for (; adopted < made; ++adopted) release_result(blocks[adopted]);
  }

  nb::object adopt_next() {
    const auto release = [](PyObject* capsule) { release_result(PyCapsule_GetPointer(capsule, nullptr)); };
    nb::object owner = nb::steal(PyCapsule_New(blocks[adopted], nullptr, release));
    if (!owner.is_valid()) throw nb::python_error();
    ++adopted;
    return owner;
  }

  std::vector<void*> blocks;
  size_t made = 0;
  size_t adopted = 0;
};

}  // namespace

Function::Function(nb::bytes table_bytes, nb::tuple parameters, nb::dict defaults, nb::dict dimensions,
                   nb::handle result, nb::object entry, nb::object convert)
    : table_words_(table_bytes.size() / sizeof(int64_t) + 1),
      dimension_positions_(dimensions),
      result_(tree_from_zero(result)),
      convert_(convert) {
  std::memcpy(table_words_.data(), table_bytes.data(), table_bytes.size());
  if (table().version != kTableVersion) {
    throw nb::import_error("kina_runtime._native is out of date: rebuild it");
  }
  nb::list names;
  size_t leaves = 0;
  parameters_.reserve(parameters.size());
  for (nb::handle layout : parameters) {
    const nb::object key = layout.attr("key");
    names.append(key);
    parameter_positions_[key] = parameters_.size();
    parameters_.push_back({Tree(layout, leaves), nb::borrow(PyDict_GetItem(defaults.ptr(), key.ptr()))});
  }
  names_ = nb::tuple(names);
  for (int64_t position = 0; position < table().arguments.count; ++position) {
    load_dtype(table().at(table().arguments, position).element);
  }
  for (int64_t position = 0; position < table().results.count; ++position) {
    const TensorType& type = table().at(table().results, position);
    load_dtype(type.element);
    result_axes_ += type.shape.count;
  }
  if (nb::isinstance<nb::int_>(entry)) {
    native_entry_ = reinterpret_cast<kina_entry>(nb::cast<uintptr_t>(entry));
  } else {
    python_entry_ = entry;
  }
}

nb::object Function::call(nb::handle positional, nb::handle keywords) const {
  PyObject* key;
  for (Py_ssize_t cursor = 0; keywords.is_valid() && PyDict_Next(keywords.ptr(), &cursor, &key, nullptr);) {
    if (!takes(key)) throw Refusal{name() + " has no parameter or dimension " + quoted(key)};
  }
  Invocation invocation;
  if (!bind(names_, positional, keywords, invocation) || !check(invocation)) {
    throw Refusal{invocation.refusal};
  }
  return run(invocation);
}

bool Function::takes(nb::handle keyword) const {
  return parameter_positions_.contains(keyword) || dimension_positions_.contains(keyword);
}

bool Function::bind(nb::handle names, nb::handle positional, nb::handle keywords,
                    Invocation& invocation) const {
  std::string& refusal = invocation.refusal;
  const Py_ssize_t count = PyTuple_GET_SIZE(positional.ptr());
  if (const Py_ssize_t most = PyTuple_GET_SIZE(names.ptr()); count > most) {
    const std::string noun = most == 1 ? " positional argument" : " positional arguments";
    return refuse(name() + " takes " + std::to_string(most) + noun + ", got " + std::to_string(count),
                  refusal);
  }
  invocation.leaves.assign(table().arguments.count, nb::object());
  invocation.outline.clear();
  invocation.given.assign(table().dimensions.count, kNotGiven);
  Leaves values(parameters_.size());
  for (Py_ssize_t index = 0; index < count; ++index) {
    PyObject* key = PyTuple_GET_ITEM(names.ptr(), index);
    const Py_ssize_t position = position_in(parameter_positions_, key);
    if (position < 0) return refuse(name() + " has no parameter " + quoted(key), refusal);
    values[position] = nb::borrow(PyTuple_GET_ITEM(positional.ptr(), index));
  }
  PyObject* key;
  PyObject* value;
  for (Py_ssize_t cursor = 0; keywords.is_valid() && PyDict_Next(keywords.ptr(), &cursor, &key, &value);) {
    if (const Py_ssize_t position = position_in(parameter_positions_, key); position >= 0) {
      if (values[position].is_valid()) return refuse(name() + " got two values for " + quoted(key), refusal);
      values[position] = nb::borrow(value);
    } else if (const Py_ssize_t dimension = position_in(dimension_positions_, key); dimension >= 0) {
      if (!bind_dimension(key, value, invocation.given[dimension], refusal)) return false;
    }
  }
  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Parameter& parameter = parameters_[position];
    const nb::object& chosen = values[position].is_valid() ? values[position] : parameter.fallback;
    if (!chosen.is_valid()) {
      return refuse(name() + " is missing the argument " + quoted(names_[position]), refusal);
    }
    if (!parameter.tree.flatten(chosen, invocation)) return false;
  }
  return true;
}

bool Function::bind_dimension(nb::handle key, nb::handle value, int64_t& given, std::string& refusal) const {
  if (!PyBool_Check(value.ptr())) {
    given = PyLong_AsLongLong(value.ptr());
    if (!PyErr_Occurred() && given != kNotGiven) return true;
    PyErr_Clear();
  }
  return refuse("dimension " + quoted(key) + " of " + name() +
                    ": expected a natural number below 2**63, got " + nb::repr(value).c_str(),
                refusal);
}

bool Function::check(Invocation& invocation, int64_t sorted) const {
  Leaves& leaves = invocation.leaves;
  const auto element = [this](size_t position) { return table().at(table().arguments, position).element; };
  // Conversions come first, because the Python code that they run could reshape an array already looked at.
  for (size_t position = 0; position < leaves.size(); ++position) {
    if (is_dense(leaves[position], element(position))) continue;
    invocation.numbers.resize(leaves.size());
    if (native_entry_ && store_number(leaves[position], element(position), &invocation.numbers[position])) {
      continue;
    }
    leaves[position] = convert_(position, leaves[position]);
  }
  std::vector<Argument> arguments(leaves.size());
  invocation.data.resize(leaves.size());
  for (size_t position = 0; position < leaves.size(); ++position) {
    if (const Array* array = as_array(leaves[position])) {
      if (!is_dense(leaves[position], element(position))) {
        throw nb::value_error("an argument changed in the call");
      }
      arguments[position] = {element(position), array->rank, array->shape, array->data};
    } else {
      arguments[position] = {element(position), 0, nullptr, &invocation.numbers[position]};
    }
    invocation.data[position] = arguments[position].data;
  }
  invocation.dims.resize(invocation.given.size());
  Report report;
  if (kina::check(table(), arguments.data(), invocation.given.data(), invocation.dims.data(), report)) {
    return true;
  }
  if (report.unsorted <= sorted) return refuse(report.message(), invocation.refusal);
  const StoredType& type = table().at(table().stored, report.unsorted);
  nb::list arrays;
  for (int64_t leaf = type.first; leaf <= type.values; ++leaf) arrays.append(leaves[leaf]);
  const nb::object mended = convert_.attr("sort")(report.unsorted, arrays);
  for (int64_t leaf = type.first; leaf <= type.values; ++leaf) leaves[leaf] = mended[leaf - type.first];
  return check(invocation, report.unsorted);
}

nb::object Function::run(Invocation& invocation) const {
  Leaves results = native_entry_ ? run_native(invocation) : run_python(invocation);
  return result_.unflatten(results);
}

Leaves Function::run_native(const Invocation& invocation) const {
  Blocks made{std::vector<void*>(table().results.count)};
  std::vector<int64_t> extents(result_axes_);
  Report report;
  PythonOutput output;
  PythonPeers peers;
  bool succeeded;
  {
    nb::gil_scoped_release unlocked;
    succeeded = kina::run(table(), native_entry_, invocation.data.data(), invocation.dims.data(),
                          made.blocks.data(), extents.data(), report, output, &peers);
  }
  if (!succeeded) {
    output.rethrow();
    peers.rethrow();
    raise_run_error(report);
  }
  made.made = made.blocks.size();
  Leaves results(made.made);
  const int64_t* shape = extents.data();
  for (size_t position = 0; position < results.size(); ++position) {
    const TensorType& type = table().at(table().results, position);
    try {
      results[position] =
          make_array(type.element, type.shape.count, shape, made.blocks[position], made.adopt_next());
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      report.code = "K7210";
      raise_run_error(report << "NumPy cannot hold a result of " << name().c_str() << ": "
                             << nb::str(error.value()).c_str());
    }
    shape += type.shape.count;
  }
  return results;
}

Leaves Function::run_python(const Invocation& invocation) const {
  nb::list dims;
  for (const int64_t value : invocation.dims) dims.append(value);
  nb::list arrays;
  for (const nb::object& leaf : invocation.leaves) arrays.append(leaf);
  const nb::object returned = python_entry_(dims, arrays);
  Leaves results;
  for (int64_t position = 0; position < table().results.count; ++position)
    results.push_back(returned[position]);
  return results;
}

int Function::traverse(visitproc visit, void* arg) const {
  Py_VISIT(python_entry_.ptr());
  Py_VISIT(convert_.ptr());
  return 0;
}

void Function::clear() {
  python_entry_ = nb::none();
  convert_ = nb::none();
}

}  // namespace kina
