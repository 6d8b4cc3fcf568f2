// Leaves nothing behind that points into the library when it is unloaded.
#include "core/heap.h"
#include "core/pool.h"

// The C library files fork handlers under this symbol. A compiler's start-up objects would define it and
// make the call below, but a library is linked without them.
extern "C" {
void* __dso_handle = &__dso_handle;
void __cxa_finalize(void* library);
}

namespace kina {
namespace {

__attribute__((destructor)) void unload() {
  stop_workers();
  trim();
  __cxa_finalize(__dso_handle);
}

}  // namespace
}  // namespace kina
