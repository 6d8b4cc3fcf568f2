// A scoped lock on a pthread mutex, since the core may not use libstdc++.
#ifndef KINA_CORE_LOCK_H_
#define KINA_CORE_LOCK_H_

#include <pthread.h>

namespace kina {

class Lock {
 public:
  explicit Lock(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_); }
  ~Lock() { pthread_mutex_unlock(&mutex_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  pthread_mutex_t& mutex_;
};

}  // namespace kina

#endif  // KINA_CORE_LOCK_H_
