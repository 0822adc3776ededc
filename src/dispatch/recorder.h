#pragma once

#include "dispatch/bound_call.h"

namespace sorus {

/// Receives the calling thread's primitive calls in place of their launch. It sits beneath autograd, so it sees
/// forward, backward and optimizer alike. Nothing is computed: new tensors have pending storages.
class Recorder {
 public:
  virtual ~Recorder() = default;

  /// Calls arrive in program order. `execute` runs one.
  virtual void record(BoundCall call) = 0;
  /// The host is about to read or write `storage`, so the calls that it depends on must run now. `op` is the reader.
  virtual void before_host_access(const char* op, const Storage& storage) = 0;
};

/// Sends the calling thread's calls to `recorder`, or to their kernels if it is null, until the end of the scope.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder);
  ~RecorderScope();
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;

 private:
  Recorder* previous_;
};

/// Names the public op on whose behalf the calling thread's calls are made, until the end of the scope.
class OpScope {
 public:
  explicit OpScope(const char* name);
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  const char* previous_;
};

}  // namespace sorus
