// The format is in docs/debugging.md, and `sorus/debug/_records.py` reads it.
#include "diagnostics/dump.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include "core/check.h"
#include "core/element.h"
#include "diagnostics/dump_options.h"
#include "diagnostics/output.h"
#include "dispatch/op_scope.h"
#include "io/append_file.h"
#include "io/text.h"
#include "runtime/system.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus::debug {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDumpVersion = "{\"format\": \"sorus dump\", \"version\": 1}\n";
constexpr std::string_view kDumpColumns =
    "step,launch,op,kernel,module,line,mode,slot,dtype,shape,min,max,mean,l2,nans,infinities,zeros,checksum,probe,head,"
    "file\n";
constexpr int64_t kLongestHead = 10'000;

/// A spreadsheet must not take it for a formula.
std::string csv_text(const char* name) {
  std::string text = diagnostics::text_of(name);
  if (!text.empty() && std::string_view("=+-@'").find(text[0]) != std::string_view::npos) text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char byte : text) quoted.append(byte == '"' ? 2 : 1, byte);
  return quoted + '"';
}

std::string head_of(const Tensor& tensor, int64_t count) {
  const Tensor dense =
      on_cpu(narrow(view(contiguous(tensor), {tensor.numel()}), 0, 0, std::min(count, tensor.numel())));
  const auto* const bytes = static_cast<const char*>(host_read("dump", dense));
  std::string text;
  for (int64_t index = 0; index < dense.numel(); ++index) {
    const Scalar value = load_element(bytes + index * element_size(dense.dtype()), dense.dtype());
    text += index == 0 ? "" : " ";
    text += !dense.is_floating_point()        ? std::to_string(value.to_int())
            : dense.dtype() == DType::Float64 ? fmt::format("{}", value.to_double())
                                              : fmt::format("{}", static_cast<float>(value.to_double()));
  }
  return "[" + text + "]";
}

/// Only what a dump would have written goes.
void remove_old_tensors(const std::string& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& step : fs::directory_iterator(folder, ignored)) {
    if (!step.path().filename().string().starts_with("step") || step.is_symlink(ignored)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(step.path(), ignored)) {
      if (file.path().extension() == ".npy" && file.path().filename().string().find_first_not_of("0123456789") >= 6)
        fs::remove(file.path(), ignored);
    }
    if (step.is_directory(ignored)) fs::remove(step.path(), ignored);
  }
}

/// Checks the options, and returns the path of the rank's folder.
std::string folder_for(const DumpOptions& options) {
  SORUS_CHECK_AS(ValueError, !options.folder.empty(), "dump: 'folder' is missing");
  SORUS_CHECK_AS(ValueError, options.head > 0 && options.head <= kLongestHead,
                 "dump: 'head' must be from 1 to {}, not {}", kLongestHead, options.head);
  const int64_t rank = options.rank.value_or(launched_rank().value_or(0));
  SORUS_CHECK_AS(ValueError, rank >= 0, "dump: 'rank' must not be negative, but is {}", rank);
  io::make_folder("dump", options.folder);
  std::error_code ignored;
  // The program may change its working folder later.
  return fmt::format("{}/rank{}", fs::absolute(options.folder, ignored).string(), rank);
}

}  // namespace

class Dumper : public diagnostics::Inspector {
 public:
  explicit Dumper(DumpOptions given)
      : Inspector("dump", given.selection),
        options(std::move(given)),
        steps(options.steps),
        folder(folder_for(options)) {}

