#include "core/storage.h"

#include "core/check.h"
#include "core/levels.h"

namespace kina {
namespace {

// A compressed level and the singletons after it. Under each parent their tuples must strictly ascend.
struct Run {
  const Argument* pos;
  const Argument* crd[kMostLevels];
  int64_t extents[kMostLevels];
  int64_t depth;

  int64_t parents() const { return pos->shape[0] - 1; }
  int64_t entries() const { return crd[0]->shape[0]; }
};

// The quick test. It reads each array once, and compares by sign bits, which every CPU has vectors for.
// Entries are in order if the only ones that fail to exceed the one before are first under their parents, so
// counting both kinds needs no loop for each parent. `kDepth` is the run's depth, or 0 for any.
template <typename Signed, typename Bits, int kDepth>
class Scan {
 public:
  explicit Scan(const Run& run) : run_(run) {}

  bool passes() const {
    Atomic<int64_t> unexplained;
    Atomic<bool> broken;
    in_pieces(run_.entries() + run_.parents(), [&](int64_t piece, int64_t pieces) {
      const int64_t entries = run_.entries(), parents = run_.parents();
      Bits outside = 0;
      int64_t count = descents(cut(entries, piece, pieces), cut(entries, piece + 1, pieces), outside);
      count -= descents_at_starts(cut(parents, piece, pieces), cut(parents, piece + 1, pieces), outside);
      unexplained.add(count);
      if (outside >> kSign) broken.store(true);
    });
    return !broken.load() && unexplained.load() == 0;
  }

 private:
  typedef Bits Vector __attribute__((vector_size(16)));
  static constexpr int64_t kLanes = sizeof(Vector) / sizeof(Bits);
  static constexpr int kSign = 8 * sizeof(Bits) - 1;

  int64_t depth() const { return kDepth ? kDepth : run_.depth; }

  template <typename Word>
  Word read(int64_t level, int64_t entry) const {
    return load<Word>(static_cast<const char*>(run_.crd[level]->data) + entry * sizeof(Bits), 0);
  }

  // 1 where the entry does not exceed the one before. Only right for coordinates that are not negative.
  template <typename Word>
  Word descends(int64_t entry) const {
    Word found = read<Word>(depth() - 1, entry) - read<Word>(depth() - 1, entry - 1) - 1;
    for (int64_t level = depth() - 2; level >= 0; --level) {
      const Word step = read<Word>(level, entry) - read<Word>(level, entry - 1);
      found = step | ((step - 1) & found);
    }
    return found >> kSign;
  }

  // Has the sign bit where a coordinate is out of range.
  template <typename Word>
  Word strays(int64_t entry) const {
    Word found{};
    for (int64_t level = 0; level < depth(); ++level) {
      const Word coordinate = read<Word>(level, entry);
      found |= coordinate | (static_cast<Bits>(run_.extents[level] - 1) - coordinate);
    }
    return found;
  }

  int64_t descents(int64_t entry, int64_t stop, Bits& outside) const {
    if (entry == 0 && stop > 0) outside |= strays<Bits>(entry++);
    Vector counts{}, stray{};
    for (; entry + 2 * kLanes <= stop; entry += 2 * kLanes) {
      counts += descends<Vector>(entry) + descends<Vector>(entry + kLanes);
      stray |= strays<Vector>(entry) | strays<Vector>(entry + kLanes);
    }
    int64_t count = 0;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      count += counts[lane];
      outside |= stray[lane];
    }
    for (; entry < stop; ++entry) {
      count += descends<Bits>(entry);
      outside |= strays<Bits>(entry);
    }
    return count;
  }

