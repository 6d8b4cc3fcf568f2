// The levels of a tensor's storage, bound to the arrays of one call. A dense tensor has only dense levels.
#ifndef KINA_CORE_LEVELS_H_
#define KINA_CORE_LEVELS_H_

#include <string.h>

#include "core/basics.h"
#include "core/expression.h"
#include "core/pool.h"
#include "core/table.h"

namespace kina {

// The table's writer refuses more.
constexpr int64_t kMostLevels = 64;

// Arguments may have any alignment.
template <typename Item>
Item load(const void* data, int64_t position) {
  Item item;
  memcpy(&item, static_cast<const char*>(data) + position * sizeof item, sizeof item);
  return item;
}

inline int64_t index_at(const Argument& array, int64_t position) {
  return array.element == Element::kI32 ? load<int32_t>(array.data, position)
                                        : load<int64_t>(array.data, position);
}

// How many coordinates a level has, on an axis of this size.
inline int64_t extent_of(const Level& level, int64_t size) {
  return level.block ? level.block : size / level.scale + (size % level.scale != 0);
}

// Where one of `pieces` even parts of `count` begins.
inline int64_t cut(int64_t count, int64_t piece, int64_t pieces) {
  return count / pieces * piece + min(piece, count % pieces);
}

// Runs body(piece, pieces) on the pool, in as many pieces as a pass over `elements` is worth.
template <typename Body>
void in_pieces(int64_t elements, const Body& body) {
  struct Loop {
    const Body& body;
    int64_t pieces;
  } loop{body, min<int64_t>(elements / 65536 + 1, 256)};
  const auto task = [](void* environment, int64_t piece, int64_t) {
    const Loop& own = *static_cast<Loop*>(environment);
    own.body(piece, own.pieces);
  };
  parallel(task, &loop, loop.pieces);
}

}  // namespace kina

#endif  // KINA_CORE_LEVELS_H_
