#include "core/machine.h"

#include <sched.h>
#include <string.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "tests/testing.h"

namespace kina {
namespace {

Limits limits_of(const std::string& membership, std::map<std::string, std::string> files) {
  const char* temporary = getenv("TEST_TMPDIR");
  std::string root = std::string(temporary ? temporary : "/tmp") + "/cgroupXXXXXX";
  EXPECT(mkdtemp(root.data()));
  files["membership"] = membership;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  }
  const Limits limits = cgroup_limits((root + "/membership").c_str(), root.c_str());
  std::filesystem::remove_all(root);
  return limits;
}

void version_2_takes_the_tightest_ancestor() {
  const Limits limits = limits_of("0::/a/b", {{"a/b/cpu.max", "max 100000"},
                                              {"a/cpu.max", "250000 100000"},
                                              {"a/b/memory.max", "4096"},
                                              {"memory.max", "8192"}});
  EXPECT(limits.threads == 3 && limits.memory == 4096);
}

// A container sees its group at the root of the mount, and not under the path that names it.
void version_1_is_read_inside_a_container() {
  const Limits limits = limits_of("4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\nnonsense",
                                  {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                   {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                   {"memory/memory.limit_in_bytes", "1000"}});
  EXPECT(limits.threads == 1 && limits.memory == 1000);
}

void no_quota_is_no_limit() {
  const Limits limits =
      limits_of("1:cpu:/\n0::/",
                {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}, {"memory.max", "max"}});
  EXPECT(limits.threads == kUnlimited && limits.memory == kUnlimited);
}

void sizes_are_parsed() {
  EXPECT(parse_bytes("12") == 12 && parse_bytes("3k") == 3072 && parse_bytes("5G") == int64_t{5} << 30);
  for (const char* text : {"", "0", "-4", "G", "1.5G", "4GG", "4X", "99999999999T", "99999999999999999999"}) {
    EXPECT(parse_bytes(text) == 0);
  }
}

void variables_override_or_are_reported() {
  with_variable("KINA_NUM_THREADS", "7",
                [] { EXPECT(settings().limits.threads == 7 && !settings().problem); });
  for (const char* text : {"0", "two", "3x", "5000"}) {
    with_variable("KINA_NUM_THREADS", text, [] { EXPECT(strstr(settings().problem, "KINA_NUM_THREADS")); });
  }
  with_variable("KINA_MEMORY_LIMIT", "lots", [] { EXPECT(strstr(settings().problem, "KINA_MEMORY_LIMIT")); });
}

void threads_follow_the_affinity() {
#ifdef __linux__
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one) == 0);
  EXPECT(settings().limits.threads == 1);
#endif
}

}  // namespace
}  // namespace kina

int main() {
  using namespace kina;
  EXPECT(settings().limits.threads >= 1 && settings().limits.memory < kUnlimited);
  version_2_takes_the_tightest_ancestor();
  version_1_is_read_inside_a_container();
  no_quota_is_no_limit();
  sizes_are_parsed();
  variables_override_or_are_reported();
  with_variable("KINA_NUM_THREADS", "", threads_follow_the_affinity);
}