  int64_t descents_at_starts(int64_t parent, int64_t stop, Bits& outside) const {
    const void* pos = run_.pos->data;
    const int64_t entries = run_.entries();
    int64_t count = 0;
    for (int64_t start = load<Signed>(pos, parent); parent < stop; ++parent) {
      const int64_t end = load<Signed>(pos, parent + 1);
      if (start < 0 || end < start || end > entries) {
        outside = ~Bits{0};
        break;
      }
      // Arithmetic and not a branch, since empty rows come at random.
      if (start > 0 && start < entries) count += descends<Bits>(start) & (end > start);
      start = end;
    }
    return count;
  }

  const Run& run_;
};

template <typename Signed, typename Bits>
bool scan(const Run& run) {
  if (run.depth == 1) return Scan<Signed, Bits, 1>(run).passes();
  return run.depth == 2 ? Scan<Signed, Bits, 2>(run).passes() : Scan<Signed, Bits, 0>(run).passes();
}

bool is_canonical(const Run& run) {
  if (index_at(*run.pos, 0) != 0 || index_at(*run.pos, run.parents()) != run.entries()) return false;
  return run.pos->element == Element::kI32 ? scan<int32_t, uint32_t>(run) : scan<int64_t, uint64_t>(run);
}

// The slow search for what the quick test objected to.
struct Explanation {
  const Table& table;
  const StoredType& type;
  const Argument* arguments;
  Report& report;

  Report& about(const Argument& array, int64_t position) {
    const TensorType& own = table.at(table.arguments, &array - arguments);
    expected(table, type, report) << ", but `" << table.text(own.path);
    return report << "` has " << index_at(array, position) << " at position " << position;
  }

  bool offsets(const Run& run) {
    for (int64_t parent = 0; parent <= run.parents(); ++parent) {
      const int64_t offset = index_at(*run.pos, parent);
      if (parent == 0 && offset != 0) {
        about(*run.pos, parent) << "; the offsets must start at 0";
      } else if (parent > 0 && offset < index_at(*run.pos, parent - 1)) {
        about(*run.pos, parent) << ", after " << index_at(*run.pos, parent - 1)
                                << "; the offsets must not fall";
      } else if (offset > run.entries() || (parent == run.parents() && offset != run.entries())) {
        about(*run.pos, parent) << "; the offsets must rise to the number of coordinates, " << run.entries();
      } else {
        continue;
      }
      return true;
    }
    return false;
  }

  bool coordinates(const Run& run) {
    for (int64_t entry = 0; entry < run.entries(); ++entry) {
      for (int64_t level = 0; level < run.depth; ++level) {
        const int64_t coordinate = index_at(*run.crd[level], entry);
        if (coordinate >= 0 && coordinate < run.extents[level]) continue;
        about(*run.crd[level], entry) << "; a coordinate must be at least 0 and below " << run.extents[level];
        return true;
      }
    }
    return false;
  }

  void order(const Run& run) {
    for (int64_t parent = 0; parent < run.parents(); ++parent) {
      for (int64_t entry = index_at(*run.pos, parent) + 1; entry < index_at(*run.pos, parent + 1); ++entry) {
        const Argument* const* crd = run.crd;
        while (crd + 1 < run.crd + run.depth && index_at(**crd, entry) == index_at(**crd, entry - 1)) ++crd;
        if (index_at(**crd, entry) > index_at(**crd, entry - 1)) continue;
        about(**crd, entry) << ", after " << index_at(**crd, entry - 1)
                            << "; entries must be sorted, with none twice";
        return;
      }
    }
  }

  // Blocks may overhang the shape, but no listed coordinate may be in that padding, or under a place in it.
  bool overhang(int64_t deepest) {
    const Argument& crd = arguments[table.at(type.levels, deepest).crd];
    for (int64_t depth = 0; depth <= deepest; ++depth) {
      const Level& inner = table.at(type.levels, depth);
      const int64_t size = index_at(arguments[type.first], inner.axis);
      if (!inner.block || size % inner.block == 0) continue;
      for (int64_t entry = 0; entry < crd.shape[0]; ++entry) {
        const int64_t index = index_on(inner.axis, deepest, entry);
        if (index < size) continue;
        about(crd, entry) << ", whose index on axis " << inner.axis << " is " << index
                          << "; it must be below " << size;
        return true;
      }
    }
    return false;
  }

