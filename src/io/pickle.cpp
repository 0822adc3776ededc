#include "io/pickle.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <unordered_map>

#include "core/check.h"
#include "io/structure.h"

namespace sorus::io {
namespace {

using Kind = Pickled::Kind;

constexpr int64_t kMaxPickleBytes = 100'000'000;
/// A tensor takes about 25.
constexpr int64_t kMaxValues = 4'000'000;
/// Long texts count as several values.
constexpr int64_t kBytesPerValue = 64;
/// Converting to decimal takes quadratic time.
constexpr int64_t kMaxIntegerBytes = 255;
constexpr size_t kMaxNameBytes = 1000;
/// The depth of containers, and of the calls that make up a tensor, with room to spare.
constexpr int64_t kMaxDepth = 4 * kMaxNesting;

/// As Python's `pickletools` names them.
// clang-format off
enum Opcode : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kDup = '2', kBinBytes = 'B', kShortBinBytes = 'C',
  kBinFloat = 'G', kInt = 'I', kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kNone = 'N', kBinPersId = 'Q',
  kReduce = 'R', kBinString = 'T', kShortBinString = 'U', kBinUnicode = 'X', kEmptyList = ']', kAppend = 'a',
  kBuild = 'b', kGlobal = 'c', kAppends = 'e', kBinGet = 'h', kLongBinGet = 'j', kBinPut = 'q', kLongBinPut = 'r',
  kSetItem = 's', kTuple = 't', kSetItems = 'u', kEmptyDict = '}', kEmptyTuple = ')', kProto = 0x80, kNewObj = 0x81,
  kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87, kNewTrue = 0x88, kNewFalse = 0x89, kLong1 = 0x8A, kLong4 = 0x8B,
  kShortBinUnicode = 0x8C, kBinUnicode8 = 0x8D, kBinBytes8 = 0x8E, kEmptySet = 0x8F, kAddItems = 0x90,
  kFrozenSet = 0x91, kStackGlobal = 0x93, kMemoize = 0x94, kFrame = 0x95, kByteArray8 = 0x96,
};
// clang-format on

/// Reads a source from front to back, in pieces.
class Cursor {
 public:
  Cursor(const Source& source, int64_t offset) : source_(source), start_(offset), buffer_end_(offset) {}

  int64_t position() const { return buffer_end_ - std::ssize(buffer_) + used_; }

  /// The bytes last until the next call.
  std::string_view take(uint64_t count) {
    if (count > buffer_.size() - used_) fill(count);
    used_ += static_cast<int64_t>(count);
    return {buffer_.data() + used_ - count, count};
  }

  uint64_t number(int width) {
    uint64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }

  std::string line() {
    std::string text;
    for (char next = take(1)[0]; next != '\n'; next = take(1)[0]) {
      SORUS_CHECK(text.size() < kMaxNameBytes, "a name is longer than {} bytes", kMaxNameBytes);
      text += next;
    }
    return text;
  }

 private:
  void fill(uint64_t count) {
    constexpr int64_t kPieceBytes = int64_t{1} << 16;
    const int64_t from = position();
    SORUS_CHECK(count <= static_cast<uint64_t>(source_.size() - from), "it is truncated");
    const int64_t needed_end = from + static_cast<int64_t>(count);
    SORUS_CHECK(needed_end - start_ <= kMaxPickleBytes, "it takes more than {} bytes; store long lists as tensors",
                kMaxPickleBytes);
    const int64_t end = std::min(source_.size(), needed_end + kPieceBytes);
    buffer_ = buffer_.substr(used_) + source_.read_string(buffer_end_, end - buffer_end_);
    buffer_end_ = end;
    used_ = 0;
  }

  const Source& source_;
  int64_t start_;
  int64_t buffer_end_;
  std::string buffer_;
  int64_t used_ = 0;
};

/// Of a little-endian integer in two's complement.
std::string to_decimal(std::string_view bytes) {
  const bool is_negative = (bytes.back() & 0x80) != 0;
  constexpr uint64_t kBase = 1'000'000'000;
  std::vector<uint64_t> limbs;
  const auto multiply_add = [&](uint64_t factor, uint64_t carry) {
    for (uint64_t& limb : limbs) {
      carry += limb * factor;
      limb = carry % kBase;
      carry /= kBase;
    }
    if (carry > 0) limbs.push_back(carry);
  };
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
    multiply_add(256, static_cast<uint8_t>(is_negative ? ~*byte : *byte));
  }
  multiply_add(1, is_negative ? 1 : 0);
  std::string digits = is_negative ? "-" : "";
  digits += limbs.empty() ? "0" : std::to_string(limbs.back());
  for (int64_t index = std::ssize(limbs) - 2; index >= 0; --index) {
    digits += std::to_string(kBase + limbs[index]).substr(1);
  }
  return digits;
}

