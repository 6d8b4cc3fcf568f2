#include "core/check.h"

#include <string.h>

#include "core/levels.h"
#include "core/storage.h"
#include "core/structure.h"

namespace kina {
namespace {

// The number of elements, or -1 if no tensor can have this shape.
int64_t element_count(const Argument& argument) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < argument.rank; ++axis) {
    if (argument.shape[axis] < 0 || __builtin_mul_overflow(count, argument.shape[axis], &count)) return -1;
  }
  return count;
}

// The position of element number `index` along one axis.
int64_t coordinate(const Argument& argument, int64_t index, int64_t axis) {
  for (int64_t inner = argument.rank - 1; inner > axis; --inner) index /= argument.shape[inner];
  return index % argument.shape[axis];
}

struct Checker {
  const Table& table;
  const Argument* arguments;
  const int64_t* given;
  int64_t* dims;
  Report& report;

  // Each step may rely on those before it. The indices come last, since only they cost a pass over data.
  bool check() {
    return all(table.arguments.count, &Checker::check_kind) &&
           all(table.order.count, &Checker::find_dimension) &&
           all(table.stored.count, &Checker::check_stored_shape) &&
           all(table.arguments.count, &Checker::check_shape) &&
           all(table.facts.count, &Checker::check_fact) &&
           all(table.arguments.count, &Checker::check_indices) &&
           all(table.stored.count, &Checker::check_stored) &&
           all(table.structures.count, &Checker::check_zeros);
  }

  bool check_stored_shape(int64_t position) {
    const StoredType& type = table.at(table.stored, position);
    if (!check_shape(type.first)) return false;
    const Expression* extents = &table.at(type.shape, 0);
    bool agrees = true;
    for (int64_t axis = 0; axis < type.shape.count; ++axis) {
      const Value wanted = value(extents[axis]);
      agrees &= !wanted.overflowed && wanted.number == index_at(arguments[type.first], axis);
    }
    if (agrees) return true;
    kina::expected(table, type, report) << ", got the shape ";
    write_list(type.shape.count, [&](int64_t axis) { report << index_at(arguments[type.first], axis); });
    report << "; the shape must be ";
    write_list(type.shape.count, [&](int64_t axis) { write(value(extents[axis])); });
    write_dimensions(", since ", extents, type.shape.count);
    return false;
  }

  // The same pattern as one that is in order is in order too, so the scan is for when they differ.
  bool check_stored(int64_t position) {
    Report ignored;
    const bool shares = table.at(table.stored, position).pattern_of >= 0;
    return (shares && check_pattern(table, position, arguments, ignored)) ||
           (check_storage(table, position, arguments, report) &&
            check_pattern(table, position, arguments, report));
  }

  bool check_zeros(int64_t position) {
    return check_structure(table, table.at(table.structures, position), arguments, dims, report);
  }

  bool all(int64_t count, bool (Checker::*step)(int64_t)) {
    for (int64_t position = 0; position < count; ++position) {
      if (!(this->*step)(position)) return false;
    }
    return true;
  }

  Value value(Expression expression) const { return evaluate(table, expression, arguments, dims); }

  bool check_kind(int64_t position) {
    const TensorType& type = table.at(table.arguments, position);
    const Argument& argument = arguments[position];
    const bool same_rank = argument.rank == type.shape.count;
    if (same_rank && argument.element == type.element && element_count(argument) >= 0) {
      if (argument.data || element_count(argument) == 0) return true;
      expected(type) << ", got a null pointer for its data";
      return false;
    }
    expected(type);
    if (!same_rank) report << " (rank " << type.shape.count << ")";
    got(argument);
    if (!same_rank) report << " (rank " << argument.rank << ")";
    return false;
  }

  bool find_dimension(int64_t turn) {
    const int64_t position = table.at(table.order, turn);
    const Dimension& dimension = table.at(table.dimensions, position);
    if (given[position] != kNotGiven) return accept_given(dimension, dims[position] = given[position]);
    const Expression rule = dimension.source != kNoExpression ? dimension.source : dimension.fallback;
    if (rule == kNoExpression) {
      about(dimension) << "the arguments do not determine it, so pass it by keyword";
      return false;
    }
    const Value found = value(rule);
    dims[position] = found.number;
    if (!found.overflowed && found.number >= 0) return true;
    about(dimension) << "expected a natural number, got ";
    write(found) << " " << table.text(dimension.origin);
    write_sources(rule);
    return false;
  }

