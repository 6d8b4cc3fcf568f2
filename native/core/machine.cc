#include "core/machine.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/basics.h"
#include "core/lock.h"

namespace kina {
namespace {

constexpr int kPathBytes = 4096;

// The number at `position` in a file of numbers, or kUnlimited for "max", -1 or no such file.
int64_t read_limit(const char* directory, const char* name, int position = 0) {
  char path[kPathBytes + 32];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  FILE* file = fopen(path, "re");
  if (!file) return kUnlimited;
  long long numbers[2] = {0, 0};
  const int found = fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
  fclose(file);
  return found > position && numbers[position] > 0 ? numbers[position] : kUnlimited;
}

int64_t processors_for(int64_t quota, int64_t period) {
  return quota == kUnlimited || period == kUnlimited ? kUnlimited : (quota - 1) / period + 1;
}

void tighten(Limits& limits, const char* group) {
  const int64_t quota =
      min(processors_for(read_limit(group, "cpu.max"), read_limit(group, "cpu.max", 1)),
          processors_for(read_limit(group, "cpu.cfs_quota_us"), read_limit(group, "cpu.cfs_period_us")));
  limits.threads = min(limits.threads, quota);
  limits.memory =
      min(limits.memory, min(read_limit(group, "memory.max"), read_limit(group, "memory.limit_in_bytes")));
}

// The sum of two "Name: 12 kB" lines of a file in /proc, or `otherwise` where there is no such file.
int64_t read_sizes(const char* path, const char* memory, const char* swap, int64_t otherwise) {
  FILE* file = fopen(path, "re");
  if (!file) return otherwise;
  int64_t bytes = 0;
  char line[256], name[64];
  long long kibibytes;
  while (fgets(line, sizeof line, file)) {
    if (sscanf(line, "%63[^:]: %lld", name, &kibibytes) != 2) continue;
    if (strcmp(name, memory) == 0 || strcmp(name, swap) == 0) bytes += kibibytes * 1024;
  }
  fclose(file);
  return bytes > 0 ? bytes : otherwise;
}

int64_t total_memory() {
  const int64_t physical = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return read_sizes("/proc/meminfo", "MemTotal", "SwapTotal", physical);
}

int64_t processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return max<int64_t>(1, sysconf(_SC_NPROCESSORS_ONLN));
}

Settings read_settings() {
  Settings found{cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup")};
  Limits& limits = found.limits;
  limits.threads = min(limits.threads, min(processors(), kMostThreads));
  limits.memory = found.system_memory = min(limits.memory, total_memory());
  if (const char* text = getenv("KINA_NUM_THREADS"); text && *text) {
    char* end;
    const int64_t threads = strtoll(text, &end, 10);
    if (*end == '\0' && threads >= 1 && threads <= kMostThreads) {
      limits.threads = threads;
    } else {
      found.problem = "KINA_NUM_THREADS must be a whole number from 1 to 1024";
    }
  }
  if (const char* text = getenv("KINA_MEMORY_LIMIT"); text && *text) {
    if (const int64_t bytes = parse_bytes(text)) {
      limits.memory = min(limits.memory, bytes);
    } else {
      found.problem = "KINA_MEMORY_LIMIT must be a whole number of bytes, such as 500000, 512M or 4G";
    }
  }
  return found;
}

pthread_mutex_t settings_mutex = PTHREAD_MUTEX_INITIALIZER;
Atomic<bool> settings_known;
Settings known_settings;

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    pthread_mutex_init(&settings_mutex, nullptr);
    settings_known.store(false);
  });
}

struct Stack {
  uint64_t bottom = 0;
  uint64_t top = 0;
};

Stack find_stack() {
  void* bottom = nullptr;
  size_t size = 0;
#ifdef __APPLE__
  size = pthread_get_stacksize_np(pthread_self());
  bottom = static_cast<char*>(pthread_get_stackaddr_np(pthread_self())) - size;
#else
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
  }
