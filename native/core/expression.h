// The arithmetic of signatures.
#ifndef KINA_CORE_EXPRESSION_H_
#define KINA_CORE_EXPRESSION_H_

#include "core/table.h"

namespace kina {

// A dense, row-major tensor as the caller has it, at any alignment.
struct Argument {
  Element element;
  int64_t rank;
  const int64_t* shape;
  const void* data;
};

struct Value {
  int64_t number;
  // The number means nothing if this is set.
  bool overflowed;
  bool divided_by_zero;
};

// Division floors, x // 0 is 0 and x % 0 is x. `and` and `or` skip the right side if the left decides.
Value evaluate(const Table& table, Expression expression, const Argument* arguments, const int64_t* dims);

// Both ends are included.
struct Interval {
  int64_t low;
  int64_t high;
};

// Bounds on a Structure's expression while each coordinate is in its interval. They are exact if each is one
// number and nothing overflows.
Interval bounds(const Table& table, Expression expression, const int64_t* dims, const Interval* coordinates);

bool mentions(const Table& table, Expression expression, int64_t dimension);

}  // namespace kina

#endif  // KINA_CORE_EXPRESSION_H_
