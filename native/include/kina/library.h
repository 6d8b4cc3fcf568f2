/* The types that all libraries made by `kina build` share. Each library's header has a copy. */
#ifndef KINA_LIBRARY_H_
#define KINA_LIBRARY_H_

#include <stddef.h>
#include <stdint.h>

#define KINA_ABI_VERSION 1

/* Element types. A bool is one byte, 0 or 1. An Index is a KINA_I64. */
enum { KINA_BOOL, KINA_U8, KINA_I8, KINA_I32, KINA_I64, KINA_F16, KINA_BF16, KINA_F32, KINA_F64 };

/* What a function returns: 0, or the number of a diagnostic code. Later releases may add more. */
enum {
  KINA_OK = 0,
  KINA_BAD_ARGUMENT = 7010,
  KINA_FAILED_REQUIRE = 7110,
  KINA_BAD_INDEX = 7120,
  KINA_OUT_OF_MEMORY = 7210,
  KINA_TOO_DEEP = 7220,
  KINA_UNSUPPORTED_CPU = 7310,
  KINA_WRONG_ABI = 7320
};

/* Dense and row-major. `shape` may be null if the rank is 0, and `data` if there are no elements. */
typedef struct kina_tensor {
  const void* data;
  int32_t element;
  int32_t rank;
  const int64_t* shape;
} kina_tensor;

/* A dimension passed by keyword, such as {"H", 12}. */
typedef struct kina_dimension {
  const char* name;
  int64_t value;
} kina_dimension;

/* Why a call failed. Text is UTF-8. `line` and `column` count from 1, and are 0 if there is no place. */
typedef struct kina_error {
  int32_t code;
  int32_t line;
  int32_t column;
  char file[256];
  char message[2048];
} kina_error;

#endif /* KINA_LIBRARY_H_ */
