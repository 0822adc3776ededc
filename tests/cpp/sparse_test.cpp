#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "memory/timeline.h"
#include "sorus/sorus.h"

namespace sorus {
namespace {

TEST(Sparse, ProductsAndGradientsAreThoseOfTheDenseMatrix) {
  manual_seed(0);
  const Tensor indices = randint(0, 30, {2, 200}), values = randn({200}).requires_grad_();
  for (const int64_t width : {1, 5, 70}) {
    const Tensor x = randn({30, width}).requires_grad_();
    const auto gradients = [&](const std::function<Tensor(const Tensor&)>& convert) {
      return autograd::grad(sum(sin(matmul(t(convert(sparse_coo_tensor(indices, values, {{30, 30}}))), x))),
                            {values, x});
    };
    const std::vector<Tensor> expected = gradients([](const Tensor& a) { return to_dense(a); });
    for (const auto convert : {coalesce, to_sparse_csr, to_sparse_csc, +[](const Tensor& a) { return a; }}) {
      const std::vector<Tensor> found = gradients(convert);
      EXPECT_TRUE(allclose(found[0], expected[0], 1e-3, 1e-3) && allclose(found[1], expected[1], 1e-3, 1e-3));
    }
  }
  EXPECT_THROW(sparse_coo_tensor(indices, values, {{3, 30}}), Error);
}

TEST(Sparse, ACompiledFunctionTakesAndGivesThem) {
  const CompiledFunction twice = compile([](TensorList in) { return std::vector{t(in[0]) * 2}; }, {.fullgraph = true});
  for (const int64_t column : {0, 1, 2}) {
    const Tensor result = twice(sparse_coo_tensor(tensor({1, column}, {2, 1}), ones({1}), {{2, 3}}))[0];
    EXPECT_EQ(to_dense(result).data<float>()[2 * column + 1], 2);
  }
  EXPECT_EQ(twice.stats().traces, 1);
}

TEST(Sparse, APlanCountsThePartsOfOneAsItCountsTheWhole) {
  const Tensor given = to_sparse_csr(ones({64, 64})), captured = to_sparse_csr(ones({256, 64}));
  const CompiledFunction product =
      compile([&](TensorList in) { return std::vector{matmul(captured, matmul(in[0], ones({64, 1})))}; });
  const PlanReport plan = product.plan({given});
  const auto bytes_of = [&](memory::Kind kind) {
    int64_t bytes = 0;
    for (const auto& block : plan.timeline->blocks) bytes += block.kind == kind ? block.bytes : 0;
    return bytes;
  };
  constexpr int64_t kBytesOfEntry = sizeof(float) + sizeof(int64_t);
  EXPECT_EQ(bytes_of(memory::Kind::Input) / (64 * 64), kBytesOfEntry);
  EXPECT_EQ(bytes_of(memory::Kind::Parameter) / (256 * 64), kBytesOfEntry);
}

std::vector<Tensor> train(nn::Layer& table, optim::Optimizer& optimizer, const Tensor& keys) {
  mean(sin(table(keys))).backward();
  optimizer.step();
  optimizer.zero_grad();
  return {};
}

TEST(HashEmbedding, ACachedCompiledTableTrainsAsAPlainOne) {
  manual_seed(0);
  nn::HashEmbedding table(40, {.seed = 1, .cache_rows = 60});
  nn::Embedding plain(500, 40, {.sparse = true});
  copy_(plain.weight.detach(), nn::HashEmbedding(40, {.seed = 1})(arange(500)).detach());
  optim::SparseAdam of_table(table.parameters(), {.lr = 0.1}), of_plain(plain.parameters(), {.lr = 0.1});
  const CompiledFunction step =
      compile([&](TensorList in) { return train(table, of_table, in[0]); }, {.fullgraph = true});
  for (int turn = 0; turn < 50; ++turn) {
    const Tensor keys = randint(0, 500, {100});
    table.prefetch(keys);
    step(keys);
    train(plain, of_plain, keys);
  }
  EXPECT_TRUE(allclose(table.values(), index_select(plain.weight.detach(), 0, table.keys()), 1e-4, 1e-4));
  EXPECT_GT(table.stats().reads, 1000);

  nn::Sequential saved(std::move(table)), loaded(nn::HashEmbedding(40));
  loaded.load_state_dict(saved.state_dict());
  EXPECT_TRUE(equal(loaded(arange(600)), saved(arange(600))));
  EXPECT_THROW(loaded.load_state_dict({{"0.weight", empty({0, 40})}}), Error);
}

/// Makes the next reads of the process's files wait for the disk.
void forget_cached_files() {
  for (int descriptor = 3; descriptor < 32; ++descriptor) {
    if (::fdatasync(descriptor) == 0) ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  }
}

TEST(HashEmbedding, LargeBatchesPassThroughTheCacheOnAllThreads) {
  nn::HashEmbedding cached(16, {.seed = 1, .cache_rows = 20000}), whole(16, {.seed = 1});
  optim::Adagrad of_cached(cached.parameters(), {.lr = 0.1}), of_whole(whole.parameters(), {.lr = 0.1});
  for (int turn = 0; turn < 8; ++turn) {
    const Tensor keys = randint(0, 40000, {10000});
    cached.prefetch(keys);
    train(cached, of_cached, keys);
    train(whole, of_whole, keys);
  }
  EXPECT_TRUE(equal(cached.values(), whole.values()));
  EXPECT_GT(cached.stats().reads, 1000);
}

TEST(HashEmbedding, ThreadsWriteAndReadWhileRowsArePrefetched) {
  nn::HashEmbedding table(64, {.cache_rows = 50});
  std::vector<std::jthread> threads;
  for (int number = 0; number < 3; ++number) {
    threads.emplace_back([&, number] {
      const Tensor keys = arange(300) * 3 + number;
      for (int turn = 0; turn < 20; ++turn) {
        const Tensor values = expand(unsqueeze(keys + turn * 0.5, 1), {300, 64});
        table.prefetch(keys);
        table.put(keys, values);
        if (turn % 8 == 0) forget_cached_files();
        table.prefetch(flip(keys, 0));
        EXPECT_TRUE(equal(table(keys), values));
        table.erase(narrow(keys, 0, turn, 30));
      }
    });
  }
}

}  // namespace
}  // namespace sorus
