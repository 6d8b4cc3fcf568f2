#include "core/call.h"

#include "core/heap.h"
#include "core/machine.h"
#include "core/pool.h"
#include "core/spread.h"

namespace kina {
namespace {

// A block this large stands for enough work to hide a look at the clock.
constexpr int64_t kPollingBytes = 1 << 16;

struct Call : kina_call {
  Call(Output& destination, Peers* others) : kina_call{}, output(destination), peers(others) {
    allocate = [](kina_call* call, int64_t bytes) {
      Call& self = *static_cast<Call*>(call);
      return bytes >= kPollingBytes && self.output.interrupted() ? nullptr : self.arena.allocate(bytes);
    };
    release = [](kina_call* call, void* block) { static_cast<Call*>(call)->arena.release(block); };
    parallel = [](kina_call*, kina_task task, void* environment, int64_t count) {
      kina::parallel(task, environment, count);
    };
    print = [](kina_call* call, int64_t element, int64_t rank, const int64_t* shape, const void* data) {
      if (element == KINA_POLL) return int64_t{static_cast<Call*>(call)->output.interrupted()};
      return int64_t{!kina::print(static_cast<Call*>(call)->output, element, rank, shape, data)};
    };
    collective = [](kina_call* call, const char* request, int64_t count, const kina_view* views) {
      Peers* const group = static_cast<Call*>(call)->peers;
      return int64_t{!group || !group->exchange(request, count, views)};
    };
    spread = kina::spread;
    threads = settings().limits.threads;
    stack_limit = kina::stack_limit();
  }

  Arena arena;
  Output& output;
  Peers* peers;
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
         void** results, int64_t* extents, Report& report, Output& output, Peers* peers) {
  if (const char* problem = settings().problem) {
    report << problem;
    return false;
  }
  Call call(output, peers);
  if (const int32_t status = entry(&call, arguments, dims, results, extents)) {
    explain(table, status, call.details, report);
    return false;
  }
  for (int64_t position = 0; position < table.results.count; ++position) call.arena.detach(results[position]);
  return true;
}

}  // namespace kina
