// Python's pickle format, protocols 2 to 5, read into inert objects. Nothing is imported or called: a class or a
// function is only its name, and a call is only a record of what would have been called with what.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "io/source.h"

namespace sorus::io {

/// Objects may share parts, and may even contain themselves.
struct Pickled {
  enum class Kind : uint8_t {
    None,
    Bool,        ///< `integer`
    Integer,     ///< `integer`
    BigInteger,  ///< `text`, in decimal
    Float,       ///< `integer` has the bits
    String,      ///< `text`, not checked to be UTF-8
    Bytes,       ///< `text`
    Tuple,       ///< `items`
    List,        ///< `items`; a set too
    Dict,        ///< `items`: a key, a value, a key and so on
    Global,      ///< `text`, such as "torch.Size"
    Call,        ///< `items`: a global, a tuple of arguments, the state or None, then keys and values as for a dict
    Persistent,  ///< `items`: the key of something outside the pickle
  };
  static constexpr size_t kFunction = 0, kArguments = 1, kState = 2, kFirstKey = 3;

  Kind kind;
  int64_t integer = 0;
  std::string text = {};
  std::vector<Pickled*> items = {};
};

struct Pickle {
  std::deque<Pickled> objects;
  const Pickled* root = nullptr;
  /// The offset after the last byte.
  int64_t end = 0;
};

/// Reads the pickle at `offset`. `check_global` sees each name as soon as it is met, and throws to refuse it.
Pickle read_pickle(const Source& source, int64_t offset, FunctionRef<void(const std::string& name)> check_global);

/// Throws unless `root` is of bounded depth and size even with each shared part written out wherever it is used. After
/// that a plain recursion over it is safe.
void check_expansion(const Pickled& root);

}  // namespace sorus::io
