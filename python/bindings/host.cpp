#include "host.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>

#include "core/check.h"
#include "dispatch/flight_recorder.h"
#include "runtime/host.h"

namespace sorus::python {
namespace {

PyObject* out_of_memory_error = nullptr;
PyObject* numerics_error = nullptr;
PyObject* distributed_error = nullptr;

/// In the note of a kernel's error.
constexpr size_t kNotedLaunches = 8;

struct Release {
  PyObject* object;
  Release* next;
};
constinit std::atomic<Release*> queued_releases{nullptr};

int run_queued_releases(void*) {
  for (Release* release = queued_releases.exchange(nullptr); release != nullptr;) {
    Py_DECREF(release->object);
    delete std::exchange(release, release->next);
  }
  return 0;
}

void relock(void* thread_state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(thread_state));
  } catch (...) {
    sleep_until_exit();
  }
}

void check_signals() {
  if (PyGILState_GetThisThreadState() == nullptr) return;
  const GilLock lock;
  if (PyErr_CheckSignals() != 0) throw_python_error();
}

constexpr HostHooks kHooks = {[]() -> void* { return holds_gil() ? PyEval_SaveThread() : nullptr; }, relock,
                              check_signals};

void show_warning(const std::string& message) {
  if (!holds_gil()) {
    std::fprintf(stderr, "sorus: warning: %s\n", message.c_str());
  } else if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) != 0) {
    throw_python_error();
  }
}

PyObject* exception_type(const std::exception& error) {
  if (dynamic_cast<const ValueError*>(&error)) return PyExc_ValueError;
  if (dynamic_cast<const IndexError*>(&error)) return PyExc_IndexError;
  if (dynamic_cast<const TypeError*>(&error)) return PyExc_TypeError;
  if (dynamic_cast<const NotImplementedError*>(&error)) return PyExc_NotImplementedError;
  if (dynamic_cast<const OutOfMemoryError*>(&error) || dynamic_cast<const std::bad_alloc*>(&error)) {
    return out_of_memory_error;
  }
  if (dynamic_cast<const DistributedError*>(&error)) return distributed_error;
  return dynamic_cast<const NumericsError*>(&error) ? numerics_error : PyExc_RuntimeError;
}

/// An in-place op shares the messages of the op that it is named after.
bool names_op(std::string_view message, std::string_view op) {
  return message.starts_with(op.substr(0, op.find_last_not_of('_') + 1));
}

nb::object to_exception(const std::exception& error, const std::string& message) {
  PyErr_Clear();
  const auto* io = dynamic_cast<const IoError*>(&error);
  nb::object exception = io ? nb::handle(PyExc_OSError)(io->error_number(), to_text(message))
                            : nb::handle(exception_type(error))(to_text(message));
  if (const auto* found = dynamic_cast<const NumericsError*>(&error)) {
    for (const auto& [name, text] : {std::pair("op", found->op), {"module", found->module}, {"line", found->line}})
      exception.attr(name) = to_text(text ? text : "");
  }
  if (!dynamic_cast<const DistributedError*>(&error) && flight::is_latest_failure(error)) {
    std::string launches;
    flight::write(kNotedLaunches, true, [&](std::string_view piece) { launches += piece; });
    nb::list notes;
    notes.append(to_text(launches.substr(0, launches.size() - 1)));
    exception.attr("__notes__") = notes;
  }
  return exception;
}

void raise(const std::exception& error, const char* op) {
  try {
    std::string message = error.what();
    if (op != nullptr && !names_op(message, op)) message = std::string(op) + ": " + message;
    const nb::object exception = to_exception(error, message);
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.ptr())), exception.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  } catch (const std::bad_alloc&) {
    PyErr_Format(out_of_memory_error, "no memory is left even to report an error: %s", error.what());
  }
}

}  // namespace

nb::object to_text(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

bool holds_gil() { return PyGILState_GetThisThreadState() != nullptr && PyGILState_Check(); }

GilLock::GilLock() : is_taken_(!PyGILState_Check()) {
  if (is_taken_) relock(PyGILState_GetThisThreadState());
}

GilLock::~GilLock() {
  if (is_taken_) PyEval_SaveThread();
}

Tensor tensor_or_none(nb::handle object, const char* source) {
  SORUS_CHECK_AS(TypeError, object.is_none() || is_tensor(object.ptr()), "{}: expected a Tensor or None, got {}",
                 source, Py_TYPE(object.ptr())->tp_name);
  return object.is_none() ? Tensor() : unwrap(object.ptr());
}

std::vector<Tensor> tensors_or_none(nb::handle objects, const char* source) {
  std::vector<Tensor> tensors;
  for (const nb::handle object : objects) tensors.push_back(tensor_or_none(object, source));
  return tensors;
}

nb::object call_python_with(nb::handle function, nb::handle args, nb::handle kwargs) {
  PyObject* result = nullptr;
  try {
    result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
  } catch (...) {
    sleep_until_exit();
  }
  return checked(result);
}

Owned::~Owned() {
  if (object_ == nullptr) return;
  if (holds_gil()) {
    Py_DECREF(object_);
  } else if (Py_IsInitialized()) {
    auto* release = new (std::nothrow) Release{object_, queued_releases.load()};
    if (release == nullptr) return;  // the object leaks
    while (!queued_releases.compare_exchange_weak(release->next, release)) {
    }
    Py_AddPendingCall(run_queued_releases, nullptr);
  }
}

void sleep_until_exit() {
  while (true) pause();
}

void throw_python_error() { throw nb::python_error(); }

void set_python_error(const char* op) noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    raise(error, op);
  } catch (...) {
    PyErr_SetString(PyExc_SystemError, "an exception of unknown type was thrown in C++");
  }
}

void bind_host(nb::module_& module) {
  out_of_memory_error = PyErr_NewExceptionWithDoc(
      "sorus.OutOfMemoryError", "An allocation did not fit in the memory limit.", PyExc_RuntimeError, nullptr);
  module.attr("OutOfMemoryError") = nb::handle(out_of_memory_error);
  const nb::tuple bases = nb::make_tuple(nb::handle(PyExc_RuntimeError), nb::handle(PyExc_FloatingPointError));
  numerics_error = PyErr_NewExceptionWithDoc(
      "sorus.debug.NumericsError", "An op has made a NaN or an infinity. It has the attributes op, module and line.",
      bases.ptr(), nullptr);
  module.attr("NumericsError") = nb::handle(numerics_error);
  distributed_error = PyErr_NewExceptionWithDoc("sorus.distributed.DistError", "Ranks disagree, or one is missing.",
                                                PyExc_RuntimeError, nullptr);
  module.attr("DistError") = nb::handle(distributed_error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise(error, nullptr);
    }
  });
  set_host_hooks(kHooks);
  set_warning_handler(show_warning);
}

}  // namespace sorus::python
