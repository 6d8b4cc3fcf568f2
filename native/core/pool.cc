#include "core/pool.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "core/basics.h"
#include "core/lock.h"
#include "core/machine.h"

namespace kina {
namespace {

// Long enough to span the serial work between two loops of a model, since waking a thread takes tens of
// microseconds; short enough not to be noticed by whatever the process does next.
constexpr int64_t kSpinNanoseconds = 200'000;
constexpr size_t kWorkerStackBytes = 8 << 20;
// Two cache lines, because processors fetch them in pairs.
constexpr size_t kApart = 128;

int64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Lets threads wait, spinning and then asleep, for a condition on sequentially consistent atomics.
class Event {
 public:
  template <typename Condition>
  void await(Condition holds) {
    if (holds()) return;
    for (const int64_t deadline = nanoseconds() + kSpinNanoseconds; nanoseconds() < deadline;) {
      for (int spin = 0; spin < 64; ++spin) {
        relax();
        if (holds()) return;
      }
    }
    Lock lock(mutex_);
    sleepers_.add(1);
    while (!holds()) pthread_cond_wait(&changed_, &mutex_);
    sleepers_.add(-1);
  }

  // Call this after making the condition true.
  void notify() {
    if (sleepers_.load() == 0) return;
    // A sleeper holds the mutex from its last look at the condition until it waits.
    {
      Lock lock(mutex_);
    }
    pthread_cond_broadcast(&changed_);
  }

 private:
  Atomic<int> sleepers_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed_ = PTHREAD_COND_INITIALIZER;
};

// A worker joins a loop only while it is open, so the caller never waits for one that is asleep or that the
// system has not scheduled.
class Pool {
 public:
  // False, having run nothing, if the pool is serving another caller.
  bool try_run(kina_task task, void* environment, int64_t count) {
    if (busy_.exchange<kAcquire>(true)) return false;
    if (loops_ == 0) start_workers();
    task_ = task;
    environment_ = environment;
    count_ = count;
    next_.store<kRelaxed>(0);
    open_.store(++loops_);
    opened_.notify();
    drain(0);
    open_.store(0);
    emptied_.await([this] { return inside_.load() == 0; });
    busy_.store<kRelease>(false);
    return true;
  }

  // The pool stays busy afterwards, so any later loop is run by its caller alone.
  void stop() {
    if (busy_.exchange<kAcquire>(true)) return;
    open_.store(kStopped);
    opened_.notify();
    for (int64_t worker = 0; worker < started_; ++worker) pthread_join(threads_[worker], nullptr);
  }

 private:
  static constexpr uint64_t kStopped = UINT64_MAX;

  void start_workers() {
    // Workers inherit this mask, which leaves signals to the threads of the host program.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kWorkerStackBytes);
    const auto start = [](void* pool) -> void* {
      static_cast<Pool*>(pool)->work();
      return nullptr;
    };
    for (; started_ + 1 < settings().limits.threads; ++started_) {
      // If the system grants fewer threads, those that exist do all the tasks.
      if (pthread_create(&threads_[started_], &attributes, start, this) != 0) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  void work() {
    const int64_t worker = workers_.add(1) + 1;
    for (uint64_t last = 0;;) {
      uint64_t loop;
      opened_.await([&] {
        loop = open_.load();
        return loop != 0 && loop != last;
      });
      if (loop == kStopped) return;
      last = loop;
      inside_.add(1);
      // The caller closes the loop before it looks at `inside_`, so one of the two sees the other.
      if (open_.load() == loop) drain(worker);
      if (inside_.add(-1) == 1) emptied_.notify();
    }
  }

  void drain(int64_t worker) {
    for (int64_t index; (index = next_.add<kRelaxed>(1)) < count_;) {
      task_(environment_, index, worker);
    }
  }

  Atomic<bool> busy_;
  Atomic<int64_t> workers_;
  uint64_t loops_ = 0;
  int64_t started_ = 0;
  pthread_t threads_[kMostThreads] = {};
  Event opened_;
  Event emptied_;
  // The number of the loop that workers may join, or 0, or kStopped.
  alignas(kApart) Atomic<uint64_t> open_;
  kina_task task_ = nullptr;
  void* environment_ = nullptr;
  int64_t count_ = 0;
  alignas(kApart) Atomic<int64_t> next_;
  Atomic<int> inside_;
};

Pool pool;

// A child has none of the workers, so it starts from nothing.
__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });
}

}  // namespace

void parallel(kina_task task, void* environment, int64_t count) {
  if (count > 1 && settings().limits.threads > 1 && pool.try_run(task, environment, count)) return;
  for (int64_t index = 0; index < count; ++index) task(environment, index, 0);
}

void stop_workers() { pool.stop(); }

}  // namespace kina