  // What the levels down to a position add to the index on one axis.
  int64_t index_on(int64_t axis, int64_t depth, int64_t position) const {
    if (depth < 0) return 0;
    const Level& level = table.at(type.levels, depth);
    const int64_t extent = extent_of(level, index_at(arguments[type.first], level.axis));
    const int64_t coordinate = level.crd >= 0 ? index_at(arguments[level.crd], position) : position % extent;
    int64_t parent = level.crd >= 0 ? position : position / extent;
    if (level.pos >= 0) {
      parent = 0;
      for (int64_t after = arguments[level.pos].shape[0] - 1; after - parent > 1;) {
        const int64_t middle = parent + (after - parent) / 2;
        (index_at(arguments[level.pos], middle) <= position ? parent : after) = middle;
      }
    }
    return (level.axis == axis ? coordinate * level.scale : 0) + index_on(axis, depth - 1, parent);
  }
};

// The first position at which two index arrays differ, or -1.
int64_t difference(const Argument& left, const Argument& right) {
  const int64_t count = min(left.shape[0], right.shape[0]);
  const int64_t bytes = count * (left.element == Element::kI32 ? 4 : 8);
  if (count == 0 || left.data == right.data || memcmp(left.data, right.data, bytes) == 0) {
    return left.shape[0] == right.shape[0] ? -1 : count;
  }
  int64_t position = 0;
  while (position < count && index_at(left, position) == index_at(right, position)) ++position;
  return position;
}

}  // namespace

bool check_storage(const Table& table, int64_t position, const Argument* arguments, Report& report) {
  const StoredType& type = table.at(table.stored, position);
  Explanation explanation{table, type, arguments, report};
  Run run{}, unsorted{};
  int64_t deepest = -1;
  for (int64_t depth = 0; depth < type.levels.count; ++depth) {
    const Level& level = table.at(type.levels, depth);
    if (level.crd < 0) continue;
    deepest = depth;
    if (level.pos >= 0) {
      run.pos = &arguments[level.pos];
      run.depth = 0;
    }
    const int64_t extent = extent_of(level, index_at(arguments[type.first], level.axis));
    if (run.pos->element == Element::kI32 && extent > INT32_MAX) {
      expected(table, type, report) << ", but axis " << level.axis << " is too long for 32-bit indices";
      return false;
    }
    run.crd[run.depth] = &arguments[level.crd];
    run.extents[run.depth++] = extent;
    if (depth + 1 < type.levels.count) {
      if (const Level& next = table.at(type.levels, depth + 1); next.crd >= 0 && next.pos < 0) continue;
    }
    if (is_canonical(run)) continue;
    if (explanation.offsets(run) || explanation.coordinates(run)) return false;
    if (!unsorted.pos) unsorted = run;
  }
  if (deepest >= 0 && explanation.overhang(deepest)) return false;
  if (!unsorted.pos) return true;
  explanation.order(unsorted);
  report.unsorted = position;
  return false;
}

bool check_pattern(const Table& table, int64_t position, const Argument* arguments, Report& report) {
  const StoredType& type = table.at(table.stored, position);
  if (type.pattern_of < 0) return true;
  const StoredType& other = table.at(table.stored, type.pattern_of);
  for (int64_t array = 1; type.first + array < type.values; ++array) {
    const int64_t place = difference(arguments[type.first + array], arguments[other.first + array]);
    if (place < 0) continue;
    expected(table, type, report) << " with the pattern of `" << table.text(other.path) << "`, but `"
                                  << table.text(table.at(table.arguments, type.first + array).path)
                                  << "` differs from `"
                                  << table.text(table.at(table.arguments, other.first + array).path)
                                  << "` at position " << place;
    return false;
  }
  return true;
}

}  // namespace kina