#endif
  return {reinterpret_cast<uint64_t>(bottom), reinterpret_cast<uint64_t>(bottom) + size};
}

}  // namespace

Settings settings() {
  if (!settings_known.load<kAcquire>()) {
    Lock lock(settings_mutex);
    if (!settings_known.load()) {
      known_settings = read_settings();
      settings_known.store(true);
    }
  }
  return known_settings;
}

bool system_can_back(int64_t bytes, int64_t held) {
  const int64_t total = settings().system_memory;
  const int64_t resident = read_sizes("/proc/self/status", "RssAnon", "VmSwap", 0);
  const int64_t available =
      min(total - resident, read_sizes("/proc/meminfo", "MemAvailable", "SwapFree", total));
  // Pages that were granted but not touched yet will come out of what is available too.
  const int64_t untouched = max<int64_t>(held - resident, 0);
  const int64_t reserve = max<int64_t>(32 << 20, total / 128);
  return bytes + untouched + reserve <= available;
}

uint64_t stack_limit() {
  // Room for the frame that notices the limit, the services it calls and a signal handler.
  constexpr uint64_t kMargin = 256 << 10;
  // With an unlimited stack, runaway recursion would otherwise take all of memory.
  constexpr uint64_t kDeepest = 256 << 20;
  // All that is trusted on a stack that is not the thread's own, such as a coroutine's.
  constexpr uint64_t kForeign = 16 << 10;

  static thread_local Stack stack;
  if (stack.top == 0) stack = find_stack();
  const auto here = reinterpret_cast<uint64_t>(__builtin_frame_address(0));
  if (here <= stack.bottom || here > stack.top) return here - kForeign;
  const uint64_t size = min(stack.top - stack.bottom, kDeepest);
  return stack.top - size + min(kMargin, size / 2);
}

int64_t fresh_seed() {
  static uint64_t calls = 0;
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  // The count tells apart calls in one tick, the process a forked child, and the address two libraries.
  const uint64_t parts[] = {static_cast<uint64_t>(now.tv_sec), static_cast<uint64_t>(now.tv_nsec),
                            __atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED), static_cast<uint64_t>(getpid()),
                            reinterpret_cast<uintptr_t>(&calls)};
  uint64_t seed = 0;
  for (const uint64_t part : parts) {
    seed = (seed ^ part) * 0x9e3779b97f4a7c15;
    seed ^= seed >> 32;
  }
  return static_cast<int64_t>(seed >> 1);
}

int64_t parse_bytes(const char* text) {
  char* end;
  errno = 0;
  int64_t bytes = strtoll(text, &end, 10);
  if (errno != 0 || bytes <= 0) return 0;
  if (*end == '\0') return bytes;
  const char* suffixes = "KMGT";
  const char* suffix = strchr(suffixes, toupper(static_cast<unsigned char>(*end)));
  if (!suffix || end[1] != '\0') return 0;
  const int64_t unit = int64_t{1} << (10 * (suffix - suffixes + 1));
  return __builtin_mul_overflow(bytes, unit, &bytes) ? 0 : bytes;
}

Limits cgroup_limits(const char* membership, const char* root) {
  Limits limits;
  FILE* file = fopen(membership, "re");
  if (!file) return limits;
  char line[kPathBytes / 2];
  while (fgets(line, sizeof line, file)) {
    // A line is "number:controllers:/path". Version 2 has no controllers and is mounted at the root.
    line[strcspn(line, "\n")] = '\0';
    char* controllers = strchr(line, ':');
    char* path = controllers ? strchr(++controllers, ':') : nullptr;
    if (!path) continue;
    *path++ = '\0';
    if (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")) continue;
    for (char* end = path + strlen(path); end; end = strrchr(path, '/')) {
      *end = '\0';
      char group[kPathBytes];
      snprintf(group, sizeof group, "%s/%s%s", root, controllers, path);
      tighten(limits, group);
    }
  }
  fclose(file);
  return limits;
}

}  // namespace kina
