// A signature as the core reads it: one block of 64-bit words followed by text, with no pointers, so that it
// can be a Python bytes object or a constant in a library. kina_runtime/table.py writes it.
#ifndef KINA_CORE_TABLE_H_
#define KINA_CORE_TABLE_H_

#include <stdint.h>

namespace kina {

constexpr int64_t kTableVersion = 2;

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
  kFresh,       // another natural number at each call; `left` and `right` are unused
  kItem,        // item `right` of the i64 vector at position `left` in Table::arguments; 0 if it has none
  kCoordinate,  // in a Structure, an entry's index on the axis `left`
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

// A level of a format. An index on `axis` is the sum, over its levels, of their coordinates times `scale`.
struct Level {
  int64_t axis;
  int64_t scale;
  // The number of coordinates of the inner level of a block, and otherwise 0.
  int64_t block;
  // Positions in Table::arguments, or -1. A compressed level has both, and a singleton only `crd`.
  int64_t pos;
  int64_t crd;
};

// A sparse argument, whose arrays are the arguments from `first`, its shape, to `values`.
struct StoredType {
  Text path;
  Text text;
  int64_t first;
  int64_t values;
  Section<Expression> shape;
  Section<Level> levels;
  // The position in Table::stored of an earlier one whose index arrays must be equal, or -1.
  int64_t pattern_of;
};

// An argument is zero where `condition` is false. Unless `group` is 0, at most `most` in each are not.
struct Structure {
  Text path;
  Text text;
  Text name;
  int64_t values;
  // A position in Table::stored, or -1 if the argument is dense.
  int64_t stored;
  Expression condition;
  int64_t most;
  int64_t group;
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
  Section<StoredType> stored = {};
  Section<Structure> structures = {};

  const char* text(Text offset) const { return reinterpret_cast<const char*>(this) + offset; }

  template <typename Item>
  const Item& at(Section<Item> section, int64_t position) const {
    return reinterpret_cast<const Item*>(text(section.offset))[position];
  }
};

}  // namespace kina

#endif  // KINA_CORE_TABLE_H_
