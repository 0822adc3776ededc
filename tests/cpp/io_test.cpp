#include "sorus/io.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "io/checkpoint.h"
#include "sorus/ops.h"

namespace sorus::io {
namespace {

std::string bytes_of(const Value& value) {
  std::string bytes;
  save_to(value, [&](const void* data, int64_t count) { bytes.append(static_cast<const char*>(data), count); });
  return bytes;
}

Value value_of(const std::string& bytes) { return load(std::as_bytes(std::span(bytes))); }

Value sample() {
  const Tensor weight = reshape(arange(6.0), {2, 3});
  return Dict{{"model", Dict{{"weight", weight}, {"tied", weight}, {"mask", t(gt(weight, 2))}}},
              {3, List{zeros({0, 2}), 0.5, Tuple{{"text", Value()}}, UINT64_MAX}}};
}

TEST(Dict, KeepsItsOrderThroughChanges) {
  Dict dict = {{"b", 1}, {0, 2}, {"a", 3}};
  EXPECT_TRUE(dict.erase("b"));
  EXPECT_FALSE(dict.erase("b"));
  dict["b"] = dict.at("a");
  dict[0] = 4;
  std::string items;
  for (const auto& [key, value] : dict) items += to_string(key) + std::to_string(value.as_int());
  EXPECT_EQ(items, "04a3b3");
  EXPECT_THROW(dict.at("0"), IndexError);
  EXPECT_THROW(dict.at(0).as_string(), TypeError);
}

TEST(Files, ValuesComeBack) {
  const Value loaded = value_of(bytes_of(sample()));
  EXPECT_EQ(bytes_of(loaded), bytes_of(sample()));
  EXPECT_TRUE(loaded.at("model").at("tied").as_tensor().is_same(loaded.at("model").at("weight").as_tensor()));
  EXPECT_TRUE(equal(loaded.at("model").at("mask").as_tensor(), sample().at("model").at("mask").as_tensor()));
  EXPECT_EQ(loaded.at(3).as_list()[3].get_if<BigInteger>()->digits, "18446744073709551615");
}

TEST(Files, OverlappingRangesOfAMappingNeverAlias) {
  const std::string path = testing::TempDir() + "sorus_overlap_" + std::to_string(::getpid()) + ".npy";
  const Tensor values = arange(20'000.0);
  save_npy(values, path);
  FileSource file("test", path);
  file.map_tensors(true);
  const int64_t start = file.size() - 20'000 * int64_t{sizeof(float)};
  const Tensor first = file.read_tensor(DType::Float32, {15'000}, start);
  const Tensor second = file.read_tensor(DType::Float32, {15'000}, start + 5'000 * int64_t{sizeof(float)});
  zero_(first);
  EXPECT_TRUE(equal(second, narrow(values, 0, 5'000, 15'000)));
  EXPECT_TRUE(equal(load(path).as_tensor(), values));
  EXPECT_THROW(file.read_tensor(DType::Float32, {20'001}, start), Error);
  ::unlink(path.c_str());
}

TEST(Files, NothingIsWrittenThatCannotBeRead) {
  Value deep = ones({1});
  for (int depth = 0; depth < 100; ++depth) deep = Dict{{0, deep}};
  EXPECT_NO_THROW(value_of(bytes_of(deep)));
  EXPECT_THROW(bytes_of(Dict{{0, deep}}), ValueError);
  EXPECT_THROW(bytes_of("\xFF"), ValueError);
}

TEST(Files, EveryTruncationIsRefused) {
  const std::string bytes = bytes_of(sample());
  for (size_t size = 0; size < bytes.size(); ++size) EXPECT_THROW(value_of(bytes.substr(0, size)), Error) << size;
}

TEST(Files, AMutatedFileLoadsOrThrows) {
  const std::string original = bytes_of(sample());
  const std::vector<std::string> tokens = {"0",     "1",          "-1",
                                           "9",     "4294967296", "9223372036854775807",
                                           "1e999", ",",          "[",
                                           "]",     "{",          "}",
                                           "\"",    "\\",         "null",
                                           ",0",    "",           "[]",
                                           "BOOL",  "\xFF",       ",4611686018427387904,4"};
  std::mt19937 random(1);
  int loaded = 0;
  for (int round = 0; round < 4000; ++round) {
    std::string bytes = original;
    for (auto edits = 1 + random() % 2; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      if (random() % 3 == 0) {
        bytes[at] = static_cast<char>(random());
      } else {
        bytes.replace(at, random() % 3, tokens[random() % tokens.size()]);
      }
    }
    if (round % 8 != 0) {  // mends the header's length, so that the edit gets past the first check
      uint64_t length = 0;
      std::memcpy(&length, original.data(), sizeof(length));
      length += bytes.size() - original.size();
      std::memcpy(bytes.data(), &length, sizeof(length));
    }
    try {
      value_of(bytes);
      ++loaded;
    } catch (const OutOfMemoryError& error) {
      ADD_FAILURE() << "round " << round << ": " << error.what();
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("load: ")) << error.what();
    }
  }
  EXPECT_GT(loaded, 20);
}

}  // namespace
}  // namespace sorus::io
