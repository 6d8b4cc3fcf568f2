// The contract between generated code and the runtime that calls it.
#ifndef KINA_ABI_H_
#define KINA_ABI_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kina_call kina_call;

// One piece of a parallel loop. `worker` is below kina_call.threads, and no two pieces of a loop run at
// the same time with the same worker, so it can choose scratch memory.
typedef void (*kina_task)(void* environment, int64_t index, int64_t worker);

// One pass of a loop whose passes are independent. It uses only `call`, which is the loop's own if `worker`
// is negative, and otherwise one of that worker's, with a single thread. Returns as kina_entry does.
typedef int32_t (*kina_pass)(void* environment, int64_t index, int64_t worker, kina_call* call);

#define KINA_TEXT (-1)
#define KINA_POLL (-2)

// A dense tensor, whose `element` is numbered as for `print`.
typedef struct kina_view {
  int64_t element;
  int64_t rank;
  const int64_t* shape;
  void* data;
} kina_view;

// The services and the failure report of one call. Every field is 8 bytes, which generated code relies on.
struct kina_call {
  // A block aligned to 64 bytes (never null for 0 bytes), or null when memory runs out. What a call has
  // neither released nor returned when it ends is released for it. Only the calling thread uses these two.
  void* (*allocate)(kina_call* call, int64_t bytes);
  void (*release)(kina_call* call, void* block);
  // Runs task(environment, i, worker) for every i in 0..count and waits for all of them. Never nested.
  void (*parallel)(kina_call* call, kina_task task, void* environment, int64_t count);
  int64_t threads;
  // A recursive function fails instead of taking the stack below this address.
  uint64_t stack_limit;
  // The numbers that the message of a failure mentions.
  int64_t details[8];
  // Shows a dense tensor, whose `element` counts from 0 through bool u8 i8 i32 i64 f16 bf16 f32 f64, or
  // with KINA_TEXT a vector of UTF-8. Gives 0 unless the output has failed. Only the calling thread uses it.
  // With KINA_POLL, which a pass of `spread` may use too, it shows nothing, and gives 0 unless the call
  // should stop. Long loops ask that now and then.
  int64_t (*print)(kina_call* call, int64_t element, int64_t rank, const int64_t* shape, const void* data);
  // Exchanges tensors with other devices, as the JSON text `request` says (docs/runtime.md). `views` has the
  // operands, then the results to fill. Gives 0 unless it has failed. Only the calling thread uses it.
  int64_t (*collective)(kina_call* call, const char* request, int64_t count, const kina_view* views);
  // Runs the passes 0..count, side by side if that keeps the threads busy and otherwise in order. A pass
  // releases all that it allocates, and neither prints nor communicates. Gives 0, or a failed one's status.
  int32_t (*spread)(kina_call* call, kina_pass pass, void* environment, int64_t count);
};

// A compiled function, called only with arguments that meet its signature.
//   arguments  the elements of each tensor, dense and row-major, at any alignment; never written
//   dims       the value of each dimension parameter
//   results    receives one block from `allocate` for each result; no two are the same
//   extents    receives the shapes of the results, one after the other
// Returns 0, or 1 + the position of a failure in the function's table of failures.
typedef int32_t (*kina_entry)(kina_call* call, const void* const* arguments, const int64_t* dims,
                              void** results, int64_t* extents);

#ifdef __cplusplus
}
#endif

#endif  // KINA_ABI_H_
