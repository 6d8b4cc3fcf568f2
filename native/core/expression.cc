#include "core/expression.h"

#include "core/basics.h"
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

}  // namespace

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
    case Operator::kExtent: return false;
    case Operator::kDimension: return node.left == dimension;
    default: return mentions(table, node.left, dimension) || mentions(table, node.right, dimension);
  }
}

}  // namespace kina
