#include "onnx/export/formula.h"

#include <cctype>
#include <charconv>
#include <map>

#include "core/check.h"
#include "onnx/export/step.h"
#include "primitives/pointwise.h"

namespace sorus::onnx::exporting {
namespace {

/// A word of the table's vocabulary, in terms of operators and other words.
struct Word {
  std::string_view name;
  const char* for_floats;
  /// Null if it is the same.
  const char* for_integers = nullptr;
};

constexpr Word kWords[] = {
    {"select", "Where(a, b, c)"},
    {"mul_add", "a * b + c"},
    {"abs", "Abs(a)"},
    {"maximum", "Max(a, b)"},
    {"minimum", "Min(a, b)"},
    {"is_nan", "IsNaN(a)", "a < a"},
    {"floor", "Floor(a)", "a"},
    {"ceil", "Ceil(a)", "a"},
    {"trunc", "select(a < 0, Ceil(a), Floor(a))", "a"},
    {"nearbyint", "Round(a)", "a"},
    {"pow", "Pow(a, b)"},
    {"signbit", "a < 0 || 1 / a < 0"},
    {"copysign", "abs(a) * select(signbit(b), -1, 1)"},
    {"sqrt", "Sqrt(a)"},
    {"exp", "Exp(a)"},
    {"exp2", "Pow(2, a)"},
    // These two stay accurate near zero. The side that is not taken stays finite, for the gradient's sake.
    {"expm1", "const auto t = tanh(minimum(a, 1) * 0.5); return select(abs(a) < 0.5, 2 * t / (1 - t), exp(a) - 1);"},
    {"log1p",
     "const auto u = 1 + a; const auto ratio = a / select(u == 1, 1, u - 1);"
     "return select(u == 1 || u == kInfinity, a, log(u) * ratio);"},
    {"log", "Log(a)"},
    {"log2", "log(a) / kLn2"},
    {"log10", "log(a) / 2.302585092994046"},
    {"sin", "Sin(a)"},
    {"cos", "Cos(a)"},
    {"tan", "Tan(a)"},
    {"asin", "Asin(a)"},
    {"acos", "Acos(a)"},
    {"atan", "Atan(a)"},
    {"atan2",
     "const auto slope = select(abs(a) == abs(b), select(a == 0, 0, 1), abs(a / b));"
     "return copysign(select(signbit(b), kPi - atan(slope), atan(slope)), a);"},
    {"sinh", "Sinh(a)"},
    {"cosh", "Cosh(a)"},
    {"tanh", "Tanh(a)"},
    {"asinh", "Asinh(a)"},
    {"acosh", "Acosh(a)"},
    {"atanh", "Atanh(a)"},
    {"hypot",
     "const auto high = maximum(abs(a), abs(b));"
     "const auto ratio = select(abs(a) == abs(b), 1, minimum(abs(a), abs(b)) / high);"
     "return select(abs(a) == kInfinity || abs(b) == kInfinity, kInfinity, high * sqrt(1 + ratio * ratio));"},
    {"times_power_of_two", "a * exp2(b)"},
    {"sigmoid", "Sigmoid(a)"},
    {"erf", "Erf(a)"},
    {"erfc", "1 - erf(a)"},
    {"normal_cdf", "(erf(a / 1.4142135623730951) + 1) * 0.5"},
    {"fmod", "Mod(a, b, fmod=1)", "a - a / b * b"},
    {"floor_remainder", "const auto m = fmod(a, b); return select(m != 0 && (m < 0) != (b < 0), m + b, m);",
     "Mod(a, b)"},
    {"floor_divide",
     "const auto m = fmod(a, b);"
     "return select(b == 0, a / b, nearbyint((a - m) / b) - select(m != 0 && (m < 0) != (b < 0), 1, 0));",
     "(a - Mod(a, b)) / b"},
    {"shift_left", "select(b < 0 || b > 63, 0, a * select(b == 63, 2, 1) * Pow(2, maximum(minimum(b, 62), 0)))"},
    {"shift_right",
     "select(b < 0 || b > 62, select(a < 0, -1, 0), floor_divide(a, Pow(2, maximum(minimum(b, 62), 0))))"},
};

constexpr std::pair<std::string_view, double> kConstants[] = {
    {"kInfinity", prim::constants::kInfinity},
    {"kPi", prim::constants::kPi},
    {"kLn2", prim::constants::kLn2},
    {"kNormalPeak", prim::constants::kNormalPeak},
    {"kGeluLinear", prim::constants::kGeluLinear},
    {"kGeluCubic", prim::constants::kGeluCubic},
};

struct Infix {
  std::string_view token;
  int precedence;
  const char* op;
};

/// C's. A token comes before those that it starts with.
constexpr Infix kInfixes[] = {
    {"||", 1, "Or"},
    {"&&", 2, "And"},
    {"|", 3, "BitwiseOr"},
    {"^", 4, "BitwiseXor"},
    {"&", 5, "BitwiseAnd"},
    {"==", 6, "Equal"},
    {"!=", 6, "NotEqual"},
    {"<<", 8, "shift_left"},
    {">>", 8, "shift_right"},
    {"<=", 7, "LessOrEqual"},
    {">=", 7, "GreaterOrEqual"},
    {"<", 7, "Less"},
    {">", 7, "Greater"},
    {"+", 9, "Add"},
    {"-", 9, "Sub"},
    {"*", 10, "Mul"},
    {"/", 10, "Div"},
};

bool is_constant(Wire x, double value) {
  const std::optional<Scalar> found = x->sizes.empty() ? constant_value(x) : std::nullopt;
  return found && found->to_double() == value;
}

class Parser {
 public:
  Parser(Builder& builder, std::string_view text, const Wires& operands, DType dtype)
      : builder_(builder), text_(text), dtype_(dtype) {
    for (size_t index = 0; index < operands.size(); ++index)
      names_[std::string_view("abcd").substr(index, 1)] = operands[index];
  }

