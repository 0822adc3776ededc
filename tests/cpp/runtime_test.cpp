#include "sorus/runtime.h"

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "dispatch/prepared.h"
#include "memory/arena.h"
#include "primitives/copy.h"
#include "runtime/parallel.h"
#include "runtime/system.h"
#include "runtime/work_queue.h"
#include "sorus/memory.h"
#include "sorus/ops.h"
#include "sorus/stream.h"

namespace sorus {
namespace {

void on_threads(int count, const std::function<void()>& body) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(body);
  for (std::thread& thread : threads) thread.join();
}

TEST(ThreadPool, RunsEachTaskOnceForConcurrentAndNestedCallers) {
  const int before = get_num_threads();
  set_num_threads(5);
  on_threads(3, [] {
    for (int64_t count = 0; count < 200; ++count) {
      std::vector<int> visits(count);
      parallel_tasks(count, 3, [&](int64_t index, int worker) {
        if (worker < 3)
          parallel_for(2, 1, [&](int64_t begin, int64_t) {
            if (begin == 0) ++visits[index];
          });
      });
      ASSERT_EQ(visits, std::vector<int>(count, 1));
    }
  });
  set_num_threads(before);
}

TEST(ThreadPool, PassesAnExceptionToTheCaller) {
  for (const int64_t failing : {0, 999}) {
    const auto task = [&](int64_t index, int) {
      if (index == failing) throw IndexError("task");
    };
    EXPECT_THROW(parallel_tasks(1000, 8, task), IndexError);
  }
}

TEST(System, ReadsTheTightestLimitsOfAContainer) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / ("sorus-cgroup-" + std::to_string(getpid()));
  const auto write = [&](const std::string& path, const char* text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_FALSE(read_container_limits(root).cores);
  write("sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/memory.max", "1073741824\n");
  EXPECT_EQ(read_container_limits(root).cores, 2.5);
  EXPECT_EQ(read_container_limits(root).memory_bytes, 1 << 30);
  write("proc/self/cgroup", "4:cpu,cpuacct:/job\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(read_container_limits(root).cores, 0.5);
  std::filesystem::remove_all(root);
}

TEST(System, CountsTheThreadsOfOneCoreOnce) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / ("sorus-cores-" + std::to_string(getpid()));
  for (int processor = 0; const char* siblings : {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5"}) {
    const auto folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(processor++)) / "topology";
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "thread_siblings_list") << siblings;
  }
  EXPECT_EQ(count_physical_cores({0, 1, 2, 3, 4, 5}, root), 3);
  EXPECT_EQ(count_physical_cores({2, 3}, root), 2);
  EXPECT_EQ(count_physical_cores({5, 6, 7}, root), 3);
  std::filesystem::remove_all(root);
}

TEST(Stream, AReadWaitsOnlyForWhatItNeeds) {
  const Stream stream;
  const StreamGuard guard(stream);
  const Tensor early = ones({3}) + 1;
  std::promise<void> gate;
  current_queue()->push([opened = gate.get_future().share()] { opened.wait(); });
  const Tensor late = early * 2;
  EXPECT_EQ(early.data<float>()[0], 2);
  EXPECT_FALSE(stream.query());
  gate.set_value();
  EXPECT_EQ(late.data<float>()[0], 4);
}

TEST(Stream, ItsQueueIsBounded) {
  const auto queue = std::make_shared<WorkQueue>();
  std::atomic<int> finished = 0;
  int most_waiting = 0;
  for (int pushed = 1; pushed <= 1000; ++pushed) {
    queue->push([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      ++finished;
    });
    most_waiting = std::max(most_waiting, pushed - finished);
  }
  queue->back().wait();
  EXPECT_LE(most_waiting, 257);
}

TEST(Stream, ThreadsAndStreamsShareTensors) {
  const Tensor weight = full({64, 64}, 0.5, {.requires_grad = true});
  on_threads(4, [&] {
    const Stream streams[] = {Stream(), Stream(), Stream::default_stream()};
    for (int step = 0; step < 30; ++step) {
      set_stream(streams[step % 3]);
      const Tensor hidden = matmul(ones({2, 64}), weight);
      set_stream(streams[(step + 1) % 3]);
      sum(add_(hidden, 1)).backward();
    }
  });
  EXPECT_EQ(to_vector<float>(weight.grad()), std::vector<float>(4096, 240));
  synchronize();
}

TEST(KernelCache, PreparesOnceAndIsBounded) {
  const auto entry = [](int64_t size) {
    const Layout layout = Layout::contiguous(DType::Float32, {size});
    return prepare({.primitive = prim::copy, .inputs = {Tensor()}}, kCpu, {&layout});
  };
  const Ref<Prepared> first = entry(1);
  EXPECT_EQ(entry(1), first);
  for (size_t size = 2; size < 4 * kKernelCacheCapacity; ++size) entry(static_cast<int64_t>(size));
  EXPECT_EQ(first->use_count(), 1);
}

TEST(Arena, BlocksNeverOverlapAndMergeAgain) {
  memory::Arena arena(4 << 20, false);
  std::mt19937 random(0);
  std::vector<memory::Arena::Block*> live;
  for (int step = 0; step < 5000; ++step) {
    if (live.size() > 60 || (!live.empty() && random() % 3 == 0)) {
      std::swap(live[random() % live.size()], live.back());
      arena.free(live.back());
      live.pop_back();
      continue;
    }
    auto* block = arena.allocate(static_cast<int64_t>(64 * (1 + random() % (1U << random() % 15))), INT64_MAX);
    for (const auto* other : live) {
      ASSERT_TRUE(block->data + block->bytes <= other->data || other->data + other->bytes <= block->data);
    }
    live.push_back(block);
    if (step % 500 == 0) arena.release_idle();
  }
  for (auto* block : live) arena.free(block);
  arena.release_idle();
  EXPECT_EQ(arena.reserved_bytes(), 0);
}

TEST(Arena, TakesTheSmallestHoleThatFits) {
  memory::Arena arena(4 << 20, false);
  std::vector<memory::Arena::Block*> blocks;
  for (const int64_t bytes : {8192, 64, 4096, 64, 2048, 64}) blocks.push_back(arena.allocate(bytes, INT64_MAX));
  const char* expected = blocks[2]->data;
  for (const int hole : {0, 2, 4}) arena.free(blocks[hole]);
  EXPECT_EQ(arena.allocate(3072, 0)->data, expected);
  EXPECT_EQ(arena.allocate(1 << 20, 1000), nullptr);
}

}  // namespace
}  // namespace sorus
