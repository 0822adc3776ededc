// Trains a small convolutional network on Fashion-MNIST and saves its weights, as examples/fashion_mnist.py does.
//
// The data set is by Zalando Research: https://github.com/zalandoresearch/fashion-mnist (MIT licence).
#include <sorus/sorus.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

using namespace sorus;
using Clock = std::chrono::steady_clock;

constexpr int64_t kBatchSize = 128;

struct Arguments {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 3;
  std::string output = "fashion_mnist.safetensors";
};

nn::Sequential make_model() {
  return nn::Sequential{
      nn::Conv2d(1, 16, 3, {.padding = 1}),
      nn::MaxPool2d(2),
      nn::ReLU(),
      nn::Conv2d(16, 32, 3, {.padding = 1}),
      nn::MaxPool2d(2),
      nn::ReLU(),
      nn::Flatten(),
      nn::Linear(32L * 7 * 7, 128),
      nn::ReLU(),
      nn::Linear(128, 10),
  };
}

data::Dataset read_split(const std::string& folder, const std::string& split) {
  const auto read = [&](const std::string& name) {
    const std::string plain = folder + "/" + split + name;
    return data::read_idx(std::filesystem::exists(plain) ? plain : plain + ".gz");
  };
  return data::TensorDataset({unsqueeze(read("-images-idx3-ubyte"), 1), to(read("-labels-idx1-ubyte"), DType::Int64)});
}

/// By the mean and the deviation of the training pixels.
Tensor standardize(const Tensor& images) { return (to(images, DType::Float32) - 72.9) / 90.0; }

/// A terminal gets a moving bar, and a log one line for each epoch.
void show_progress(int epoch, long done, long total, double loss, double rate) {
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  if (done < total && !(terminal && done % 10 == 0)) return;
  std::printf("%sepoch %d [%-30s] %ld/%ld  loss %.3f  %.0f images/s%s", terminal ? "\r\033[K" : "", epoch,
              std::string(30 * done / total, '#').c_str(), done, total, loss, rate, done == total ? "\n" : "");
  std::fflush(stdout);
}

TensorFunction make_step(nn::Layer& model, optim::Optimizer& optimizer) {
  return [&](TensorList batch) {
    const Tensor loss = cross_entropy(model(standardize(batch[0])), batch[1]);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    return std::vector{loss.detach()};
  };
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The images a second without `compile`, on a model of its own.
double eager_speed(const data::Dataset& dataset) {
  nn::Sequential model = make_model();
  optim::AdamW optimizer(model.parameters());
  const TensorFunction step = make_step(model, optimizer);
  const data::DataLoader loader(dataset, {.batch_size = kBatchSize, .shuffle = true});
  step(*loader.begin());
  const auto start = Clock::now();
  int64_t seen = 0;
  for (const data::Example& batch : loader) {
    step(batch);
    seen += batch[1].size(0);
    if (seen >= 100 * kBatchSize) break;
  }
  return double(seen) / seconds_since(start);
}

/// Returns the images a second, compiling included.
double train(nn::Layer& model, const data::Dataset& dataset, int epochs) {
  const data::DataLoader loader(dataset, {.batch_size = kBatchSize, .shuffle = true});
  optim::AdamW optimizer(model.parameters());
  optim::OneCycleLR scheduler(optimizer, /*max_lr=*/1e-2, /*total_steps=*/epochs * loader.size());
  const CompiledFunction step = compile(make_step(model, optimizer));
  model.train();
  std::printf("Planned memory: %s\n", to_string(step.plan(*loader.begin())).c_str());
  const auto start = Clock::now();
  int64_t seen = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    double loss_sum = 0;
    long done = 0;
    for (const data::Example& batch : loader) {
      loss_sum += step(batch)[0].item<double>();
      scheduler.step();
      seen += batch[1].size(0);
      ++done;
      show_progress(epoch, done, loader.size(), loss_sum / double(done), double(seen) / seconds_since(start));
    }
  }
  return double(seen) / seconds_since(start);
}

double accuracy(nn::Layer& model, const data::Dataset& dataset) {
  const NoGrad no_grad;
  model.eval();
  double correct = 0;
  for (const data::Example& batch : data::DataLoader(dataset, {.batch_size = kBatchSize})) {
    correct += sum(eq(argmax(model(standardize(batch[0])), 1), batch[1])).item<double>();
  }
  return correct / double(dataset.size());
}

bool parse_arguments(int argc, char** argv, Arguments& arguments) {
  for (int i = 1; i + 1 < argc; i += 2) {
    const std::string flag = argv[i];
    if (flag == "--data") {
      arguments.data = argv[i + 1];
    } else if (flag == "--epochs") {
      arguments.epochs = std::atoi(argv[i + 1]);
    } else if (flag == "--output") {
      arguments.output = argv[i + 1];
    } else {
      return false;
    }
  }
  return argc % 2 == 1 && arguments.epochs > 0;
}

void run(const Arguments& arguments) {
  if (!std::filesystem::is_directory(arguments.data)) {
    throw Error("There is no folder " + arguments.data + ". Install dataset-fashion-mnist, or give --data FOLDER.");
  }
  const data::Dataset train_set = read_split(arguments.data, "train");
  const data::Dataset test_set = read_split(arguments.data, "t10k");
  std::printf("Fashion-MNIST, by Zalando Research: %ld training and %ld test images\n", long(train_set.size()),
              long(test_set.size()));
  manual_seed(0);
  const double eager_rate = eager_speed(train_set);
  nn::Sequential model = make_model();
  const double rate = train(model, train_set, arguments.epochs);
  std::printf("Speed on %d threads: %.0f images/s eager, %.0f images/s compiled\n", get_num_threads(), eager_rate,
              rate);
  std::printf("Test accuracy: %.2f%%\n", 100 * accuracy(model, test_set));
  save(model.state_dict(), arguments.output);
  std::printf("Saved the weights to %s\n", arguments.output.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  if (!parse_arguments(argc, argv, arguments)) {
    std::fprintf(stderr, "usage: %s [--data FOLDER] [--epochs N] [--output FILE]\n", argv[0]);
    return 2;
  }
  try {
    run(arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