  Wire body() {
    while (take("const auto ")) {
      const std::string_view name = word();
      expect("=");
      const Wire value = expression();
      names_[name] = value;
      expect(";");
    }
    const bool is_statement = take("return ");
    const Wire result = expression();
    if (is_statement) expect(";");
    if (!rest().empty()) unsupported("its formula is not understood");
    return result;
  }

 private:
  std::string_view rest() {
    while (!text_.empty() && text_.front() == ' ') text_.remove_prefix(1);
    return text_;
  }

  bool take(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) unsupported("its formula is not understood");
  }

  /// A name or a number.
  std::string_view word() {
    const std::string_view all = rest();
    const auto ends = [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_' && letter != '.'; };
    const auto length = static_cast<size_t>(std::ranges::find_if(all, ends) - all.begin());
    text_.remove_prefix(length);
    return all.substr(0, length);
  }

  Wire expression(int above = 0) {
    Wire left = operand();
    while (true) {
      const Infix* infix =
          std::ranges::find_if(kInfixes, [&](const Infix& one) { return rest().starts_with(one.token); });
      if (infix == std::end(kInfixes) || infix->precedence <= above) return left;
      take(infix->token);
      left = call(infix->op, {left, expression(infix->precedence)});
    }
  }

  Wire operand() {
    if (take("-")) return call("Neg", {operand()});
    if (take("!")) return call("Not", {operand()});
    if (take("~")) return call("Sub", {builder_.scalar(-1, dtype_), operand()});
    if (take("(")) {
      const Wire inner = expression();
      expect(")");
      return inner;
    }
    const std::string_view name = word();
    if (take("(")) return arguments_of(name);
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    for (const auto& [known, value] : kConstants) {
      if (name == known) return builder_.scalar(value, dtype_);
    }
    double value = 0;
    if (name.empty() || std::from_chars(name.begin(), name.end(), value).ptr != name.end()) {
      unsupported(format_message("ONNX has no form for {}", {name}));
    }
    return builder_.scalar(value, dtype_);
  }

  Wire arguments_of(std::string_view function) {
    Wires arguments;
    std::vector<Attribute> attributes;
    for (bool has_more = true; has_more; has_more = take(",")) {
      const std::string_view before = text_;
      const std::string key(word());
      if (!text_.starts_with("=") || text_.starts_with("==")) {
        text_ = before;
        arguments.push_back(expression());
      } else if (take("=1")) {
        attributes.emplace_back(key, 1);
      } else if (take("='")) {
        attributes.emplace_back(key, std::string(word()));
        expect("'");
      } else {
        expect("=");
        attributes.emplace_back(key, constant_value(expression()).value().to_double());
      }
    }
    expect(")");
    return attributes.empty() ? call(function, arguments)
                              : builder_.map(std::string(function), arguments, {}, std::move(attributes));
  }

  /// Conditions reach a formula as numbers, so this undoes their conversion where it can.
  Wire simplified(std::string_view op, const Wires& in) {
    if (op == "NotEqual") return in[0]->dtype == DType::Bool ? call("Xor", in) : call("Not", {call("Equal", in)});
    if (const Node* cast = producer(in[0], "Cast"); cast && cast->inputs[0]->dtype == DType::Bool) {
      if (op == "Equal" && is_constant(in[1], 0)) return call("Not", cast->inputs);
    }
    if (const Node* negation = producer(in[0], "Not")) {
      if (op == "Not") return negation->inputs[0];
      if (op == "Where") return call(op, {negation->inputs[0], in[2], in[1]});
    }
    if (op == "Neg" && in[0]->sizes.empty() && is_floating_point(dtype_)) {
      if (const std::optional<Scalar> value = constant_value(in[0]))
        return builder_.scalar(-value->to_double(), dtype_);
    }
    if (op == "Mul" && is_constant(in[0], 1)) return in[1];
    if ((op == "Mul" || op == "Div") && is_constant(in[1], 1)) return in[0];
    return nullptr;
  }

  Wire call(std::string_view name, const Wires& arguments) {
    if (std::isupper(static_cast<unsigned char>(name.front())) == 0) {
      const Word* const found = std::ranges::find(kWords, name, &Word::name);
      if (found == std::end(kWords)) unsupported(format_message("ONNX has no form for {}", {name}));
      const bool differs = !is_floating_point(dtype_) && found->for_integers != nullptr;
      return build_formula(builder_, differs ? found->for_integers : found->for_floats, arguments, dtype_);
    }
    if (const Wire simpler = simplified(name, arguments)) return simpler;
    if (name.starts_with("Bitwise") && builder_.opset() < 18) unsupported("it needs an opset_version of 18 or more");
    const bool is_test = name == "Equal" || name.starts_with("Less") || name.starts_with("Greater") || name == "IsNaN";
    return builder_.map(std::string(name), arguments, is_test ? std::optional(DType::Bool) : std::nullopt);
  }

  Builder& builder_;
  std::string_view text_;
  DType dtype_;
  std::map<std::string_view, Wire> names_;
};

}  // namespace

Wire build_formula(Builder& builder, std::string_view body, const Wires& operands, DType dtype) {
  return Parser(builder, body, operands, dtype).body();
}

}  // namespace sorus::onnx::exporting
