#include "library/cpu.h"

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace kina {

#if defined(__x86_64__)
namespace {

enum Register { kEax, kEbx, kEcx, kEdx };

// The registers that the system must save for a thread, as bits of XCR0.
constexpr uint32_t kYmm = 0x06;
constexpr uint32_t kZmm = 0xe6;

struct Feature {
  const char* name;
  uint32_t leaf;
  Register word;
  int bit;
  uint32_t state;
};

constexpr Feature kXgetbv = {"osxsave", 1, kEcx, 27, 0};
constexpr Feature kFeatures[] = {
    {"fma", 1, kEcx, 12, kYmm},        {"movbe", 1, kEcx, 22, 0},       {"avx", 1, kEcx, 28, kYmm},
    {"f16c", 1, kEcx, 29, kYmm},       {"bmi", 7, kEbx, 3, 0},          {"avx2", 7, kEbx, 5, kYmm},
    {"bmi2", 7, kEbx, 8, 0},           {"avx512f", 7, kEbx, 16, kZmm},  {"avx512dq", 7, kEbx, 17, kZmm},
    {"avx512cd", 7, kEbx, 28, kZmm},   {"avx512bw", 7, kEbx, 30, kZmm}, {"avx512vl", 7, kEbx, 31, kZmm},
    {"lzcnt", 0x80000001, kEcx, 5, 0},
};

bool reported(const Feature& feature) {
  unsigned words[4];
  return __get_cpuid_count(feature.leaf, 0, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]) &&
         (words[feature.word] >> feature.bit & 1);
}

uint32_t saved_state() {
  if (!reported(kXgetbv)) return 0;
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

}  // namespace

bool has_feature(const char* name) {
  for (const Feature& feature : kFeatures) {
    if (strcmp(feature.name, name) != 0) continue;
    return reported(feature) && (saved_state() & feature.state) == feature.state;
  }
  return false;
}
#else
// Every 64-bit Arm processor that runs Linux has it.
bool has_feature(const char* name) { return strcmp(name, "neon") == 0; }
#endif

}  // namespace kina
