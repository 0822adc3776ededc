// One row for each public op gives it its Python function, method, in-place and `out=` forms, its stub, and its call
// by name. Rows stand at the end of the file that defines the ops:
//
//   const schema::Rows kRows = {
//       {"cumsum(input, dim, *, dtype=None)", kFunction | kMethod | kInPlace | kOut, cumsum},
//       {"abs|absolute(input)", kFunction | kMethod | kOut, abs},
//       {"view(input, *shape)", kMethod, view},
//       {"zeros(*size, **options)", kFunction | kOut | kLongLived, zeros},
//       {"nn.functional.linear(input, weight, bias=None)", kFunction, linear},
//       {"max(input, dim, keepdim=False) -> (values, indices)", kFunction | kMethod | kOut,
//        +[](const Tensor& input, int64_t dim, bool keepdim) { return max(input, dim, keepdim); }},
//   };
//
// The text gives names and defaults as Python does; the types come from the C++ function.
// - `a|b` are aliases. A dotted name lives in that submodule and is never a method. A name with a leading underscore
//   is for the package's own use: `sorus._C.ops._name`. Operators are rows too: `__add__`, `__radd__`, `__iadd__`.
// - Rows of one name are overloads, tried in order, so keep them in one file.
// - A method's `self` is the first parameter, or the one written `@name`.
// - `*name` takes a list or its elements spread out. `**options` is a `TensorOptions`.
// - A parameter takes None if that is its default or it is written `name?`. None arrives as `nullopt`, an undefined
//   tensor or an empty list. An integer list also takes a single integer.
// - Defaults are None, True, False, numbers, `inf`, `-inf`, 'strings', `()` or `(1, 2)`, and names such as `int64`
//   or `preserve_format`.
// - `-> (a, b)` names the fields of a tuple.
#pragma once

#include <array>
#include <initializer_list>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "ops/schema/value.h"

