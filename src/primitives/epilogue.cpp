#include "primitives/epilogue.h"

#include "core/check.h"

namespace sorus::prim {

std::string Epilogue::describe() const {
  std::string text = pooling ? "max_pool" : "";
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!text.empty()) text += ", ";
    if (kept == index) text += "keep, ";
    text += info(steps[index].formula).name;
  }
  return text;
}

std::vector<Origin> Epilogue::origins() const {
  std::vector<Origin> found;
  if (pooling) found.push_back(*pooling);
  for (const Step& step : steps) found.push_back(step.origin);
  return found;
}

const Origin* Epilogue::origin_of(size_t output) const {
  const size_t taken = output == 0 ? steps.size() : output == 1 ? kept.value_or(0) : 0;
  if (taken > 0) return &steps[taken - 1].origin;
  return pooling && output == 0 ? &*pooling : nullptr;
}

void infer_epilogue(const char* op, Signature& signature) {
  const Epilogue* epilogue = epilogue_of(signature);
  if (epilogue == nullptr) return;
  const Layout result = signature.outputs.at(0);
  SORUS_CHECK(result.dtype == DType::Float32 && result.is_dense(), "{}: an epilogue needs a dense float32 result", op);
  for (const Epilogue::Step& step : epilogue->steps) {
    SORUS_CHECK(suits_epilogue(step.formula), "{}: {} cannot be part of an epilogue", op, info(step.formula).name);
    for (const Epilogue::Source& source : step.sources) {
      if (source.kind != Epilogue::Source::kInput) continue;
      const Layout& input = signature.inputs.at(source.index);
      SORUS_CHECK(input.dtype == DType::Float32 && input.numel() == result.numel() && input.dim() > 0 &&
                      input.strides.back() <= 1,
                  "{}: input {} does not suit the epilogue", op, source.index);
    }
  }
  if (!epilogue->kept) return;
  if (signature.outputs.size() == 1) signature.outputs.push_back(result);
  SORUS_CHECK(signature.outputs[1] == result, "{}: the kept value must have the layout of the result", op);
}

}  // namespace sorus::prim
