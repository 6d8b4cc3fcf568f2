// What the core would take from the C++ library. `kina build` compiles the core against C's headers alone.
#ifndef KINA_CORE_BASICS_H_
#define KINA_CORE_BASICS_H_

namespace kina {

template <typename Number>
constexpr Number min(Number left, Number right) {
  return right < left ? right : left;
}

template <typename Number>
constexpr Number max(Number left, Number right) {
  return left < right ? right : left;
}

enum Order { kRelaxed = __ATOMIC_RELAXED, kAcquire = __ATOMIC_ACQUIRE, kRelease = __ATOMIC_RELEASE };

// Sequentially consistent, unless an Order is given. It starts as zero.
template <typename Number>
class Atomic {
 public:
  template <int order = __ATOMIC_SEQ_CST>
  Number load() const {
    return __atomic_load_n(&value_, order);
  }

  template <int order = __ATOMIC_SEQ_CST>
  void store(Number value) {
    __atomic_store_n(&value_, value, order);
  }

  // These two return the value before the change.
  template <int order = __ATOMIC_SEQ_CST>
  Number exchange(Number value) {
    return __atomic_exchange_n(&value_, value, order);
  }

  template <int order = __ATOMIC_SEQ_CST>
  Number add(Number amount) {
    return __atomic_fetch_add(&value_, amount, order);
  }

 private:
  Number value_ = 0;
};

}  // namespace kina

#endif  // KINA_CORE_BASICS_H_
