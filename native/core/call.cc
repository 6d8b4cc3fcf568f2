#include "core/call.h"

#include "core/heap.h"
#include "core/machine.h"
#include "core/pool.h"

namespace kina {
namespace {

struct Call : kina_call {
  explicit Call(Output& destination) : kina_call{}, output(destination) {
    allocate = [](kina_call* call, int64_t bytes) { return static_cast<Call*>(call)->arena.allocate(bytes); };
    release = [](kina_call* call, void* block) { static_cast<Call*>(call)->arena.release(block); };
    parallel = [](kina_call*, kina_task task, void* environment, int64_t count) {
      kina::parallel(task, environment, count);
    };
    print = [](kina_call* call, int64_t element, int64_t rank, const int64_t* shape, const void* data) {
      return int64_t{!kina::print(static_cast<Call*>(call)->output, element, rank, shape, data)};
    };
    threads = settings().limits.threads;
    stack_limit = kina::stack_limit();
  }

  Arena arena;
  Output& output;
};

void explain(const Table& table, int64_t status, const int64_t* details, Report& report) {
  if (status < 1 || status > table.failures.count) {
    report.code = "K9010";
    report << table.text(table.name) << " returned the unknown status " << status
           << ", which is a compiler fault";
    return;
  }
  const Failure& failure = table.at(table.failures, status - 1);
  report.code = table.text(failure.code);
  report.file = table.text(failure.file);
  report.line = failure.line;
  report.column = failure.column;
  for (const char* text = table.text(failure.message); *text; ++text) {
    if (text[0] == '{' && text[1] >= '0' && text[1] <= '7' && text[2] == '}') {
      report << details[text[1] - '0'];
      text += 2;
    } else {
      report << *text;
    }
  }
}

}  // namespace

bool run(const Table& table, kina_entry entry, const void* const* arguments, const int64_t* dims,
         void** results, int64_t* extents, Report& report, Output& output) {
  if (const char* problem = settings().problem) {
    report << problem;
    return false;
  }
  Call call(output);
  if (const int32_t status = entry(&call, arguments, dims, results, extents)) {
    explain(table, status, call.details, report);
    return false;
  }
  for (int64_t position = 0; position < table.results.count; ++position) call.arena.detach(results[position]);
  return true;
}

}  // namespace kina