class Machine {
 public:
  Machine(const Source& source, int64_t offset, FunctionRef<void(const std::string&)> check_global)
      : input_(source, offset), check_global_(check_global) {}

  Pickle run() {
    int64_t position = input_.position();
    try {
      for (uint64_t opcode = input_.number(1); opcode != kStop; opcode = input_.number(1)) {
        step(static_cast<Opcode>(opcode));
        position = input_.position();
      }
      pickle_.root = pop();
    } catch (const IoError&) {
      throw;
    } catch (const NotImplementedError&) {
      throw;
    } catch (const Error& error) {
      fail("the pickle is unreadable at byte {}: {}", {position, error.what()});
    }
    pickle_.end = input_.position();
    return std::move(pickle_);
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case kProto: {
        const uint64_t protocol = input_.number(1);
        SORUS_CHECK(protocol >= 2 && protocol <= 5, "it has protocol {}, and Sorus reads 2 to 5", protocol);
        return;
      }
      case kFrame: input_.take(8); return;
      case kMark: count_value(); return marks_.push_back(stack_.size());
      case kPop: pop(); return;
      case kPopMark: pop_marked(); return;
      case kDup: return push(&top());

      case kNone: return make({Kind::None});
      case kNewTrue: return make({Kind::Bool, 1});
      case kNewFalse: return make({Kind::Bool, 0});
      case kBinInt1: return make({Kind::Integer, static_cast<uint8_t>(input_.number(1))});
      case kBinInt2: return make({Kind::Integer, static_cast<uint16_t>(input_.number(2))});
      case kBinInt: return make({Kind::Integer, static_cast<int32_t>(input_.number(4))});
      case kInt: return make_integer(input_.line());  // Python 2, for a number of more than 32 bits
      case kLong1: return make_long(input_.number(1));
      case kLong4: return make_long(input_.number(4));
      case kBinFloat: return make({Kind::Float, static_cast<int64_t>(__builtin_bswap64(input_.number(8)))});

      case kShortBinString:
      case kShortBinUnicode: return make_text(Kind::String, 1);
      case kBinString:
      case kBinUnicode: return make_text(Kind::String, 4);
      case kBinUnicode8: return make_text(Kind::String, 8);
      case kShortBinBytes: return make_text(Kind::Bytes, 1);
      case kBinBytes: return make_text(Kind::Bytes, 4);
      case kBinBytes8:
      case kByteArray8: return make_text(Kind::Bytes, 8);

      case kEmptyTuple: return make({Kind::Tuple});
      case kTuple1:
      case kTuple2:
      case kTuple3: return make({.kind = Kind::Tuple, .items = pop(opcode - kTuple1 + 1)});
      case kTuple: return make({.kind = Kind::Tuple, .items = pop_marked()});
      case kEmptyList:
      case kEmptySet: return make({Kind::List});
      case kFrozenSet: return make({.kind = Kind::List, .items = pop_marked()});
      case kEmptyDict: return make({Kind::Dict});
      case kAppend: return extend(Kind::List, pop(1));
      case kAppends:
      case kAddItems: return extend(Kind::List, pop_marked());
      case kSetItem: return extend(Kind::Dict, pop(2));
      case kSetItems: return extend(Kind::Dict, pop_marked());

      case kMemoize: return remember(memo_.size());
      case kBinPut: return remember(input_.number(1));
      case kLongBinPut: return remember(input_.number(4));
      case kBinGet: return recall(input_.number(1));
      case kLongBinGet: return recall(input_.number(4));

      case kGlobal: {
        const std::string module = input_.line();
        return make_global(module, input_.line());
      }
      case kStackGlobal: {
        const std::vector<Pickled*> parts = pop(2);
        SORUS_CHECK(parts[0]->kind == Kind::String && parts[1]->kind == Kind::String, "a name is not a string");
        return make_global(parts[0]->text, parts[1]->text);
      }
      case kReduce:
      case kNewObj: {
        SORUS_CHECK(top().kind == Kind::Tuple, "the arguments of a call are not a tuple");
        make({Kind::None});
        std::vector<Pickled*> parts = pop(Pickled::kFirstKey);
        SORUS_CHECK(parts[Pickled::kFunction]->kind == Kind::Global, "it calls what is not a function");
        return make({.kind = Kind::Call, .items = std::move(parts)});
      }
      case kBuild: {
        Pickled* state = pop();
        SORUS_CHECK(top().kind == Kind::Call, "it sets the state of what has none");
        top().items[Pickled::kState] = state;
        return;
      }
      case kBinPersId: return make({.kind = Kind::Persistent, .items = pop(1)});
      default: fail("the opcode {} is not one that Sorus reads", {static_cast<int>(opcode)});
    }
  }

  void count_value() {
    SORUS_CHECK(++values_ <= kMaxValues, "it has more than {} values; store long lists as tensors", kMaxValues);
  }

  void push(Pickled* object) {
    count_value();
    stack_.push_back(object);
  }

  void make(Pickled object) { push(&pickle_.objects.emplace_back(std::move(object))); }

  void make_text(Kind kind, int length_width) {
    make({.kind = kind, .text = std::string(input_.take(input_.number(length_width)))});
  }

  void make_integer(std::string digits) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    SORUS_CHECK(error != std::errc::invalid_argument && *end == '\0', "'{}' is not an integer", digits);
    digits.resize(end - digits.data());
    make(error == std::errc() ? Pickled{Kind::Integer, value} : Pickled{Kind::BigInteger, 0, std::move(digits)});
  }

  void make_long(uint64_t bytes) {
    SORUS_CHECK(bytes <= kMaxIntegerBytes, "an integer has {} bytes, and the limit is {}", bytes, kMaxIntegerBytes);
    make_integer(bytes == 0 ? "0" : to_decimal(input_.take(bytes)));
  }

  void make_global(const std::string& module, const std::string& name) {
    SORUS_CHECK(module.size() + name.size() < kMaxNameBytes, "a name is longer than {} bytes", kMaxNameBytes);
    // Protocol 2 keeps Python 2's name.
    make({.kind = Kind::Global, .text = (module == "__builtin__" ? "builtins" : module) + "." + name});
    check_global_(top().text);
  }

  void need(size_t count) const {
    SORUS_CHECK(stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count, "an opcode lacks its operands");
  }

  Pickled& top() const {
    need(1);
    return *stack_.back();
  }

  std::vector<Pickled*> pop(size_t count) {
    need(count);
    std::vector<Pickled*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Pickled* pop() { return pop(1)[0]; }

  std::vector<Pickled*> pop_marked() {
    SORUS_CHECK(!marks_.empty(), "an opcode lacks its mark");
    std::vector<Pickled*> items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const std::vector<Pickled*>& items) {
    Pickled& target = top();
    const bool fits = target.kind == kind || (kind == Kind::Dict && target.kind == Kind::Call);
    SORUS_CHECK(fits && (kind == Kind::List || items.size() % 2 == 0), "it adds items that do not fit their container");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t index) {
    // Picklers number from zero or one without gaps, so a larger index could only waste memory.
    SORUS_CHECK(index <= static_cast<uint64_t>(values_), "the memo index {} is too large", index);
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &top();
  }

  void recall(uint64_t index) {
    SORUS_CHECK(index < memo_.size() && memo_[index], "the memo has no entry {}", index);
    push(memo_[index]);
  }

  Cursor input_;
  FunctionRef<void(const std::string&)> check_global_;
  Pickle pickle_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::vector<Pickled*> memo_;
  int64_t values_ = 0;
};

