#include "core/expression.h"

#include "core/basics.h"
#include "core/levels.h"
#include "core/machine.h"

namespace kina {
namespace {

struct Evaluator {
  const Table& table;
  const Argument* arguments;
  const int64_t* dims;
  bool overflowed = false;
  bool divided_by_zero = false;

  int64_t value(Expression expression) {
    const Node& node = table.at(table.nodes, expression);
    switch (node.op) {
      case Operator::kConstant: return node.left;
      case Operator::kDimension: return dims[node.left];
      case Operator::kExtent: return arguments[node.left].shape[node.right];
      case Operator::kAdd: return add(value(node.left), value(node.right));
      case Operator::kSubtract: return subtract(value(node.left), value(node.right));
      case Operator::kMultiply: return multiply(value(node.left), value(node.right));
      case Operator::kQuotient: return quotient(value(node.left), value(node.right));
      case Operator::kRemainder: return remainder(value(node.left), value(node.right));
      case Operator::kMinimum: return min(value(node.left), value(node.right));
      case Operator::kMaximum: return max(value(node.left), value(node.right));
      case Operator::kEqual: return value(node.left) == value(node.right);
      case Operator::kUnequal: return value(node.left) != value(node.right);
      case Operator::kLess: return value(node.left) < value(node.right);
      case Operator::kAtMost: return value(node.left) <= value(node.right);
      case Operator::kGreater: return value(node.left) > value(node.right);
      case Operator::kAtLeast: return value(node.left) >= value(node.right);
      case Operator::kAnd: return value(node.left) && value(node.right);
      case Operator::kOr: return value(node.left) || value(node.right);
      case Operator::kFresh: return fresh_seed();
      case Operator::kItem:
        return node.right < arguments[node.left].shape[0] ? index_at(arguments[node.left], node.right) : 0;
      case Operator::kCoordinate: return 0;
    }
    __builtin_unreachable();
  }

  int64_t add(int64_t left, int64_t right) {
    overflowed |= __builtin_add_overflow(left, right, &left);
    return left;
  }

  int64_t subtract(int64_t left, int64_t right) {
    overflowed |= __builtin_sub_overflow(left, right, &left);
    return left;
  }

  int64_t multiply(int64_t left, int64_t right) {
    overflowed |= __builtin_mul_overflow(left, right, &left);
    return left;
  }

  int64_t quotient(int64_t left, int64_t right) {
    if (right == 0) {
      divided_by_zero = true;
      return 0;
    }
    // The least integer over -1 would trap.
    if (right == -1) return subtract(0, left);
    return left / right - (left % right != 0 && (left < 0) != (right < 0));
  }

  static int64_t remainder(int64_t left, int64_t right) {
    if (right == 0) return left;
    if (right == -1) return 0;
    const int64_t rest = left % right;
    return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
  }
};

constexpr Interval kAnything{INT64_MIN, INT64_MAX};

// For an operation that is monotonic in each operand while the other is fixed.
Interval at_corners(Evaluator exact, int64_t (Evaluator::*operation)(int64_t, int64_t), Interval a,
                    Interval b) {
  const int64_t p = (exact.*operation)(a.low, b.low), q = (exact.*operation)(a.low, b.high);
  const int64_t r = (exact.*operation)(a.high, b.low), s = (exact.*operation)(a.high, b.high);
  return exact.overflowed ? kAnything : Interval{min(min(p, q), min(r, s)), max(max(p, q), max(r, s))};
}

Interval combine(Evaluator exact, Operator op, Interval a, Interval b) {
  const bool fixed = b.low == b.high, apart = a.high < b.low || b.high < a.low;
  const bool same = fixed && a.low == b.low && a.high == b.low;
  switch (op) {
    case Operator::kAdd: return at_corners(exact, &Evaluator::add, a, b);
    case Operator::kSubtract: return at_corners(exact, &Evaluator::subtract, a, b);
    case Operator::kMultiply: return at_corners(exact, &Evaluator::multiply, a, b);
    case Operator::kQuotient:
      return fixed || b.low > 0 ? at_corners(exact, &Evaluator::quotient, a, b) : kAnything;
    case Operator::kRemainder:
      if (fixed && exact.quotient(a.low, b.low) == exact.quotient(a.high, b.low)) {
        return {Evaluator::remainder(a.low, b.low), Evaluator::remainder(a.high, b.low)};
      }
      return b.low > 0 ? Interval{0, b.high - 1} : kAnything;
    case Operator::kMinimum:
    case Operator::kAnd: return {min(a.low, b.low), min(a.high, b.high)};
    case Operator::kMaximum:
    case Operator::kOr: return {max(a.low, b.low), max(a.high, b.high)};
    case Operator::kEqual: return {same, !apart};
    case Operator::kUnequal: return {apart, !same};
    case Operator::kLess: return {a.high < b.low, a.low < b.high};
    case Operator::kAtMost: return {a.high <= b.low, a.low <= b.high};
    case Operator::kGreater: return {a.low > b.high, a.high > b.low};
    case Operator::kAtLeast: return {a.low >= b.high, a.high >= b.low};
    default: return kAnything;
  }
}

}  // namespace

Interval bounds(const Table& table, Expression expression, const int64_t* dims, const Interval* coordinates) {
  const Node& node = table.at(table.nodes, expression);
  switch (node.op) {
    case Operator::kConstant: return {node.left, node.left};
    case Operator::kDimension: return {dims[node.left], dims[node.left]};
    case Operator::kCoordinate: return coordinates[node.left];
    case Operator::kExtent:
    case Operator::kFresh:
    case Operator::kItem: return kAnything;
    default:
      return combine({table, nullptr, dims}, node.op, bounds(table, node.left, dims, coordinates),
                     bounds(table, node.right, dims, coordinates));
  }
}

Value evaluate(const Table& table, Expression expression, const Argument* arguments, const int64_t* dims) {
  Evaluator evaluator{table, arguments, dims};
  const int64_t number = evaluator.value(expression);
  return {number, evaluator.overflowed, evaluator.divided_by_zero};
}

bool mentions(const Table& table, Expression expression, int64_t dimension) {
  const Node& node = table.at(table.nodes, expression);
  switch (node.op) {
    case Operator::kConstant:
    case Operator::kFresh:
    case Operator::kItem:
    case Operator::kCoordinate:
    case Operator::kExtent: return false;
    case Operator::kDimension: return node.left == dimension;
    default: return mentions(table, node.left, dimension) || mentions(table, node.right, dimension);
  }
}

}  // namespace kina
