// The little that the native tests share. Each test file is a program that exits with 1 at the first failure.
#ifndef KINA_TESTS_TESTING_H_
#define KINA_TESTS_TESTING_H_

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition)                                                      \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
      _exit(1);                                                                \
    }                                                                          \
  } while (false)

// Runs a test in a child process, which reads its settings afresh and so sees the variable.
template <typename Test>
void with_variable(const char* name, const char* value, Test test) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) {
    alarm(120);
    setenv(name, value, 1);
    test();
    _exit(0);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child);
  EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

// ThreadSanitizer cannot follow the child of a process that has threads, and touches memory of its own.
#if defined(__SANITIZE_THREAD__)
constexpr bool kThreadSanitizer = true;
#elif defined(__has_feature)
constexpr bool kThreadSanitizer = __has_feature(thread_sanitizer);
#else
constexpr bool kThreadSanitizer = false;
#endif

#endif  // KINA_TESTS_TESTING_H_
