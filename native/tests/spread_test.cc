// Runs independent passes side by side and in order, with their memory and their failures.
#include "core/spread.h"

#include <string.h>

#include <initializer_list>

#include "core/heap.h"
#include "core/machine.h"
#include "core/pool.h"
#include "tests/testing.h"

namespace kina {
namespace {

kina_call outer() {
  kina_call call{};
  call.parallel = [](kina_call*, kina_task task, void* environment, int64_t count) {
    parallel(task, environment, count);
  };
  call.threads = settings().limits.threads;
  return call;
}

// Holds more blocks than a worker remembers, of sizes that grow, and checks that none overlaps another.
int32_t allocating(void* runs, int64_t index, int64_t worker, kina_call* call) {
  EXPECT(worker >= 0 && worker < 3 && call->threads == 1);
  char* blocks[20];
  for (int64_t n = 0; n < 20; ++n) {
    blocks[n] = static_cast<char*>(call->allocate(call, 1 + index * n * 100));
    memset(blocks[n], static_cast<int>(n), 1 + index * n * 100);
  }
  EXPECT(!call->allocate(call, -1));
  for (int64_t n = 0; n < 20; ++n) {
    EXPECT(blocks[n][0] == n && blocks[n][index * n * 100] == n);
    call->release(call, blocks[n]);
  }
  ++static_cast<int*>(runs)[index];
  return 0;
}

void each_pass_runs_once_and_keeps_nothing() {
  kina_call call = outer();
  int runs[60] = {};
  EXPECT(spread(&call, allocating, runs, 60) == 0);
  for (int count : runs) EXPECT(count == 1);
  EXPECT(memory_use().live == 0);
}

void passes_that_would_idle_threads_run_in_order() {
  kina_call call = outer();
  const kina_pass pass = [](void* next, int64_t index, int64_t worker, kina_call* own) {
    EXPECT(worker < 0 && own->threads == 3 && index == (*static_cast<int64_t*>(next))++);
    return 0;
  };
  for (int64_t count : {0, 1, 4}) {
    int64_t next = 0;
    EXPECT(spread(&call, pass, &next, count) == 0 && next == count);
  }
}

void a_failure_reaches_the_caller() {
  kina_call call = outer();
  const kina_pass pass = [](void*, int64_t index, int64_t, kina_call* own) {
    EXPECT(own->allocate(own, 100'000));
    own->details[0] = index;
    return index == 17 ? 5 : 0;
  };
  EXPECT(spread(&call, pass, nullptr, 30) == 5 && call.details[0] == 17);
  EXPECT(memory_use().live == 0);
}

}  // namespace
}  // namespace kina

int main() {
  with_variable("KINA_NUM_THREADS", "3", [] {
    kina::each_pass_runs_once_and_keeps_nothing();
    kina::passes_that_would_idle_threads_run_in_order();
    kina::a_failure_reaches_the_caller();
  });
}
