// IDX: two zero bytes, a type code, the rank, a 32-bit size for each dimension, then the values. All is big-endian.
#include <zlib.h>

#include <algorithm>
#include <cerrno>

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "io/file.h"
#include "sorus/data.h"

namespace sorus::data {
namespace {

constexpr int64_t kPieceBytes = int64_t{1} << 20;

/// zlib passes a file through if it is not compressed.
class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe")) {
    if (!file_) io::fail_system_call("read_idx", path, errno);
  }
  ~Reader() { gzclose(file_); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// It grows with the bytes that are really there, so a false header cannot make it allocate much.
  std::vector<uint8_t> read(int64_t count) {
    std::vector<uint8_t> bytes;
    for (int64_t done = 0; done < count; done += kPieceBytes) {
      const int64_t piece = std::min(kPieceBytes, count - done);
      bytes.resize(done + piece);
      SORUS_CHECK(read_some(bytes.data() + done, piece) == piece, "read_idx: '{}' is truncated", path_);
    }
    return bytes;
  }

  /// Reading on also makes zlib compare the checksum.
  void expect_end() {
    uint8_t byte = 0;
    SORUS_CHECK(read_some(&byte, 1) == 0, "read_idx: '{}' has more values than its header says", path_);
  }

 private:
  int read_some(uint8_t* bytes, int64_t count) {
    const int got = gzread(file_, bytes, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(file_, &status);
    if (status == Z_ERRNO) io::fail_system_call("read_idx", path_, errno);
    SORUS_CHECK(status == Z_OK, "read_idx: the compressed data of '{}' is truncated or damaged", path_);
    return got;
  }

  const std::string& path_;
  gzFile file_;
};

std::optional<DType> dtype_of_code(uint8_t code) {
  switch (code) {
    case 0x08: return DType::UInt8;
    case 0x09: return DType::Int8;
    case 0x0B: return DType::Int16;
    case 0x0C: return DType::Int32;
    case 0x0D: return DType::Float32;
    case 0x0E: return DType::Float64;
    default: return std::nullopt;
  }
}

}  // namespace

Tensor read_idx(const std::string& path) {
  io::check_path("read_idx", path);
  Reader reader(path);
  const std::vector<uint8_t> magic = reader.read(4);
  const std::optional<DType> dtype = dtype_of_code(magic[2]);
  SORUS_CHECK(magic[0] == 0 && magic[1] == 0 && dtype, "read_idx: '{}' is not an IDX file", path);
  Shape sizes(magic[3]);
  for (int64_t& size : sizes) {
    for (const uint8_t byte : reader.read(4)) size = size * 256 + byte;
  }
  const int64_t width = element_size(*dtype);
  std::vector<uint8_t> bytes = reader.read(checked_mul("read_idx", checked_numel("read_idx", sizes), width));
  reader.expect_end();
  if (width > 1) {
    for (auto value = bytes.begin(); value != bytes.end(); value += width) std::reverse(value, value + width);
  }

  const LongLivedScope long_lived;
  const HostTensor host = allocate_on_host(*dtype, sizes);
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(host.data));
  return host.tensor;
}

}  // namespace sorus::data
