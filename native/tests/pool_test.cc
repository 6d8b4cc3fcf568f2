#include "core/pool.h"

#include <atomic>
#include <thread>
#include <vector>

#include "tests/testing.h"

namespace kina {
namespace {

constexpr int kThreads = 4;

template <typename Body>
void for_each(int64_t count, Body body) {
  parallel([](void* body, int64_t index, int64_t worker) { (*static_cast<Body*>(body))(index, worker); },
           &body, count);
}

// Plain writes, so that ThreadSanitizer also checks that the pool orders them.
void every_task_runs_once_with_a_worker_of_its_own() {
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 40);
    std::atomic<bool> occupied[kThreads] = {};
    for_each(runs.size(), [&](int64_t index, int64_t worker) {
      EXPECT(worker >= 0 && worker < kThreads && !occupied[worker].exchange(true, std::memory_order_relaxed));
      ++runs[index];
      occupied[worker].store(false, std::memory_order_relaxed);
    });
    for (const int count : runs) EXPECT(count == 1);
  }
}

// No task ends until all have begun, so this hangs unless every thread takes part.
void all_threads_take_part() {
  std::atomic<int> begun{0};
  for_each(kThreads, [&](int64_t, int64_t worker) {
    for (++begun; begun < kThreads;) std::this_thread::yield();
    // Outlasts the caller's spinning, so that it has to be woken.
    if (worker != 0) usleep(2000);
  });
}

void sleeping_workers_wake() {
  for (int round = 0; round < 5; ++round) {
    usleep(2000);
    all_threads_take_part();
  }
}

void one_task_runs_on_the_caller() {
  std::thread::id runner;
  for_each(1, [&](int64_t, int64_t) { runner = std::this_thread::get_id(); });
  EXPECT(runner == std::this_thread::get_id());
  for_each(-1, [](int64_t, int64_t) { EXPECT(false); });
}

void several_threads_may_call_at_once() {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 3; ++caller)
    callers.emplace_back(every_task_runs_once_with_a_worker_of_its_own);
  for (std::thread& caller : callers) caller.join();
}

void a_child_forked_during_a_loop_has_a_pool() {
  std::atomic<bool> running{false}, forked{false};
  std::thread caller([&] {
    for_each(2, [&](int64_t, int64_t) {
      for (running = true; !forked;) usleep(100);
    });
  });
  while (!running) usleep(100);
  with_variable("KINA_NUM_THREADS", "4", all_threads_take_part);
  forked = true;
  caller.join();
  all_threads_take_part();
}

void a_stopped_pool_leaves_loops_to_their_callers() {
  stop_workers();
  int64_t next = 0;
  for_each(100, [&](int64_t index, int64_t worker) { EXPECT(index == next++ && worker == 0); });
  EXPECT(next == 100);
}

}  // namespace
}  // namespace kina

int main() {
  using namespace kina;
  alarm(120);
  setenv("KINA_NUM_THREADS", "4", 1);
  with_variable("KINA_NUM_THREADS", "1", [] {
    int64_t next = 0;
    for_each(100, [&](int64_t index, int64_t worker) { EXPECT(index == next++ && worker == 0); });
    EXPECT(next == 100);
  });
  every_task_runs_once_with_a_worker_of_its_own();
  sleeping_workers_wake();
  one_task_runs_on_the_caller();
  several_threads_may_call_at_once();
  if (!kThreadSanitizer) a_child_forked_during_a_loop_has_a_pool();
  a_stopped_pool_leaves_loops_to_their_callers();
}
