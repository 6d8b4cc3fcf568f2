// What this process may use of the machine: processors, memory and stack.
#ifndef KINA_CORE_MACHINE_H_
#define KINA_CORE_MACHINE_H_

#include <stdint.h>

namespace kina {

constexpr int64_t kUnlimited = INT64_MAX;
constexpr int64_t kMostThreads = 1024;

struct Limits {
  int64_t threads = kUnlimited;
  int64_t memory = kUnlimited;
};

struct Settings {
  Limits limits;
  // The machine's or the control group's, where limits.memory also obeys KINA_MEMORY_LIMIT.
  int64_t system_memory = kUnlimited;
  // Says which environment variable is malformed, or is null.
  const char* problem = nullptr;
};

// Read at the first use, and again after a fork, since the child may be given other limits.
Settings settings();

// Whether the system could provide `bytes` more right now, to a process that was already granted `held`. The
// kernel itself would grant more than it has, and kill the process once the pages are touched.
bool system_can_back(int64_t bytes, int64_t held);

// The lowest address that the calling thread's stack can safely reach.
uint64_t stack_limit();

// A natural number that other calls, in this process or another, are most unlikely to get. It is no secret.
int64_t fresh_seed();

// A positive number of bytes with an optional suffix K, M, G or T; 0 if the text is anything else.
int64_t parse_bytes(const char* text);

// The tightest limits of the control groups (version 1 or 2) named in the file `membership`, and of their
// ancestors, in the hierarchy mounted at `root`.
Limits cgroup_limits(const char* membership, const char* root);

}  // namespace kina

#endif  // KINA_CORE_MACHINE_H_
