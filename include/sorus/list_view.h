#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>

#pragma GCC visibility push(default)
namespace sorus {

/// A read-only view of consecutive elements, for parameters. Unlike C++20's `std::span` it also binds to a braced
/// list and to a single value. It owns nothing: copy the elements to keep them past the call.
template <class T>
class ListView {
 public:
  using value_type = T;

  constexpr ListView() = default;
  constexpr ListView(const T* data, size_t size) : data_(data), size_(size) {}
  constexpr ListView(const T& only) : data_(&only), size_(1) {}
  constexpr ListView(const std::initializer_list<T>& list) : ListView(list.begin(), list.size()) {}
  template <class Container>
    requires requires(const Container& c) {
      { c.data() } -> std::convertible_to<const T*>;
      c.size();
    }
  constexpr ListView(const Container& container) : data_(container.data()), size_(container.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](size_t index) const { return data_[index]; }
  constexpr const T& front() const { return data_[0]; }
  constexpr const T& back() const { return data_[size_ - 1]; }
  constexpr ListView first(size_t count) const { return ListView(data_, count); }
  constexpr ListView last(size_t count) const { return ListView(data_ + size_ - count, count); }
  constexpr ListView drop_first(size_t count) const { return last(size_ - count); }
  constexpr ListView drop_last(size_t count) const { return first(size_ - count); }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace sorus
#pragma GCC visibility pop
