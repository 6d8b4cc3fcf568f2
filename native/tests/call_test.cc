// Checks and makes calls as a C program would. kina-runtime's own tests cover the rules of the check.
#include "core/call.h"

#include <pthread.h>
#include <stddef.h>
#include <string.h>

#include <string>

#include "core/check.h"
#include "core/heap.h"
#include "tests/testing.h"

namespace kina {
namespace {

// fn f[N](x: Index[N][N]) -> i64[N]
struct Example {
  Table table{kTableVersion,
              offsetof(Example, name),
              {offsetof(Example, x), 1},
              {offsetof(Example, x), 1},
              {offsetof(Example, n), 1},
              {offsetof(Example, zero), 1},
              {0, 0},
              {offsetof(Example, failure), 1},
              {offsetof(Example, nodes), 2}};
  TensorType x{
      offsetof(Example, path), offsetof(Example, type), Element::kI64, {offsetof(Example, zero), 1}, 0};
  Dimension n{offsetof(Example, dimension), offsetof(Example, origin), 1, kNoExpression};
  Failure failure{offsetof(Example, code), offsetof(Example, message), offsetof(Example, file), 3, 7};
  Node nodes[2] = {{Operator::kDimension, 0, 0}, {Operator::kExtent, 0, 0}};
  int64_t zero = 0;
  char name[2] = "f";
  char path[2] = "x";
  char type[12] = "Index[N][N]";
  char dimension[2] = "N";
  char origin[9] = "from `x`";
  char code[6] = "K7110";
  char message[16] = "{1} of {0} {9}{";
  char file[7] = "f.kina";
};

const Example example;

std::string refusal(Argument argument) {
  Report report;
  int64_t n;
  EXPECT(!check(example.table, &argument, &kNotGiven, &n, report));
  return report.message();
}

void arguments_are_checked() {
  const int64_t data[] = {0, 3, 1}, three = 3, negative = -1;
  EXPECT(refusal({Element::kF32, 1, &three, data}) == "argument `x` of f: expected Index[N][N], got f32[3]");
  EXPECT(refusal({Element::kI64, 1, &negative, data}) ==
         "argument `x` of f: expected Index[N][N], got i64[-1]");
  EXPECT(refusal({Element::kI64, 1, &three, data}).find("got 3 at position [1]") != std::string::npos);
}

int32_t doubled(kina_call* call, const void* const* arguments, const int64_t* dims, void** results,
                int64_t* extents) {
  struct Environment {
    const int64_t* in;
    int64_t* out;
  } environment{static_cast<const int64_t*>(arguments[0]),
                static_cast<int64_t*>(call->allocate(call, 8 * dims[0]))};
  EXPECT(call->allocate(call, 100'000));
  const kina_task task = [](void* raw, int64_t index, int64_t) {
    const auto* environment = static_cast<Environment*>(raw);
    environment->out[index] = 2 * environment->in[index];
  };
  call->parallel(call, task, &environment, dims[0]);
  results[0] = environment.out;
  extents[0] = dims[0];
  return 0;
}

void a_call_leaves_only_its_results() {
  const int64_t data[] = {2, 0, 1}, three = 3, wanted[] = {4, 0, 2};
  const Argument argument{Element::kI64, 1, &three, data};
  Report report;
  int64_t n, extent;
  void* result;
  EXPECT(check(example.table, &argument, &kNotGiven, &n, report) && n == 3);
  EXPECT(run(example.table, doubled, &argument.data, &n, &result, &extent, report));
  EXPECT(extent == 3 && memcmp(result, wanted, sizeof wanted) == 0 && memory_use().live == 64);
  release_result(result);
}

void expect_failure(kina_entry entry, Report& report) {
  void* result;
  EXPECT(!run(example.table, entry, nullptr, nullptr, &result, nullptr, report));
  EXPECT(memory_use().live == 0);
}

void a_failure_is_explained_and_leaves_nothing() {
  Report report;
  expect_failure(
      [](kina_call* call, const void* const*, const int64_t*, void** results, int64_t*) {
        results[0] = call->allocate(call, 1 << 20);
        call->details[0] = 12;
        call->details[1] = -5;
        return 1;
      },
      report);
  EXPECT(strcmp(report.code, "K7110") == 0 && strcmp(report.message(), "-5 of 12 {9}{") == 0);
  EXPECT(strcmp(report.file, "f.kina") == 0 && report.line == 3 && report.column == 7);
  Report fault;
  expect_failure([](kina_call*, const void* const*, const int64_t*, void**, int64_t*) { return 2; }, fault);
  EXPECT(strcmp(fault.code, "K9010") == 0);
}

__attribute__((noinline)) int64_t descend(kina_call* call) {
  if (reinterpret_cast<uint64_t>(__builtin_frame_address(0)) < call->stack_limit) return 0;
  volatile char frame[4096];
  frame[0] = 1;
  const int64_t depth = descend(call);
  return depth + frame[0];
}

void* runaway_recursion_stops(void*) {
  Report report;
  expect_failure(
      [](kina_call* call, const void* const*, const int64_t*, void**, int64_t*) {
        EXPECT(descend(call) > 10);
        return 1;
      },
      report);
  return nullptr;
}

void recursion_stops_on_a_small_stack() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, (kThreadSanitizer ? 4096 : 256) << 10);
  pthread_t thread;
  EXPECT(pthread_create(&thread, &attributes, runaway_recursion_stops, nullptr) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

void a_long_message_is_cut() {
  Report report;
  report << std::string(10'000, 'x').c_str() << int64_t{1};
  EXPECT(report.message() == std::string(2047, 'x'));
}

}  // namespace
}  // namespace kina

int main() {
  using namespace kina;
  arguments_are_checked();
  a_call_leaves_only_its_results();
  a_failure_is_explained_and_leaves_nothing();
  runaway_recursion_stops(nullptr);
  recursion_stops_on_a_small_stack();
  a_long_message_is_cut();
}
