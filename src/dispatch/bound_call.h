#pragma once

#include <optional>

#include "dispatch/observer.h"

namespace sorus {

/// A call that owns its operands, so that it can run later: on a stream's worker, or when a recording is replayed.
/// It holds storages and not tensors, so a view is only a place in a storage, with the layout in the signature.
struct BoundCall {
  struct Place {
    Ref<Storage> storage;  ///< Null for an absent operand.
    int64_t byte_offset = 0;
  };

  Ref<Prepared> prepared;
  SmallVector<Place, 4> inputs;
  SmallVector<Place, 2> outputs;
  SmallVector<Scalar, 4> scalars;
  /// For a random primitive, where its last two scalars were drawn. A replay moves the counter on as the generator has.
  std::optional<Generator> generator;
  /// Whether the outputs are new tensors, whose earlier values nobody can have seen.
  bool creates_outputs = false;
  Origin origin = {};
};

/// Gives pending outputs their memory, and runs the call on the calling thread's stream.
void execute(BoundCall call);

/// Launches on the calling thread, now. It provides the workspace.
void launch(const Prepared& prepared, std::span<void* const> inputs, std::span<void* const> outputs,
            std::span<const Scalar> scalars, const Origin& origin, Moment handed_over = {});

enum class Access : uint8_t { Read, Update, Replace };

/// Waits for the queued work that writes `storage`, and for a writer also the work that reads it. Throws if the values
/// are needed and the work that should have produced them failed.
void await_access(const Storage& storage, Access access);

struct Failure;

/// Storages that a failure would leave without values. It takes its memory first, since the lack of that may be the
/// cause.
class PossibleLoss {
 public:
  PossibleLoss();

  /// The storage must outlive this.
  void add(Storage& storage);
  /// Makes every use of a storage's values throw `error`, until they are all replaced.
  void happen(std::exception_ptr error) noexcept;

 private:
  std::shared_ptr<Failure> failure_;
  /// With what each would need to hold the failure. Attaching that sooner would slow every later op on the storage.
  std::vector<std::pair<Storage*, std::unique_ptr<Attachment>>> storages_;
};

}  // namespace sorus
