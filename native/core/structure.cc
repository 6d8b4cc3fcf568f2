#include "core/structure.h"

#include <stdlib.h>

#include "core/check.h"
#include "core/levels.h"

namespace kina {
namespace {

// The values of a tensor, as zero or not. -0.0 is zero, and NaN is not.
class Values {
 public:
  explicit Values(const Argument& argument) : data_(static_cast<const char*>(argument.data)) {
    constexpr int64_t kBytes[] = {1, 1, 1, 4, 8, 2, 2, 4, 8};
    bytes_ = kBytes[static_cast<int>(argument.element)];
    const int64_t bits = 8 * bytes_ - (argument.element >= Element::kF16);
    for (int64_t shift = 0; shift < 64; shift += 8 * bytes_) mask_ |= ~uint64_t{0} >> (64 - bits) << shift;
  }

  bool is_zero(int64_t position) const {
    switch (bytes_) {
      case 1: return !(load<uint8_t>(data_, position) & mask_);
      case 2: return !(load<uint16_t>(data_, position) & mask_);
      case 4: return !(load<uint32_t>(data_, position) & mask_);
      default: return !(load<uint64_t>(data_, position) & mask_);
    }
  }

  // The first position from `start` that is not zero, or `stop`.
  int64_t first_non_zero(int64_t start, int64_t stop) const {
    typedef uint64_t Vector __attribute__((vector_size(16)));
    for (const int64_t step = 4 * sizeof(Vector) / bytes_; start + step <= stop; start += step) {
      const char* at = data_ + start * bytes_;
      const Vector any =
          load<Vector>(at, 0) | load<Vector>(at, 1) | load<Vector>(at, 2) | load<Vector>(at, 3);
      if ((any[0] | any[1]) & mask_) break;
    }
    while (start < stop && is_zero(start)) ++start;
    return start;
  }

 private:
  const char* data_;
  int64_t bytes_;
  uint64_t mask_ = 0;
};

// A dense or sparse argument as a tree of positions.
struct Tensor {
  Tensor(const Table& table, const Structure& structure, const Argument* all)
      : arguments(all), values(all[structure.values]) {
    const Argument& dense = all[structure.values];
    const StoredType* stored = structure.stored < 0 ? nullptr : &table.at(table.stored, structure.stored);
    rank = stored ? stored->shape.count : dense.rank;
    depth = stored ? stored->levels.count : rank;
    for (int64_t axis = 0; axis < rank; ++axis) {
      shape[axis] = stored ? index_at(all[stored->first], axis) : dense.shape[axis];
    }
    for (int64_t axis = 0; axis < dense.rank; ++axis) count *= dense.shape[axis];
    for (int64_t each = 0; each < depth; ++each) {
      levels[each] = stored ? table.at(stored->levels, each) : Level{each, 1, 0, -1, -1};
      extents[each] = extent_of(levels[each], shape[levels[each].axis]);
    }
  }

  // The first position under `parent`, which is also the end of those under the one before.
  int64_t start(int64_t level, int64_t parent) const {
    if (levels[level].pos >= 0) return index_at(arguments[levels[level].pos], parent);
    return levels[level].crd >= 0 ? parent : parent * extents[level];
  }

  // What a position adds to the index on its level's axis.
  int64_t offset(int64_t level, int64_t parent, int64_t position) const {
    const Level& own = levels[level];
    if (own.crd >= 0) return own.scale * index_at(arguments[own.crd], position);
    return own.scale * (position - parent * extents[level]);
  }

  const Argument* arguments;
  Values values;
  int64_t rank, depth, count = 1;
  int64_t shape[kMostLevels], extents[kMostLevels];
  Level levels[kMostLevels];
};

// Goes through the fibres of the last level in storage order, until a visit returns false.
struct Walk {
  template <typename Visit>
  bool over(int64_t piece, int64_t pieces, const Visit& visit) {
    const int64_t count = tensor.start(0, 1);
    return under(0, 0, cut(count, piece, pieces), cut(count, piece + 1, pieces), visit);
  }

  template <typename Visit>
  bool under(int64_t level, int64_t parent, int64_t start, int64_t stop, const Visit& visit) {
    const int64_t axis = tensor.levels[level].axis, base = index[axis].low;
    // Blocks may overhang the shape.
    while (stop > start && base + tensor.offset(level, parent, stop - 1) >= tensor.shape[axis]) --stop;
    if (level + 1 == tensor.depth) {
      fibre = parent;
      fibre_base = base;
      if (start < stop && !visit(start, stop)) return false;
    } else {
      for (int64_t position = start; position < stop; ++position) {
        index[axis].low = index[axis].high = base + tensor.offset(level, parent, position);
        const int64_t first = tensor.start(level + 1, position), end = tensor.start(level + 1, position + 1);
        if (!under(level + 1, position, first, end, visit)) return false;
      }
    }
    index[axis] = {base, base};
    return true;
  }

  // Sets `index` to the bounds of these positions of the fibre that is being visited.
  void focus(int64_t first, int64_t last) {
    const int64_t level = tensor.depth - 1;
    index[tensor.levels[level].axis] = {fibre_base + tensor.offset(level, fibre, first),
                                        fibre_base + tensor.offset(level, fibre, last)};
  }

  const Tensor& tensor;
  Interval index[kMostLevels] = {};
  int64_t fibre = 0, fibre_base = 0;
};

struct Checker {
  const Table& table;
  const Structure& structure;
  const int64_t* dims;
  const Tensor tensor;
  Report& report;

