#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <utility>

#include "sorus/list_view.h"

#pragma GCC visibility push(default)
namespace sorus::detail {

/// A vector that holds up to `N` elements without allocating.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): `SmallVector{}` must not zero the buffer
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> list) { append(list); }
  SmallVector(ListView<T> list) { append(list); }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      data_ = inline_data();
      size_ = 0;
      capacity_ = N;
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void push_back(T value) {
    reserve(size_t{size_} + 1);
    new (data_ + size_++) T(std::move(value));
  }
  T& emplace_back() {
    reserve(size_t{size_} + 1);
    return *new (data_ + size_++) T();
  }
  /// `list` must not view this vector.
  void append(ListView<T> list) {
    reserve(size_ + list.size());
    for (const T& value : list) new (data_ + size_++) T(value);
  }
  void pop_back() { data_[--size_].~T(); }
  void clear() {
    while (size_ > 0) pop_back();
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    reserve(count);
    while (size_ < count) new (data_ + size_++) T(value);
  }
  void insert(const T* position, T value) {
    const auto index = static_cast<size_t>(position - data_);
    push_back(std::move(value));
    for (size_t i = size_ - 1; i > index; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase(const T* position) {
    for (auto i = static_cast<size_t>(position - data_); i + 1 < size_; ++i) data_[i] = std::move(data_[i + 1]);
    pop_back();
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  void release() {
    clear();
    if (data_ != inline_data()) ::operator delete(data_);
  }
  void take(SmallVector& other) {
    if (other.data_ == other.inline_data()) {
      for (T& value : other) new (data_ + size_++) T(std::move(value));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    }
  }
  [[gnu::noinline]] void grow(size_t count) {
    if (count > UINT32_MAX / 2) throw std::bad_alloc();
    const size_t capacity = count > size_t{capacity_} * 2 ? count : size_t{capacity_} * 2;
    T* grown = static_cast<T*>(::operator new(capacity * sizeof(T)));
    const uint32_t size = size_;
    for (size_t i = 0; i < size; ++i) new (grown + i) T(std::move(data_[i]));
    release();
    data_ = grown;
    size_ = size;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];
};

}  // namespace sorus::detail
#pragma GCC visibility pop
