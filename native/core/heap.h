// The memory of tensors: aligned, counted, and kept for reuse so that a steady program leaves the system
// alone.
#ifndef KINA_CORE_HEAP_H_
#define KINA_CORE_HEAP_H_

#include <stdint.h>

namespace kina {

struct Block;

// In bytes, with each block rounded up to its size class.
struct MemoryUse {
  int64_t live;
  int64_t peak;
  int64_t kept;
};

MemoryUse memory_use();

// Gives every kept block back to the system, and starts the peak again from what is live.
void trim();

// Frees a block that has left its arena. Any thread may do so.
void release_result(void* data);

// The blocks of one call, used by one thread. Whatever it still holds is released when it ends.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Aligned to 64 bytes. Null if the size is negative, or more than the machine or the limit allows.
  void* allocate(int64_t bytes);
  void release(void* data);
  // Makes a block outlive the arena, until release_result.
  void detach(void* data);

 private:
  // The size classes up to 4 KiB, which are reused within the arena without a lock.
  static constexpr int kSmallClasses = 32;

  Block* held_ = nullptr;
  // These stay in `held_`, so the heap counts them as live.
  Block* spare_[kSmallClasses] = {};
};

}  // namespace kina

#endif  // KINA_CORE_HEAP_H_
