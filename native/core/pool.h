// The threads that share parallel loops with their caller.
#ifndef KINA_CORE_POOL_H_
#define KINA_CORE_POOL_H_

#include "kina/abi.h"

namespace kina {

// Runs task(environment, i, worker) for every i in 0..count, starting them in order, and waits for all.
// The caller is worker 0 and the others are below settings().limits.threads. While the pool serves one
// caller, another runs its loop alone.
void parallel(kina_task task, void* environment, int64_t count);

// Ends the workers for good, so that their code can be unloaded. It does nothing while a loop runs, which can
// only be so when the process is exiting.
void stop_workers();

}  // namespace kina

#endif  // KINA_CORE_POOL_H_
