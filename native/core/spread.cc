#include "core/spread.h"

#include "core/basics.h"
#include "core/heap.h"

namespace kina {
namespace {

// No table has this failure: whoever asked for the stop reports it.
constexpr int32_t kStopped = -1;

// Polls at every eighth pass.
bool is_stopped(kina_call* call, int64_t passes) {
  return passes % 8 == 7 && call->print && call->print(call, KINA_POLL, 0, nullptr, nullptr);
}

int32_t in_order(kina_call* call, kina_pass pass, void* environment, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    if (is_stopped(call, index)) return kStopped;
    if (const int32_t status = pass(environment, index, -1, call)) return status;
  }
  return 0;
}

// A call for one thread. The heap would hand out another block for each size; this one reuses a few, so that
// they stay in the core's cache.
class WorkerCall : public kina_call {
 public:
  // `owner` is the loop's call if this is its thread, and else null. The workers share `failed`.
  WorkerCall(kina_call* owner, Atomic<bool>& failed) : kina_call{}, owner_(owner), failed_(failed) {
    print = [](kina_call* call, int64_t, int64_t, const int64_t*, const void*) {
      const WorkerCall& self = *static_cast<WorkerCall*>(call);
      kina_call* const owner = self.owner_;
      return int64_t{self.failed_.load() ||
                     (owner && owner->print && owner->print(owner, KINA_POLL, 0, nullptr, nullptr))};
    };
    allocate = [](kina_call* call, int64_t bytes) { return static_cast<WorkerCall*>(call)->take(bytes); };
    release = [](kina_call* call, void* block) { static_cast<WorkerCall*>(call)->give(block); };
    parallel = [](kina_call*, kina_task task, void* environment, int64_t count) {
      for (int64_t index = 0; index < count; ++index) task(environment, index, 0);
    };
    spread = in_order;
    threads = 1;
  }

 private:
  struct Slot {
    void* block;
    int64_t bytes;
    bool taken;
  };

  // The smallest idle block that is large enough. Failing that, a new one replaces the largest.
  void* take(int64_t bytes) {
    Slot *fitting = nullptr, *outgrown = nullptr;
    for (Slot& slot : slots_) {
      if (slot.taken) continue;
      if (slot.block && slot.bytes >= bytes) {
        if (!fitting || slot.bytes < fitting->bytes) fitting = &slot;
      } else if (!outgrown || slot.bytes > outgrown->bytes) {
        outgrown = &slot;
      }
    }
    if (bytes < 0 || !(fitting || outgrown)) return arena_.allocate(bytes);
    if (!fitting) {
      fitting = outgrown;
      arena_.release(fitting->block);
      *fitting = {arena_.allocate(bytes), bytes, false};
    }
    fitting->taken = fitting->block != nullptr;
    return fitting->block;
  }

  void give(void* block) {
    for (Slot& slot : slots_) {
      if (slot.block == block) {
        slot.taken = false;
        return;
      }
    }
    arena_.release(block);
  }

  kina_call* owner_;
  Atomic<bool>& failed_;
  Arena arena_;
  Slot slots_[16] = {};
};

struct Loop {
  kina_call* call;
  kina_pass pass;
  void* environment;
  int64_t count;
  Atomic<int64_t> next;
  Atomic<bool> failed;
  int32_t status;
};

void work(void* shared, int64_t, int64_t worker) {
  Loop& loop = *static_cast<Loop*>(shared);
  WorkerCall call(worker == 0 ? loop.call : nullptr, loop.failed);
  int64_t passes = 0;
  for (int64_t index; !loop.failed.load() && (index = loop.next.add<kRelaxed>(1)) < loop.count;) {
    const int32_t status =
        is_stopped(&call, passes++) ? kStopped : loop.pass(loop.environment, index, worker, &call);
    if (status != 0 && !loop.failed.exchange<kAcquire>(true)) {
      loop.status = status;
      __builtin_memcpy(loop.call->details, call.details, sizeof call.details);
    }
  }
}

// Whether threads that take whole passes would idle for at most a fifth of the time.
bool is_balanced(int64_t count, int64_t threads) {
  const int64_t idle = (threads - count % threads) % threads;
  return count > 1 && idle <= count / 4;
}

}  // namespace

int32_t spread(kina_call* call, kina_pass pass, void* environment, int64_t count) {
  if (!is_balanced(count, call->threads)) return in_order(call, pass, environment, count);
  Loop loop{call, pass, environment, count, {}, {}, 0};
  call->parallel(call, work, &loop, call->threads);
  return loop.status;
}

}  // namespace kina
