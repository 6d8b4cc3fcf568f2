// Shares the independent passes of a loop among threads, each of which keeps its temporaries in its own cache.
#ifndef KINA_CORE_SPREAD_H_
#define KINA_CORE_SPREAD_H_

#include "kina/abi.h"

namespace kina {

// The service kina_call.spread.
int32_t spread(kina_call* call, kina_pass pass, void* environment, int64_t count);

}  // namespace kina

#endif  // KINA_CORE_SPREAD_H_
