// What the exported functions of a built library call. kina_mlir/library/glue.py writes those, in C.
#ifndef KINA_LIBRARY_LIBRARY_H_
#define KINA_LIBRARY_LIBRARY_H_

#include "kina/abi.h"
#include "kina/library.h"

#ifdef __cplusplus
extern "C" {
#endif

// The name of a target, and the features that it needs in LLVM's spelling, ended by a null pointer.
typedef struct kina_target {
  const char* name;
  const char* const* features;
} kina_target;

int kina_check(const kina_target* target, int abi_version, kina_error* error);

// `table` is a kina::Table.
int kina_invoke(const kina_target* target, const void* table, kina_entry entry, const kina_tensor* arguments,
                size_t argument_count, const kina_dimension* dimensions, size_t dimension_count,
                kina_tensor* results, size_t result_count, kina_error* error);

void kina_free(kina_tensor* results, size_t count);

#ifdef __cplusplus
}
#endif

#endif  // KINA_LIBRARY_LIBRARY_H_
