#include "core/heap.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/basics.h"
#include "core/lock.h"
#include "core/machine.h"

namespace kina {

// The header that precedes the data of a block.
struct alignas(64) Block {
  struct Links {
    Block* previous;
    Block* next;
  };

  // Within its arena while it is live; among the kept blocks of its class otherwise.
  Links peers;
  // Among all kept blocks, newest first.
  Links ages;
  Block* next_spare;
  int size_class;
};

namespace {

constexpr int64_t kLargestRequest = int64_t{1} << 48;
constexpr int64_t kMappedFrom = 128 << 10;
constexpr int64_t kHugePage = 2 << 20;
// Asking the system what it has left costs little beside faulting this many bytes in.
constexpr int64_t kAskSystemEvery = 16 << 20;
constexpr int64_t kAlwaysKept = 64 << 20;
// A mapped request may take a kept block this many classes larger, so that slowly changing sizes reuse
// blocks.
constexpr int kLargerClasses = 4;

// Classes step by 64 bytes up to 1 KiB, and from there by an eighth of the power of two below.
constexpr int class_of(int64_t bytes) {
  const uint64_t units = bytes > 0 ? (bytes - 1) / 64 : 0;
  const int shift = 60 - __builtin_clzll(units | 8);
  return 8 * shift + static_cast<int>(units >> shift);
}

constexpr int64_t capacity(int size_class) {
  const int shift = max(size_class / 8 - 1, 0);
  return int64_t{size_class - 8 * shift + 1} * 64 << shift;
}

template <Block::Links Block::* links>
void link(Block*& first, Block* block) {
  block->*links = {nullptr, first};
  if (first) (first->*links).previous = block;
  first = block;
}

template <Block::Links Block::* links>
void unlink(Block*& first, Block* block) {
  const Block::Links around = block->*links;
  (around.previous ? (around.previous->*links).next : first) = around.next;
  if (around.next) (around.next->*links).previous = around.previous;
}

Block* block_of(void* data) { return static_cast<Block*>(data) - 1; }

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

uint64_t mapping_size(int64_t bytes) { return round_up(sizeof(Block) + bytes, sysconf(_SC_PAGESIZE)); }

void* map(int64_t bytes) {
  // Only aligned ranges get huge pages, so map more and cut both ends off.
  const uint64_t size = mapping_size(bytes);
  const uint64_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return mapped;
  const auto address = reinterpret_cast<uint64_t>(mapped);
  const uint64_t head = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(start + size, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(start, size, MADV_HUGEPAGE);
#endif
  return start;
}

Block* from_system(int size_class) {
  const int64_t bytes = capacity(size_class);
  void* start = bytes >= kMappedFrom ? map(bytes) : aligned_alloc(alignof(Block), sizeof(Block) + bytes);
  auto* block = static_cast<Block*>(start);
  if (block) block->size_class = size_class;
  return block;
}

void to_system(Block* block) {
  const int64_t bytes = capacity(block->size_class);
  if (bytes >= kMappedFrom) {
    munmap(block, mapping_size(bytes));
  } else {
    free(block);
  }
}

// The blocks of the whole process. Every method needs `heap_mutex`.
class Heap {
 public:
  Block* take(int size_class) {
    Block* block = reuse(size_class);
    if (!block) block = obtain(size_class);
    if (!block) return nullptr;
    use_.live += capacity(block->size_class);
    use_.peak = max(use_.peak, use_.live);
    return block;
  }

  void keep(Block* block) {
    link<&Block::peers>(kept_[block->size_class], block);
    link<&Block::ages>(newest_, block);
    if (!oldest_) oldest_ = block;
    use_.live -= capacity(block->size_class);
    use_.kept += capacity(block->size_class);
    if (use_.kept > kAlwaysKept) shrink_to(max(kAlwaysKept, settings().limits.memory / 4));
  }

  void trim() {
    shrink_to(0);
    use_.peak = use_.live;
  }

  MemoryUse use() const { return use_; }

 private:
  Block* reuse(int size_class) {
    const int last = size_class + (capacity(size_class) >= kMappedFrom ? kLargerClasses : 0);
    for (int candidate = size_class; candidate <= last; ++candidate) {
      if (Block* block = kept_[candidate]) {
        forget(block);
        return block;
      }
    }
    return nullptr;
  }

  Block* obtain(int size_class) {
    const int64_t limit = settings().limits.memory;
    const int64_t live = use_.live + capacity(size_class);
    if (live > limit) return nullptr;
    // Twice the peak lets a loop whose phases use different sizes keep the blocks of both.
    const int64_t footprint = min(limit, 2 * max(use_.peak, live) + kAlwaysKept);
    shrink_to(footprint - live);
    if (Block* block = grow(size_class)) return block;
    shrink_to(0);
    return grow(size_class);
  }

  Block* grow(int size_class) {
    const int64_t bytes = capacity(size_class);
    const bool ask = unasked_ + bytes >= kAskSystemEvery;
    if (ask && !system_can_back(bytes, use_.live + use_.kept)) return nullptr;
    unasked_ = ask ? 0 : unasked_ + bytes;
    return from_system(size_class);
  }

  void forget(Block* block) {
    if (block == oldest_) oldest_ = block->ages.previous;
    unlink<&Block::peers>(kept_[block->size_class], block);
    unlink<&Block::ages>(newest_, block);
    use_.kept -= capacity(block->size_class);
  }

  void shrink_to(int64_t bytes) {
    while (use_.kept > bytes) {
      Block* block = oldest_;
      forget(block);
      to_system(block);
    }
  }

  Block* kept_[class_of(kLargestRequest) + kLargerClasses + 1] = {};
  Block* newest_ = nullptr;
  Block* oldest_ = nullptr;
  MemoryUse use_ = {};
  // The bytes taken from the system since it was last asked what it has left.
  int64_t unasked_ = 0;
};

pthread_mutex_t heap_mutex = PTHREAD_MUTEX_INITIALIZER;
Heap heap;

// A child must not inherit the lists halfway through another thread's change.
__attribute__((constructor)) void watch_forks() {
  const auto unlock = [] { pthread_mutex_unlock(&heap_mutex); };
  pthread_atfork([] { pthread_mutex_lock(&heap_mutex); }, unlock, unlock);
}

}  // namespace

MemoryUse memory_use() {
  Lock lock(heap_mutex);
  return heap.use();
}

void trim() {
  Lock lock(heap_mutex);
  heap.trim();
}

void release_result(void* data) {
  Lock lock(heap_mutex);
  heap.keep(block_of(data));
}

Arena::~Arena() {
  if (!held_) return;
  Lock lock(heap_mutex);
  while (Block* block = held_) {
    held_ = block->peers.next;
    heap.keep(block);
  }
}

void* Arena::allocate(int64_t bytes) {
  if (bytes < 0 || bytes > kLargestRequest) return nullptr;
  const int size_class = class_of(bytes);
  Block* block = size_class < kSmallClasses ? spare_[size_class] : nullptr;
  if (block) {
    spare_[size_class] = block->next_spare;
    return block + 1;
  }
  Lock lock(heap_mutex);
  block = heap.take(size_class);
  if (!block) return nullptr;
  link<&Block::peers>(held_, block);
  return block + 1;
}

void Arena::release(void* data) {
  if (!data) return;
  Block* block = block_of(data);
  if (block->size_class < kSmallClasses) {
    block->next_spare = spare_[block->size_class];
    spare_[block->size_class] = block;
  } else {
    detach(data);
    release_result(data);
  }
}

void Arena::detach(void* data) { unlink<&Block::peers>(held_, block_of(data)); }

}  // namespace kina
