#include <random>

#include "core/generator_impl.h"
#include "core/watcher.h"

namespace sorus {
namespace {

constinit thread_local const Generator* scoped_default = nullptr;

/// A generator that a trace does not take for the traced code's own.
Generator unwatched(uint64_t seed) {
  Watcher* const outer = std::exchange(watcher, nullptr);
  Generator generator(seed);
  watcher = outer;
  return generator;
}

}  // namespace

Generator::Generator(uint64_t seed) : impl_(detail::Ref<detail::GeneratorImpl>::adopt(new detail::GeneratorImpl)) {
  manual_seed(seed);
}

const Generator& Generator::manual_seed(uint64_t seed) const {
  set_state({seed, 0});
  return *this;
}

Generator::State Generator::get_state() const {
  if (watcher) watcher->cannot_replay("reads a generator's state");
  return impl_->load();
}

void Generator::set_state(State state) const {
  if (watcher) watcher->seeds(*this);
  impl_->store(state);
}

Generator::State Generator::draw() const {
  if (watcher) watcher->cannot_replay("draws a seed from a generator");
  return {impl_->seed, impl_->counter++};
}

const Generator& default_generator() {
  static const Generator* const generator = [] {
    std::random_device entropy;
    return new Generator(unwatched((uint64_t{entropy()} << 21) ^ entropy()));
  }();
  return scoped_default ? *scoped_default : *generator;
}

uint64_t split_seed(Generator::State draw) {
  // SplitMix64's step.
  uint64_t bits = draw.seed + (draw.counter + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

DefaultGeneratorScope::DefaultGeneratorScope(uint64_t seed)
    : generator_(unwatched(seed)), previous_(std::exchange(scoped_default, &generator_)) {}

DefaultGeneratorScope::~DefaultGeneratorScope() { scoped_default = previous_; }

}  // namespace sorus
