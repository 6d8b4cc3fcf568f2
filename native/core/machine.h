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
  // Says which environment variable is malformed, or is null.
  const char* problem = nullptr;
};

// Read at the first use, and again after a fork, since the child may be given other limits.
Settings settings();

// The bytes that the system could provide right now.
int64_t available_memory();

// The lowest address that the calling thread's stack can safely reach.
uint64_t stack_limit();

// A positive number of bytes with an optional suffix K, M, G or T; 0 if the text is anything else.
int64_t parse_bytes(const char* text);

// The tightest limits of the control groups (version 1 or 2) named in the file `membership`, and of their
// ancestors, in the hierarchy mounted at `root`.
Limits cgroup_limits(const char* membership, const char* root);

}  // namespace kina

#endif  // KINA_CORE_MACHINE_H_