  /// With `yields`, a folder that a living process has claimed is left to it: a child inherits its parent's variables.
  void claim(bool yields) {
    io::make_folder("dump", folder);
    lock.emplace(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)), "dump", folder);
    if (::flock(lock->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && yields) {
      folder += fmt::format("-process{}", getpid());
      io::make_folder("dump", folder);
    }
    std::error_code missing;
    const uintmax_t old_bytes = fs::file_size(folder + "/records.csv", missing);
    if (!missing && old_bytes > kDumpColumns.size()) {
      SORUS_CHECK_AS(ValueError, options.overwrite,
                     "dump: '{}' already holds a dump; choose another folder, or set overwrite", io::printable(folder));
      remove_old_tensors(folder);
    }
    io::AppendFile("dump", folder + "/format.json", true).append(kDumpVersion);
    records.emplace("dump", folder + "/records.csv", true).append(kDumpColumns);
  }

  int64_t step_of(const Origin& origin) const {
    return is_counted_by_user ? users_step.load() : steps_before < 0 ? 0 : steps_ended() - steps_before + origin.step;
  }

  bool is_due(const Origin& origin) override {
    if (const std::lock_guard guard(mutex); !records) {
      lock.reset();
      claim(true);
    }
    return !has_failed && steps.contains(step_of(origin));
  }

  void inspect(const diagnostics::Inspected& call) override {
    const int64_t number = launches++;
    try {
      std::string rows;
      if (options.which != DumpOptions::Which::Outputs) rows += rows_for(call, number, "input", call.inputs);
      if (options.which != DumpOptions::Which::Inputs) rows += rows_for(call, number, "output", call.outputs);
      records->append(rows);  // NOLINT(bugprone-unchecked-optional-access): it is due
    } catch (const IoError& error) {
      if (!has_failed.exchange(true)) warn(std::string(error.what()) + "; the dump ends here, and the program goes on");
    }
  }

  std::string rows_for(const diagnostics::Inspected& call, int64_t number, const char* role, TensorList tensors) const {
    const Origin& origin = call.origin;
    const char* const op = origin.op ? origin.op : call.kernel;
    const int64_t step = step_of(origin);
    std::string rows;
    for (size_t index = 0; index < tensors.size(); ++index) {
      const Tensor& tensor = tensors[index];
      if (!tensor.defined()) continue;
      std::string file;
      if (options.content == DumpOptions::Content::Full) {
        io::make_folder("dump", fmt::format("{}/step{}", folder, step));
        const std::string module = origin.module ? diagnostics::file_name_part(origin.module) + "-" : "";
        file = fmt::format("step{}/{:06}-{}{}-{}{}.npy", step, number, module, diagnostics::file_name_part(op), role,
                           index);
        diagnostics::write_tensor("dump", tensor, folder + "/" + file);
      }
      const auto [min, max, mean, l2, nans, infinities, zeros, checksum, probe] = statistics(tensor);
      rows += fmt::format("{},{},{},{},{},{},{},{}{},{},[{}],{},{},{},{},{},{},{},{},{},{},{}\n", step, number,
                          csv_text(op), call.kernel, csv_text(origin.module), csv_text(origin.line),
                          origin.is_rewritten ? "rewritten"
                          : call.is_planned   ? "compiled"
                                              : "eager",
                          role, index, name(tensor.dtype()), fmt::join(tensor.sizes(), " "), min, max, mean, l2, nans,
                          infinities, zeros, checksum, probe,
                          options.content == DumpOptions::Content::Head ? head_of(tensor, options.head) : "", file);
    }
    return rows;
  }

  const DumpOptions options;
  const diagnostics::StepSet steps;
  std::mutex mutex;
  std::string folder;
  std::optional<io::File> lock;
  std::optional<io::AppendFile> records;
  /// Negative until the first start.
  std::atomic<int64_t> steps_before{-1};
  std::atomic<bool> is_counted_by_user{false};
  std::atomic<int64_t> users_step{0};
  std::atomic<int64_t> launches{0};
  std::atomic<bool> has_failed{false};
};

struct Dump::State final : Dumper {
  using Dumper::Dumper;
};

std::shared_ptr<diagnostics::Inspector> start_unclaimed_dump(DumpOptions options) {
  const auto dump = std::make_shared<Dumper>(std::move(options));
  dump->steps_before = steps_ended();
  dump->start();
  return dump;
}

Dump::Dump(DumpOptions options, Start when) : state_(std::make_shared<State>(std::move(options))) {
  state_->claim(false);
  if (when == Start::Now) start();
}

Dump::~Dump() { state_->stop(); }

void Dump::start() {
  if (state_->steps_before < 0) state_->steps_before = steps_ended();
  state_->start();
}

void Dump::stop() { state_->finish(); }
int64_t Dump::step() const { return state_->step_of({}); }

void Dump::set_step(int64_t step) {
  diagnostics::leave_trace();
  state_->users_step = step;
  state_->is_counted_by_user = true;
}

}  // namespace sorus::debug
