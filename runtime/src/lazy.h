#pragma once

#include <atomic>
#include <memory>

namespace hq {

// A value that is made on first use. Unlike a local static it has no lock, which a child would
// inherit held if another thread forked meanwhile: threads that race each make one, and one wins.
// It is never destroyed, since another thread may still be calling while the process exits.
template <typename T>
class Lazy {
 public:
  template <typename Make>
  T& get(const Make& make) {
    T* existing = value_.load();
    if (existing != nullptr) return *existing;
    std::unique_ptr<T> fresh(new T(make()));
    return value_.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
  }

  // The next use makes another.
  void abandon() { value_ = nullptr; }

 private:
  std::atomic<T*> value_{nullptr};
};

}  // namespace hq