namespace sorus {

enum Form : uint32_t {
  kFunction = 1U << 0,
  kMethod = 1U << 1,
  /// Adds the method `name_`, which computes the result and copies it to `self`. An op that can write in place
  /// directly has a row of its own for that instead.
  kInPlace = 1U << 2,
  /// Adds the keyword `out`.
  kOut = 1U << 3,
  /// A read-only attribute of tensors, such as `T`.
  kProperty = 1U << 4,
  /// What it creates is expected to live long.
  kLongLived = 1U << 5,
};

namespace schema {

/// Specialise this with `static constexpr std::array kNames = {"none", "mean"}`, in the order of the enumerators, for
/// an enum that Python spells as strings.
template <class Enum>
struct EnumNames;

/// The index of `value` in `names`, or `ValueError`.
size_t find_enumerator(const Value& value, ListView<const char*> names);

/// How a C++ parameter of type `T` is read from a `Value` that has been checked against `kType`.
template <class T>
struct Unbox;

template <class T, Type type>
struct UnboxAsIs {
  static constexpr Type kType = type;
  static const T& from(const Value& value) { return std::get<T>(value); }
};

template <class T, class Held, Type type>
struct UnboxOrEmpty {
  static constexpr Type kType = type;
  static T from(const Value& value) {
    const Held* held = std::get_if<Held>(&value);
    return held ? T(*held) : T();
  }
};

// clang-format off
template <> struct Unbox<Scalar> : UnboxAsIs<Scalar, Type::Scalar> {};
template <> struct Unbox<DType> : UnboxAsIs<DType, Type::DType> {};
template <> struct Unbox<Device> : UnboxAsIs<Device, Type::Device> {};
template <> struct Unbox<MemoryFormat> : UnboxAsIs<MemoryFormat, Type::MemoryFormat> {};
template <> struct Unbox<TensorOptions> : UnboxAsIs<TensorOptions, Type::Options> {};
template <> struct Unbox<Tensor> : UnboxOrEmpty<Tensor, Tensor, Type::Tensor> {};
template <> struct Unbox<IntList> : UnboxOrEmpty<IntList, Shape, Type::Ints> {};
template <> struct Unbox<ListView<double>> : UnboxOrEmpty<ListView<double>, std::vector<double>, Type::Floats> {};
template <> struct Unbox<TensorList> : UnboxOrEmpty<TensorList, std::vector<Tensor>, Type::Tensors> {};
template <> struct Unbox<std::string_view> : UnboxOrEmpty<std::string_view, std::string, Type::String> {};
// clang-format on

template <>
struct Unbox<bool> {
  static constexpr Type kType = Type::Bool;
  static bool from(const Value& value) { return std::get<Scalar>(value).to_bool(); }
};

template <>
struct Unbox<int64_t> {
  static constexpr Type kType = Type::Int;
  static int64_t from(const Value& value) { return std::get<Scalar>(value).to_int(); }
};

template <>
struct Unbox<double> {
  static constexpr Type kType = Type::Float;
  static double from(const Value& value) { return std::get<Scalar>(value).to_double(); }
};

template <>
struct Unbox<Operand> {
  static constexpr Type kType = Type::Operand;
  static Operand from(const Value& value) {
    const Tensor* tensor = std::get_if<Tensor>(&value);
    return tensor ? Operand(*tensor) : Operand(std::get<Scalar>(value));
  }
};

/// None is the default generator.
template <>
struct Unbox<Generator> {
  static constexpr Type kType = Type::Generator;
  static const Generator& from(const Value& value) {
    const Generator* generator = std::get_if<Generator>(&value);
    return generator ? *generator : default_generator();
  }
};

template <class T>
struct Unbox<std::optional<T>> {
  static constexpr Type kType = Unbox<T>::kType;
  static std::optional<T> from(const Value& value) {
    if (value.index() == 0) return std::nullopt;
    return Unbox<T>::from(value);
  }
};

template <class Enum>
  requires requires { EnumNames<Enum>::kNames; }
struct Unbox<Enum> {
  static constexpr Type kType = Type::String;
  static Enum from(const Value& value) { return static_cast<Enum>(find_enumerator(value, EnumNames<Enum>::kNames)); }
};

/// An op returns nothing, a tensor, a vector, pair or tuple of tensors, a `Shape`, a dtype or a number.
template <class T>
constexpr Type result_type() {
  if constexpr (std::is_void_v<T>) {
    return Type::None;
  } else if constexpr (std::is_same_v<T, Shape>) {
    return Type::Ints;
  } else if constexpr (std::is_same_v<T, std::vector<Tensor>> || requires { std::tuple_size<T>::value; }) {
    return Type::Tensors;
  } else {
    return Unbox<T>::kType;
  }
}

template <class T>
Value box(T result) {
  if constexpr (requires { std::tuple_size<T>::value; }) {
    return std::apply([](auto&... parts) { return std::vector<Tensor>{std::move(parts)...}; }, result);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return Scalar(result);
  } else {
    return Value(std::in_place_type<T>, std::move(result));
  }
}

/// The code that unpacks arguments exists once for each C++ signature, not once for each op.
struct Row {
  using Erased = void (*)();

  template <class Result, class... Args>
  Row(const char* text, uint32_t forms, Result (*function)(Args...))
      : text(text),
        forms(forms),
        function(reinterpret_cast<Erased>(function)),
        invoke(&unpack<Result, Args...>),
        types(kTypes<Result, Args...>.data()),
        arity(sizeof...(Args)) {}

  const char* text;
  uint32_t forms;
  Erased function;
  Value (*invoke)(Erased function, const Value* args);
  const Type* types;  ///< The result's, then the parameters'.
  size_t arity;

 private:
  template <class Result, class... Args>
  static constexpr std::array<Type, sizeof...(Args) + 1> kTypes = {result_type<std::remove_cvref_t<Result>>(),
                                                                   Unbox<std::remove_cvref_t<Args>>::kType...};

  template <class Result, class... Args>
  static Value unpack(Erased erased, [[maybe_unused]] const Value* args) {
    const auto function = reinterpret_cast<Result (*)(Args...)>(erased);
    return [&]<size_t... I>(std::index_sequence<I...>) -> Value {
      if constexpr (std::is_void_v<Result>) {
        function(Unbox<std::remove_cvref_t<Args>>::from(args[I])...);
        return {};
      } else {
        return box<std::remove_cvref_t<Result>>(function(Unbox<std::remove_cvref_t<Args>>::from(args[I])...));
      }
    }(std::index_sequence_for<Args...>());
  }
};

/// Registers its rows when the library loads.
struct Rows {
  Rows(std::initializer_list<Row> rows);
};

}  // namespace schema
}  // namespace sorus
