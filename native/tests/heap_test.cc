#include "core/heap.h"

#include <string.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "core/machine.h"
#include "tests/testing.h"

namespace kina {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

int64_t page_faults() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// Fills each block with its own byte, so that two blocks that overlap are noticed.
void churn(unsigned seed) {
  struct Filled {
    unsigned char* data;
    int64_t bytes;
    unsigned char fill;
  };
  std::mt19937 random(seed);
  std::vector<Filled> blocks;
  Arena arena;
  for (int step = 0; step < 2000; ++step) {
    if (blocks.size() < 20 || random() % 2) {
      const int64_t bytes = random() % (1 << random() % 20);
      auto* data = static_cast<unsigned char*>(arena.allocate(bytes));
      EXPECT(data && reinterpret_cast<uintptr_t>(data) % 64 == 0);
      blocks.push_back({data, bytes, static_cast<unsigned char>(random())});
      memset(data, blocks.back().fill, bytes);
    } else {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      const Filled block = blocks.back();
      blocks.pop_back();
      EXPECT(std::count(block.data, block.data + block.bytes, block.fill) == block.bytes);
      arena.release(block.data);
    }
  }
}

void blocks_are_disjoint_on_any_thread() {
  std::thread first(churn, 1), second(churn, 2);
  churn(3);
  first.join();
  second.join();
  EXPECT(memory_use().live == 0);
}

void a_block_is_at_most_an_eighth_too_large() {
  for (int64_t power = 64; power <= 8 * kMebibyte; power *= 2) {
    for (const int64_t bytes : {power - 1, power, power + 1, power + power / 3}) {
      trim();
      Arena arena;
      memset(arena.allocate(bytes), 1, bytes);
      EXPECT(memory_use().live >= bytes && memory_use().live <= bytes + std::max<int64_t>(bytes / 8, 63));
    }
  }
}

void only_results_outlive_the_arena() {
  trim();
  void* result;
  {
    Arena arena;
    EXPECT(arena.allocate(kMebibyte));
    arena.release(arena.allocate(256));
    result = arena.allocate(256);
    arena.detach(result);
  }
  EXPECT(memory_use().live == 256 && memory_use().peak == kMebibyte + 256 && memory_use().kept == kMebibyte);
  release_result(result);
  trim();
  EXPECT(memory_use().live == 0 && memory_use().peak == 0 && memory_use().kept == 0);
}

void a_steady_loop_takes_no_page_faults() {
  const auto round = [] {
    Arena arena;
    for (const int64_t bytes :
         {int64_t{100}, 40 * kMebibyte, int64_t{50'000}, 3 * kMebibyte, 70 * kMebibyte}) {
      void* block = arena.allocate(bytes);
      memset(block, 1, bytes);
      arena.release(block);
    }
  };
  round();
  const int64_t before = page_faults();
  for (int turn = 0; turn < 5; ++turn) round();
  // Mapping the two largest again would take 55 faults a round, even with huge pages.
  EXPECT(page_faults() - before < 20);
}

void growing_sizes_do_not_pile_up() {
  trim();
  for (int64_t bytes = kMebibyte; bytes < 100 * kMebibyte; bytes += bytes / 10) {
    Arena arena;
    EXPECT(arena.allocate(bytes));
    const MemoryUse use = memory_use();
    EXPECT(use.live + use.kept <= 2 * use.peak + 64 * kMebibyte);
  }
}

void absurd_sizes_are_refused() {
  Arena arena;
  for (const int64_t bytes : {int64_t{-1}, INT64_MIN, INT64_MAX, int64_t{1} << 48, int64_t{1} << 45}) {
    EXPECT(arena.allocate(bytes) == nullptr);
  }
  EXPECT(arena.allocate(0) != arena.allocate(0));
}

// The kernel would grant all of these, since their pages are never touched.
void many_blocks_cannot_add_up_to_the_whole_machine() {
  const int64_t total = settings().system_memory;
  {
    Arena arena;
    for (int64_t bytes = total / 8; bytes > total / 2048; bytes /= 2) {
      while (arena.allocate(bytes)) EXPECT(memory_use().live < total - total / 256);
    }
    EXPECT(memory_use().live > 0);
  }
  EXPECT(memory_use().kept <= total / 4);
  trim();
}

void the_limit_counts_live_and_kept_blocks() {
  trim();
  Arena arena;
  void* first = arena.allocate(6 * kMebibyte);
  EXPECT(first && !arena.allocate(3 * kMebibyte));
  arena.release(first);
  EXPECT(arena.allocate(3 * kMebibyte));
  EXPECT(memory_use().live + memory_use().kept <= 8 * kMebibyte);
}

}  // namespace
}  // namespace kina

int main() {
  using namespace kina;
  with_variable("KINA_MEMORY_LIMIT", "8M", the_limit_counts_live_and_kept_blocks);
  a_block_is_at_most_an_eighth_too_large();
  only_results_outlive_the_arena();
  if (!kThreadSanitizer) a_steady_loop_takes_no_page_faults();
  growing_sizes_do_not_pile_up();
  absurd_sizes_are_refused();
  if (!kThreadSanitizer) many_blocks_cannot_add_up_to_the_whole_machine();
  blocks_are_disjoint_on_any_thread();
}
