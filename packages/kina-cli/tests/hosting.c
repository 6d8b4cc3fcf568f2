/* Uses two libraries as a server might: from several threads, across forks, and unloading them. */
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plus.h"
#include "times.h"

#define EXPECT(condition)                                              \
  do {                                                                 \
    if (!(condition)) {                                                \
      fprintf(stderr, "line %d: expected %s\n", __LINE__, #condition); \
      _exit(1);                                                        \
    }                                                                  \
  } while (0)

enum { kSize = 1 << 20, kCallers = 4 };

static float input[kSize];
static const int64_t shape[] = {kSize};
static __typeof__(kina_times_f)* times;
static __typeof__(kina_times_free)* times_free;

/* (x + 1) * 3, the first step in the library that is linked and the second in the one that is loaded. */
static void* compute(void* unused) {
  const kina_tensor x = {input, KINA_F32, 1, shape};
  for (int round = 0; round < 3; ++round) {
    kina_tensor sum, product;
    EXPECT(kina_plus_f(&x, 1, NULL, 0, &sum, 1, NULL) == KINA_OK);
    EXPECT(times(&sum, 1, NULL, 0, &product, 1, NULL) == KINA_OK);
    for (int at = 0; at < kSize; at += 101) EXPECT(((const float*)product.data)[at] == (at + 1) * 3);
    kina_plus_free(&sum, 1);
    times_free(&product, 1);
  }
  return unused;
}

static int threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) ++count;
  closedir(tasks);
  return count;
}

/* A thread that has been joined may be listed for a moment longer. */
static void await_threads(int count) {
  while (threads() != count) sched_yield();
}

static void in_child(int computes) {
  int status;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    if (computes) compute(NULL);
    exit(0);
  }
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
  alarm(60);
  setenv("KINA_NUM_THREADS", "3", 1);
  for (int at = 0; at < kSize; ++at) input[at] = at;
  kina_error error;
  EXPECT(kina_plus_check(KINA_ABI_VERSION, &error) == KINA_OK);
  EXPECT(kina_plus_check(KINA_ABI_VERSION + 1, &error) == KINA_WRONG_ABI);

  kina_tensor result = {input, KINA_F32, 1, shape};
  const kina_tensor x = result;
  EXPECT(kina_plus_f(&x, 1, NULL, 0, NULL, 1, &error) == KINA_BAD_ARGUMENT);
  EXPECT(kina_plus_f(&x, 1, NULL, 1, &result, 1, &error) == KINA_BAD_ARGUMENT && !result.data);
  EXPECT(kina_plus_f(NULL, 1, NULL, 0, &result, 1, NULL) == KINA_BAD_ARGUMENT);
  kina_plus_free(&result, 1);
  kina_plus_free(NULL, 1);

  for (int round = 0; round < 3; ++round) {
    void* library = dlopen("./times.so", RTLD_NOW | RTLD_GLOBAL);
    EXPECT(library);
    *(void**)&times = dlsym(library, "kina_times_f");
    *(void**)&times_free = dlsym(library, "kina_times_free");
    pthread_t callers[kCallers];
    for (int each = 0; each < kCallers; ++each) EXPECT(!pthread_create(&callers[each], NULL, compute, NULL));
    in_child(1);
    for (int each = 0; each < kCallers; ++each) pthread_join(callers[each], NULL);
    await_threads(1 + 2 + 2);
    EXPECT(dlclose(library) == 0);
    EXPECT(!dlopen("./times.so", RTLD_NOW | RTLD_NOLOAD));
    await_threads(1 + 2);
    in_child(0);
  }
  return 0;
}
