// One compiled function as a Python callable: bind, convert, check, run.
#ifndef KINA_PYTHON_FUNCTION_H_
#define KINA_PYTHON_FUNCTION_H_

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "core/table.h"
#include "kina/abi.h"
#include "python/tree.h"

namespace kina {

// A call on its way through a Function.
struct Invocation : Flattening {
  // For each dimension, the value of its keyword or kNotGiven.
  std::vector<int64_t> given;
  std::vector<int64_t> dims;
  // One for each leaf that is a Python number, which is converted in place.
  std::vector<int64_t> numbers;
  std::vector<const void*> data;
};

class Function {
 public:
  // kina_runtime.function.Function says what these are.
  Function(nb::bytes table, nb::tuple parameters, nb::dict defaults, nb::dict dimensions, nb::handle result,
           nb::object entry, nb::object convert);

  // `keywords` is a dict or null.
  nb::object call(nb::handle positional, nb::handle keywords) const;

  // The three steps of a call. `bind` gives the positional arguments the `names`, and passes over keywords
  // that the function does not take.
  bool bind(nb::handle names, nb::handle positional, nb::handle keywords, Invocation& invocation) const;
  // `check` has the sparse arguments after position `sorted` copied into order, if that is what they need.
  bool check(Invocation& invocation, int64_t sorted = -1) const;
  nb::object run(Invocation& invocation) const;

  bool takes(nb::handle keyword) const;

  int traverse(visitproc visit, void* arg) const;
  void clear();

 private:
  struct Parameter {
    Tree tree;
    nb::object fallback;
  };

  bool bind_dimension(nb::handle name, nb::handle value, int64_t& given, std::string& refusal) const;
  Leaves run_native(const Invocation& invocation) const;
  Leaves run_python(const Invocation& invocation) const;
  std::string name() const { return table().text(table().name); }
  const Table& table() const { return *reinterpret_cast<const Table*>(table_words_.data()); }

  std::vector<int64_t> table_words_;
  nb::tuple names_;
  std::vector<Parameter> parameters_;
  // From a name to a position in `parameters_`, and in the table's dimensions.
  nb::dict parameter_positions_;
  nb::dict dimension_positions_;
  Tree result_;
  size_t result_axes_ = 0;
  kina_entry native_entry_ = nullptr;
  nb::object python_entry_;
  nb::object convert_;
};

}  // namespace kina

#endif  // KINA_PYTHON_FUNCTION_H_
