// A generic function as a Python callable: finds the specialisation for a call without running Python code.
#ifndef KINA_PYTHON_DISPATCHER_H_
#define KINA_PYTHON_DISPATCHER_H_

#include <nanobind/nanobind.h>

#include <deque>
#include <string>
#include <vector>

#include "python/function.h"

namespace kina {

// Remembers what `specialise` chose for each form of call. A form holds everything that the choice may depend
// on, so the result of a call never depends on the calls before it.
class Dispatcher {
 public:
  Dispatcher(nb::iterable parameters, nb::callable specialise);

  // `keywords` is a dict or null.
  nb::object call(nb::handle positional, nb::handle keywords);

  int traverse(visitproc visit, void* arg) const;
  void clear();

 private:
  struct LeafForm {
    nb::object type;
    // Null for a number.
    nb::object dtype;
    int rank = 0;

    bool matches(nb::handle leaf) const;
  };

  struct KeywordForm {
    nb::object name;
    // Null if the function takes this keyword, and so checks the value itself.
    nb::object value;
  };

  struct Entry {
    nb::object owner;
    const Function* function;
    Py_ssize_t positional_count;
    std::string outline;
    std::vector<KeywordForm> keywords = {};
    std::vector<LeafForm> leaves = {};

    bool matches_names(nb::handle positional, nb::handle keywords) const;
    bool matches_values(const Flattening& flat) const;
    // False if the call holds something whose form cannot be compared cheaply.
    bool describe(nb::handle keywords, const Leaves& leaves);
  };

  nb::object specialise_and_call(nb::handle positional, nb::handle keywords);

  nb::tuple parameters_;
  nb::object specialise_;
  // A deque, because another thread may add an entry while a call is using one.
  std::deque<Entry> entries_;
};

}  // namespace kina

#endif  // KINA_PYTHON_DISPATCHER_H_
