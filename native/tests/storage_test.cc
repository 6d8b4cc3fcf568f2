// Damaged index arrays get the verdict of a plain loop, and are never read past their ends.
#include "core/storage.h"

#include <stddef.h>

#include <random>
#include <vector>

#include "core/structure.h"
#include "tests/testing.h"

namespace kina {
namespace {

// a: f32[R, C] is csr and lower
struct Example {
  Table table{};
  TensorType arrays[4] = {};
  Level levels[2] = {{0, 1, 0, -1, -1}, {1, 1, 0, 1, 2}};
  StoredType stored{0, 0, 0, 3, {0, 2}, {offsetof(Example, levels), 2}, -1};
  Node nodes[3] = {{Operator::kCoordinate, 0, 0}, {Operator::kCoordinate, 1, 0}, {Operator::kAtMost, 1, 0}};
  Structure lower{0, 0, 0, 3, 0, 2, 0, 0};

  Example() {
    table.arguments = {offsetof(Example, arrays), 4};
    table.stored = {offsetof(Example, stored), 1};
    table.nodes = {offsetof(Example, nodes), 3};
  }
};

template <typename Index>
void try_one(std::mt19937& random, int64_t most) {
  const auto below = [&](int64_t stop) { return static_cast<int64_t>(random() % stop); };
  const int64_t shape[] = {below(most), below(most)};
  std::vector<Index> pos{0}, crd;
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (int64_t column = 0; column < shape[1] && column <= row; ++column) {
      if (below(3)) crd.push_back(column);
    }
    pos.push_back(crd.size());
  }
  for (int64_t faults = below(3); faults > 0; --faults) {
    std::vector<Index>& array = crd.empty() || below(3) == 0 ? pos : crd;
    Index& item = array[below(array.size())];
    item = below(4) ? item / 2 * 2 + below(2) : static_cast<Index>(uint64_t{random()} << 32 | random());
  }
  crd.shrink_to_fit();
  pos.shrink_to_fit();

  const int64_t rank = 2, offsets = pos.size(), entries = crd.size();
  bool consistent = pos.front() == 0 && pos.back() == entries, sorted = true, lower = true;
  for (int64_t row = 0; row < shape[0]; ++row) consistent &= pos[row] <= pos[row + 1];
  for (int64_t row = 0; consistent && row < shape[0]; ++row) {
    for (int64_t entry = pos[row]; entry < pos[row + 1]; ++entry) {
      consistent &= crd[entry] >= 0 && crd[entry] < shape[1];
      sorted &= entry == pos[row] || crd[entry - 1] < crd[entry];
      lower &= crd[entry] <= row;
    }
  }

  const Example example;
  const std::vector<float> values(entries, 1);
  const Element index = sizeof(Index) == 4 ? Element::kI32 : Element::kI64;
  const Argument arguments[] = {{Element::kI64, 1, &rank, shape},
                                {index, 1, &offsets, pos.data()},
                                {index, 1, &entries, crd.data()},
                                {Element::kF32, 1, &entries, values.data()}};
  Report report;
  EXPECT(check_storage(example.table, 0, arguments, report) == (consistent && sorted));
  EXPECT((report.unsorted == 0) == (consistent && !sorted));
  if (!consistent || !sorted) return;
  EXPECT(check_structure(example.table, example.lower, arguments, nullptr, report) == lower);
}

}  // namespace
}  // namespace kina

int main() {
  std::mt19937 random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    // The large ones are shared among threads.
    const int64_t most = trial % 200 ? 14 : 1000;
    kina::try_one<int32_t>(random, most);
    kina::try_one<int64_t>(random, most);
  }
}
