// One protobuf message, read with every wire type checked.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/check.h"

namespace sorus::onnx {

/// Its methods throw `ValueError` or `protozero::exception`.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// Moves to the next field, which the caller must then read, keep or skip.
  bool next() {
    start_ = reader_.data().data();
    return reader_.next();
  }
  uint32_t field() const { return reader_.tag(); }

  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }

  // A repeated number may be packed or not.
  void append_integers(std::vector<int64_t>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(integer());
    const std::string_view packed = bytes();
    const char* const end = packed.data() + packed.size();
    for (const char* position = packed.data(); position != end;) {
      values.push_back(static_cast<int64_t>(protozero::decode_varint(&position, end)));
    }
  }
  /// The bytes of one or more floats or doubles, as `width` says.
  std::string_view reals(size_t width) {
    if (reader_.wire_type() != Wire::length_delimited) {
      expect(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64).skip();
      return {reader_.data().data() - width, width};
    }
    const std::string_view packed = bytes();
    SORUS_CHECK_AS(ValueError, packed.size() % width == 0, "a list of numbers ends in the middle of one");
    return packed;
  }

  void skip() { reader_.skip(); }
  /// Appends the whole field.
  void keep(std::string& rest) {
    skip();
    rest.append(start_, reader_.data().data());
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire wire) {
    SORUS_CHECK_AS(ValueError, reader_.wire_type() == wire,
                   "it is damaged or not an ONNX model: field {} of a message has the wrong encoding", field());
    return reader_;
  }

  protozero::pbf_reader reader_;
  const char* start_ = nullptr;
};

}  // namespace sorus::onnx
