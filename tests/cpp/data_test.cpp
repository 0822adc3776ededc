#include "sorus/data.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "sorus/ops.h"

namespace sorus::data {
namespace {

using Numbers = std::vector<int64_t>;

Dataset numbers(int64_t count) { return TensorDataset(arange(count)); }

Numbers epoch_of(const DataLoader& loader) {
  Numbers seen;
  for (const Example& batch : loader) {
    for (const int64_t value : to_vector<int64_t>(batch[0])) seen.push_back(value);
  }
  return seen;
}

Numbers sorted(Numbers values) {
  std::sort(values.begin(), values.end());
  return values;
}

TEST(DataLoader, BatchesInOrderOrShuffled) {
  EXPECT_EQ(epoch_of(DataLoader(numbers(5), {.batch_size = 2})), (Numbers{0, 1, 2, 3, 4}));
  EXPECT_EQ(epoch_of(DataLoader(numbers(5), {.batch_size = 2, .num_workers = 9, .drop_last = true})),
            (Numbers{0, 1, 2, 3}));
  EXPECT_EQ(epoch_of(DataLoader(numbers(0), {.num_workers = 2})), Numbers{});
  const DataLoader shuffled(numbers(50), {.batch_size = 7, .shuffle = true});
  EXPECT_EQ(shuffled.size(), 8);
  EXPECT_NE(epoch_of(shuffled), epoch_of(shuffled));
  EXPECT_EQ(sorted(epoch_of(shuffled)), to_vector<int64_t>(arange(50)));
  const auto last_only = [](const std::vector<Example>& examples) { return examples.back(); };
  EXPECT_EQ(epoch_of(DataLoader(numbers(5), {.batch_size = 2, .collate_fn = last_only})), (Numbers{1, 3, 4}));
  EXPECT_THROW(DataLoader(numbers(5), {.batch_size = 0}), ValueError);
}

TEST(DataLoader, RandomExamplesDependOnlyOnTheSeed) {
  const Dataset noise(
      40, [](int64_t, const Generator& generator) { return Example{randint(0, 1L << 40, {}, {}, generator)}; });
  const auto run = [&](int64_t workers, uint64_t seed) {
    return epoch_of(DataLoader(noise, {.batch_size = 3, .num_workers = workers, .generator = Generator(seed)}));
  };
  EXPECT_EQ(run(0, 1), run(3, 1));
  EXPECT_NE(run(3, 1), run(3, 2));
  const Numbers values = sorted(run(2, 1));
  EXPECT_EQ(std::adjacent_find(values.begin(), values.end()), values.end());
}

TEST(DataLoader, AWorkersErrorArrivesAtItsBatch) {
  const Dataset faulty(20, [](int64_t index, const Generator&) {
    if (index == 6) throw std::out_of_range("six");
    return Example{zeros({1})};
  });
  int batches = 0;
  const auto loop = [&] {
    for ([[maybe_unused]] const Example& batch : DataLoader(faulty, {.batch_size = 2, .num_workers = 3})) ++batches;
  };
  EXPECT_THROW(loop(), std::out_of_range);
  EXPECT_EQ(batches, 3);
}

TEST(DataLoader, WorkersStayWithinTheQueueAndStopWithTheLoop) {
  std::atomic<int64_t> loaded = 0;
  const Dataset counted(1000, [&](int64_t, const Generator&) { return Example{scalar_tensor(++loaded)}; });
  {
    const auto first = DataLoader(counted, {.num_workers = 2, .prefetch_factor = 3}).begin();
    while (loaded < 7) sched_yield();
  }
  EXPECT_EQ(loaded, 7);
}

TEST(Dataset, SplitsAndJoins) {
  const std::vector<Dataset> parts = random_split(numbers(11), {0.5, 0.25, 0.25});
  EXPECT_EQ((Numbers{parts[0].size(), parts[1].size(), parts[2].size()}), (Numbers{6, 3, 2}));
  EXPECT_EQ(sorted(epoch_of(DataLoader(ConcatDataset(parts), {.batch_size = 4}))), to_vector<int64_t>(arange(11)));
  EXPECT_EQ(random_split(numbers(11), {11, 0})[1].size(), 0);
  EXPECT_EQ(epoch_of(DataLoader(Subset(numbers(9), {7, 2}))), (Numbers{7, 2}));
  EXPECT_THROW(random_split(numbers(11), {5, 5}), ValueError);
  EXPECT_THROW(Subset(numbers(3), {3}), IndexError);
  EXPECT_THROW(numbers(3).get(-1), IndexError);
  EXPECT_THROW(TensorDataset({zeros({2}), zeros({3})}), ValueError);
}

TEST(Sampler, DrawsWhatItSays) {
  const auto drawn = [](const Sampler& sampler) {
    return sorted(epoch_of(DataLoader(numbers(4), {.sampler = sampler})));
  };
  EXPECT_EQ(drawn(RandomSampler(2, false, 4)), (Numbers{0, 0, 1, 1}));
  EXPECT_EQ(drawn(RandomSampler(1, true, 3)), (Numbers{0, 0, 0}));
  EXPECT_EQ(drawn(SubsetRandomSampler({3, 1})), (Numbers{1, 3}));
  EXPECT_EQ(drawn(WeightedRandomSampler(tensor({0, 2, 0, 5}), 2, false)), (Numbers{1, 3}));
  EXPECT_THROW(drawn(SequentialSampler(5)), IndexError);
}

Tensor read_bytes(const std::vector<uint8_t>& bytes) {
  struct File {
    std::string path = testing::TempDir() + "sorus_idx_" + std::to_string(getpid());
    ~File() { std::remove(path.c_str()); }
  } const file;
  std::FILE* stream = std::fopen(file.path.c_str(), "wb");
  std::fwrite(bytes.data(), 1, bytes.size(), stream);
  std::fclose(stream);
  return read_idx(file.path);
}

TEST(Idx, ReadsBigEndianValuesAndRefusesBadFiles) {
  EXPECT_EQ(to_vector<int64_t>(read_bytes({0, 0, 0x0B, 1, 0, 0, 0, 2, 1, 2, 255, 254})), (Numbers{258, -2}));
  EXPECT_THROW(read_bytes({0, 0, 8, 1, 0, 0, 0, 1, 7, 7}), Error);
  EXPECT_THROW(read_bytes({0, 0, 8, 2, 0, 255, 0, 0, 0, 255, 0, 0, 7}), Error);
  EXPECT_THROW(read_bytes({1, 0, 8, 0, 7}), Error);
  EXPECT_THROW(read_idx(testing::TempDir() + "sorus_absent"), IoError);

  std::vector<uint8_t> gzip = {31, 139, 8,  0,  0,   0, 0, 0,   2,   3, 99,  96, 224, 96, 100,
                               96, 96,  96, 98, 231, 4, 0, 122, 130, 1, 163, 10, 0,   0,  0};
  EXPECT_EQ(to_vector<int64_t>(read_bytes(gzip)), (Numbers{7, 9}));
  EXPECT_THROW(read_bytes({gzip.begin(), gzip.end() - 3}), Error);
  gzip[gzip.size() - 8] ^= 1;  // the checksum
  EXPECT_THROW(read_bytes(gzip), Error);
}

}  // namespace
}  // namespace sorus::data
