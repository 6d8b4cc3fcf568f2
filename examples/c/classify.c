/* Calls examples/mlp.kina from C, with neither Python nor the compiler. From the root of the repository:
 *
 *   kina build examples/mlp.kina predict -o mlp.so
 *   cc examples/c/classify.c -I. ./mlp.so -o classify
 *   ./classify
 */
#include <stdio.h>

#include "mlp.h"

int main(void) {
  /* Weights for exclusive or, and its four inputs. */
  const float w1[2][2] = {{4, -4}, {-4, 4}};
  const float b1[2] = {-1, -1};
  const float w2[2][2] = {{-1, 1}, {-1, 1}};
  const float x[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};

  /* mlp.h lists the arguments in this order. */
  const kina_tensor arguments[] = {
      {w1, KINA_F32, 2, (const int64_t[]){2, 2}},
      {b1, KINA_F32, 1, (const int64_t[]){2}},
      {w2, KINA_F32, 2, (const int64_t[]){2, 2}},
      {x, KINA_F32, 2, (const int64_t[]){4, 2}},
  };
  kina_tensor result;
  kina_error error;
  if (kina_mlp_predict(arguments, 4, NULL, 0, &result, 1, &error) != KINA_OK) {
    fprintf(stderr, "error[K%d]: %s\n", error.code, error.message);
    return 1;
  }

  const float* probabilities = result.data;
  for (int64_t row = 0; row < result.shape[0]; ++row) {
    const float of_one = probabilities[row * result.shape[1] + 1];
    printf("%g xor %g is 1 with probability %.3f\n", x[row][0], x[row][1], of_one);
  }
  kina_mlp_free(&result, 1);
  return 0;
}