  bool accept_given(const Dimension& dimension, int64_t number) {
    if (number < 0) {
      about(dimension) << "expected a natural number, got " << number;
      return false;
    }
    if (dimension.source == kNoExpression) return true;
    const Value found = value(dimension.source);
    if (found.divided_by_zero || (!found.overflowed && found.number == number)) return true;
    about(dimension) << "expected ";
    write(found) << " (" << table.text(dimension.origin) << "), got " << number;
    write_sources(dimension.source);
    return false;
  }

  bool check_shape(int64_t position) {
    const TensorType& type = table.at(table.arguments, position);
    const Argument& argument = arguments[position];
    const Expression* extents = &table.at(type.shape, 0);
    bool agrees = true;
    for (int64_t axis = 0; agrees && axis < argument.rank; ++axis) {
      const Value wanted = value(extents[axis]);
      agrees = !wanted.overflowed && wanted.number == argument.shape[axis];
    }
    if (agrees) return true;
    expected(type);
    got(argument);
    report << "; the shape must be ";
    write_list(argument.rank, [&](int64_t axis) { write(value(extents[axis])); });
    write_dimensions(", since ", extents, argument.rank);
    return false;
  }

  bool check_fact(int64_t position) {
    const Fact& fact = table.at(table.facts, position);
    const Value truth = value(fact.condition);
    if (!truth.overflowed && truth.number != 0) return true;
    report << table.text(table.name) << " needs `" << table.text(fact.text) << "`, which "
           << (truth.overflowed ? "overflows" : "is false");
    write_dimensions(" with ", &fact.condition, 1);
    return false;
  }

  bool check_indices(int64_t position) {
    const TensorType& type = table.at(table.arguments, position);
    if (type.bound == kNoExpression) return true;
    const Argument& argument = arguments[position];
    const Value bound = value(type.bound);
    for (int64_t index = 0, count = element_count(argument); index < count; ++index) {
      int64_t element;
      memcpy(&element, static_cast<const char*>(argument.data) + index * sizeof element, sizeof element);
      if (!bound.overflowed && element >= 0 && element < bound.number) continue;
      expected(type) << ", got " << element;
      if (argument.rank > 0) {
        report << " at position ";
        write_list(argument.rank, [&](int64_t axis) { report << coordinate(argument, index, axis); });
      }
      report << "; an index must be at least 0 and below ";
      write(bound);
      write_dimensions(", since ", &type.bound, 1);
      return false;
    }
    return true;
  }

  Report& expected(const TensorType& type) { return kina::expected(table, type, report); }

  Report& about(const Dimension& dimension) {
    return report << "dimension `" << table.text(dimension.name) << "` of " << table.text(table.name) << ": ";
  }

  void got(const Argument& argument) {
    report << ", got ";
    write(argument);
  }

  void write(const Argument& argument) {
    report << kElementNames[static_cast<int>(argument.element)];
    if (argument.rank > 0) write_list(argument.rank, [&](int64_t axis) { report << argument.shape[axis]; });
  }

  Report& write(Value value) { return value.overflowed ? report << "an overflow" : report << value.number; }

  template <typename Write>
  void write_list(int64_t count, Write write_item) {
    report << "[";
    for (int64_t position = 0; position < count; ++position) {
      if (position > 0) report << ", ";
      write_item(position);
    }
    report << "]";
  }

  // Writes the value and the origin of each dimension that the expressions use, after `opening` if any.
  void write_dimensions(const char* opening, const Expression* expressions, int64_t count) {
    for (int64_t position = 0; position < table.dimensions.count; ++position) {
      bool used = false;
      for (int64_t each = 0; each < count; ++each) used |= mentions(table, expressions[each], position);
      if (!used) continue;
      const Dimension& dimension = table.at(table.dimensions, position);
      report << opening << table.text(dimension.name) << " = " << dims[position] << " ("
             << (given[position] != kNotGiven ? "by keyword" : table.text(dimension.origin)) << ")";
      opening = ", ";
    }
  }

  // Writes the arguments whose extents an expression reads.
  void write_sources(Expression expression) {
    const Node& node = table.at(table.nodes, expression);
    if (node.op == Operator::kExtent) {
      const TensorType& type = table.at(table.arguments, node.left);
      report << "; `" << table.text(type.path) << "` must be " << table.text(type.text) << " and is ";
      write(arguments[node.left]);
    } else if (node.op != Operator::kConstant && node.op != Operator::kDimension &&
               node.op != Operator::kFresh && node.op != Operator::kItem) {
      write_sources(node.left);
      write_sources(node.right);
    }
  }
};

}  // namespace

bool check(const Table& table, const Argument* arguments, const int64_t* given, int64_t* dims,
           Report& report) {
  return Checker{table, arguments, given, dims, report}.check();
}

}  // namespace kina
