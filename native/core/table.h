// A signature as the core reads it: one block of 64-bit words followed by text, with no pointers, so that it
// can be a Python bytes object or a constant in a library. kina_runtime/table.py writes it.
#ifndef KINA_CORE_TABLE_H_
#define KINA_CORE_TABLE_H_

#include <stdint.h>

namespace kina {

constexpr int64_t kTableVersion = 1;

enum class Element : int64_t { kBool, kU8, kI8, kI32, kI64, kF16, kBf16, kF32, kF64 };
constexpr const char* kElementNames[] = {"bool", "u8", "i8", "i32", "i64", "f16", "bf16", "f32", "f64"};

enum class Operator : int64_t {
  kConstant,   // `left` is the value
  kDimension,  // `left` is a position in Table::dimensions
  kExtent,     // `left` is a position in Table::arguments, and `right` an axis
  kAdd,
  kSubtract,
  kMultiply,
  kQuotient,
  kRemainder,
  kMinimum,
  kMaximum,
  kEqual,
  kUnequal,
  kLess,
  kAtMost,
  kGreater,
  kAtLeast,
  kAnd,
  kOr,
  kFresh,  // another natural number at each call; `left` and `right` are unused
};

// A position in Table::nodes, or kNoExpression.
using Expression = int64_t;
constexpr Expression kNoExpression = -1;

// The distance in bytes from the start of the table to UTF-8 text that ends in a zero byte.
using Text = int64_t;

template <typename Item>
struct Section {
  int64_t offset;
  int64_t count;
};

struct Node {
  Operator op;
  int64_t left;
  int64_t right;
};

struct TensorType {
  Text path;
  Text text;
  Element element;
  Section<Expression> shape;
  Expression bound;
};

struct Dimension {
  Text name;
  // Where the value comes from when it is not given: "from `x`" or "by default".
  Text origin;
  Expression source;
  Expression fallback;
};

struct Fact {
  Expression condition;
  Text text;
};

struct Failure {
  Text code;
  Text message;
  Text file;
  int64_t line;
  int64_t column;
};

struct Table {
  int64_t version;
  Text name;
  Section<TensorType> arguments;
  Section<TensorType> results;
  Section<Dimension> dimensions;
  // Positions in `dimensions`, such that each dimension comes after those that it uses.
  Section<int64_t> order;
  Section<Fact> facts;
  Section<Failure> failures;
  Section<Node> nodes;

  const char* text(Text offset) const { return reinterpret_cast<const char*>(this) + offset; }

  template <typename Item>
  const Item& at(Section<Item> section, int64_t position) const {
    return reinterpret_cast<const Item*>(text(section.offset))[position];
  }
};

}  // namespace kina

#endif  // KINA_CORE_TABLE_H_
