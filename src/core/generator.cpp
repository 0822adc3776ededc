#include "sorus/generator.h"

#include <atomic>
#include <random>

namespace sorus {

namespace detail {

class GeneratorImpl final : public RefCounted {
 public:
  std::atomic<uint64_t> seed{0};
  std::atomic<uint64_t> counter{0};
};

}  // namespace detail

Generator::Generator(uint64_t seed) : impl_(detail::Ref<detail::GeneratorImpl>::adopt(new detail::GeneratorImpl)) {
  manual_seed(seed);
}

const Generator& Generator::manual_seed(uint64_t seed) const {
  set_state({seed, 0});
  return *this;
}

Generator::State Generator::get_state() const { return {impl_->seed, impl_->counter}; }

void Generator::set_state(State state) const {
  impl_->seed = state.seed;
  impl_->counter = state.counter;
}

Generator::State Generator::draw() const { return {impl_->seed, impl_->counter++}; }

const Generator& default_generator() {
  static const Generator* const generator = [] {
    std::random_device entropy;
    return new Generator((uint64_t{entropy()} << 21) ^ entropy());
  }();
  return *generator;
}

}  // namespace sorus