  // Threads find whether there is a fault, and one walk in order then finds the first.
  template <typename Test>
  bool everywhere(Walk& first, const Test& test) const {
    Atomic<bool> broken;
    in_pieces(tensor.count, [&](int64_t piece, int64_t pieces) {
      Walk walk{tensor};
      const auto visit = [&](int64_t start, int64_t stop) { return test(walk, start, stop); };
      if (!walk.over(piece, pieces, visit)) broken.store(true);
    });
    return !broken.load() ||
           first.over(0, 1, [&](int64_t start, int64_t stop) { return test(first, start, stop); });
  }

  // Halves a range until the fact is the same all over it, so a linear fact costs a logarithm for each row.
  bool obeys(Walk& walk, int64_t start, int64_t stop) const {
    walk.focus(start, stop - 1);
    const Interval truth = bounds(table, structure.condition, dims, walk.index);
    if (truth.low > 0) return true;
    start = tensor.values.first_non_zero(start, stop);
    if (start == stop) return true;
    walk.focus(start, start);
    if (truth.high == 0) return false;
    if (stop - start == 1) return bounds(table, structure.condition, dims, walk.index).low > 0;
    const int64_t middle = start + (stop - start) / 2;
    return obeys(walk, start, middle) && obeys(walk, middle, stop);
  }

  bool check_fact() const {
    Walk walk{tensor};
    if (everywhere(walk, [&](Walk& own, int64_t start, int64_t stop) { return obeys(own, start, stop); })) {
      return true;
    }
    refuse(walk) << ", where " << table.text(structure.name) << " has only zeros";
    return false;
  }

  // Whether a dense row has few enough non-zeros in each group. A vector's piece may begin inside one.
  bool is_thin(Walk& walk, int64_t start, int64_t stop) const {
    const int64_t row = tensor.start(tensor.depth - 1, walk.fibre);
    for (int64_t group = start - (start - row) % structure.group; group < stop; group += structure.group) {
      int64_t count = 0, position = group;
      for (const int64_t end = min(group + structure.group, stop); position < end; ++position) {
        count += !tensor.values.is_zero(position);
      }
      if (count <= structure.most) continue;
      while (count > structure.most) count -= !tensor.values.is_zero(--position);
      walk.focus(position, position);
      return false;
    }
    return true;
  }

  // Calls visit(key) for each non-zero, with a key that is the same within a group of the last axis.
  template <typename Visit>
  void for_each_key(Walk& walk, const Visit& visit) const {
    walk.over(0, 1, [&](int64_t position, int64_t stop) {
      for (; (position = tensor.values.first_non_zero(position, stop)) < stop; ++position) {
        walk.focus(position, position);
        uint64_t key = 0;
        for (int64_t axis = 0; axis < tensor.rank; ++axis) {
          const int64_t group = axis + 1 == tensor.rank ? structure.group : 1;
          key = key * tensor.shape[axis] + walk.index[axis].low / group;
        }
        if (!visit(key)) return false;
      }
      return true;
    });
  }

  // A format may store a group's entries far apart, so they are brought together by sorting.
  bool check_stored_groups() const {
    auto* keys = static_cast<uint64_t*>(calloc(tensor.count + 1, sizeof(uint64_t)));
    if (!keys) {
      report << "out of memory while checking argument `" << table.text(structure.path) << "`";
      return false;
    }
    Walk walk{tensor};
    int64_t count = 0;
    bool sorted = true;
    for_each_key(walk, [&](uint64_t key) {
      sorted &= count == 0 || keys[count - 1] <= key;
      keys[count++] = key;
      return true;
    });
    const auto compare = [](const void* left, const void* right) {
      const uint64_t a = load<uint64_t>(left, 0), b = load<uint64_t>(right, 0);
      return (a > b) - (a < b);
    };
    if (!sorted) qsort(keys, count, sizeof *keys, compare);
    int64_t last = structure.most;
    while (last < count && keys[last] != keys[last - structure.most]) ++last;
    if (last < count) {
      int64_t seen = 0;
      for_each_key(walk, [&](uint64_t key) { return key != keys[last] || ++seen <= structure.most; });
      refuse_group(walk);
    }
    free(keys);
    return last >= count;
  }

  bool check_groups() const {
    if (structure.stored >= 0) return check_stored_groups();
    Walk walk{tensor};
    const auto test = [&](Walk& own, int64_t start, int64_t stop) { return is_thin(own, start, stop); };
    return everywhere(walk, test) || refuse_group(walk);
  }

  bool refuse_group(const Walk& walk) const {
    refuse(walk) << ", which is one more than the " << structure.most << " that "
                 << table.text(structure.name) << " allows in each " << structure.group;
    return false;
  }

  Report& refuse(const Walk& walk) const {
    expected(table, structure, report) << ", got a non-zero at position [";
    for (int64_t axis = 0; axis < tensor.rank; ++axis) report << (axis ? ", " : "") << walk.index[axis].low;
    return report << "]";
  }
};

}  // namespace

bool check_structure(const Table& table, const Structure& structure, const Argument* arguments,
                     const int64_t* dims, Report& report) {
  const Checker checker{table, structure, dims, Tensor(table, structure, arguments), report};
  return checker.tensor.count == 0 ||
         (checker.check_fact() && (structure.group == 0 || checker.check_groups()));
}

}  // namespace kina
