// Runs generated code with the heap, the pool and a stack limit.
#ifndef KINA_CORE_CALL_H_
#define KINA_CORE_CALL_H_

#include "core/print.h"
#include "core/report.h"
#include "core/table.h"
#include "kina/abi.h"

namespace kina {

// The other devices of a sharded call.
class Peers {
 public:
  // As `kina_call.collective`, but false if it has failed.
  virtual bool exchange(const char* request, int64_t count, const kina_view* views) = 0;

 protected:
  ~Peers() = default;
};

// The arguments and `dims` must have passed `check`; the parameters are those of kina_entry. On success the
// caller owns the results, and frees each with release_result. On failure nothing stays allocated.
bool run(const Table& table, kina_entry entry, const void* const* arguments, const int64_t* dims,
         void** results, int64_t* extents, Report& report, Output& output = standard_output(),
         Peers* peers = nullptr);

}  // namespace kina

#endif  // KINA_CORE_CALL_H_