struct Extent {
  int64_t values;
  int64_t depth;
};

/// A cycle shows as endless depth.
Extent measure(const Pickled& object, int64_t level, std::unordered_map<const Pickled*, Extent>& known) {
  Extent extent = {1 + std::ssize(object.text) / kBytesPerValue, 0};
  if (object.items.empty()) return extent;
  if (const auto found = known.find(&object); found != known.end()) return found->second;
  for (const Pickled* item : object.items) {
    const Extent part = level < kMaxDepth ? measure(*item, level + 1, known) : Extent{0, kMaxDepth};
    extent = {extent.values + part.values, std::max(extent.depth, part.depth + 1)};
    SORUS_CHECK(extent.depth <= kMaxDepth, "containers are nested more than {} deep, or one contains itself",
                kMaxNesting);
    SORUS_CHECK(extent.values <= kMaxValues, "with its shared parts written out, the pickle has more than {} values",
                kMaxValues);
  }
  return known[&object] = extent;
}

}  // namespace

Pickle read_pickle(const Source& source, int64_t offset, FunctionRef<void(const std::string&)> check_global) {
  return Machine(source, offset, check_global).run();
}

void check_expansion(const Pickled& root) {
  std::unordered_map<const Pickled*, Extent> known;
  measure(root, 0, known);
}

}  // namespace sorus::io
