#include "io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "core/layout.h"
#include "runtime/host.h"

namespace sorus::io {
namespace {

constexpr int64_t kEndBytes = 22;
constexpr int64_t kLocatorBytes = 20;
constexpr int64_t kEnd64Bytes = 56;
constexpr int64_t kEntryBytes = 46;
constexpr int64_t kLocalHeaderBytes = 30;
constexpr int64_t kMaxCommentBytes = 0xFFFF;
constexpr int64_t kMaxDirectoryBytes = 100'000'000;
/// Stands in a 32-bit field whose value is in a zip64 record.
constexpr int64_t kSeeZip64 = 0xFFFFFFFF;
/// The format cannot do better.
constexpr int64_t kBestDeflateRatio = 1032;
/// Weights hardly shrink, but zeros do, so a small archive gets an allowance.
constexpr int64_t kMaxArchiveRatio = 100;
constexpr int64_t kInflationAllowance = int64_t{256} << 20;

/// The little-endian number of `width` bytes at `offset`.
int64_t field(std::string_view record, int64_t offset, int64_t width) {
  SORUS_CHECK(offset + width <= std::ssize(record), "a record of the zip archive is cut short");
  int64_t value = 0;
  std::memcpy(&value, record.data() + offset, width);
  SORUS_CHECK(value >= 0, "a size in the zip archive is too large");
  return value;
}

std::string read_directory(const Source& source) {
  const int64_t tail_offset = std::max<int64_t>(0, source.size() - kEndBytes - kMaxCommentBytes - kLocatorBytes);
  const std::string tail = source.read_string(tail_offset, source.size() - tail_offset);
  const size_t found = std::ssize(tail) < kEndBytes ? tail.npos : tail.rfind("PK\5\6", tail.size() - kEndBytes);
  SORUS_CHECK(found != tail.npos, "it is truncated: the zip archive has no directory at its end");
  const auto end = static_cast<int64_t>(found);
  int64_t bytes = field(tail, end + 12, 4);
  int64_t offset = field(tail, end + 16, 4);
  if (end >= kLocatorBytes && tail.compare(end - kLocatorBytes, 4, "PK\6\7") == 0) {
    const std::string end64 = source.read_string(field(tail, end - kLocatorBytes + 8, 8), kEnd64Bytes);
    SORUS_CHECK(end64.starts_with("PK\6\6"), "the zip archive's zip64 record is damaged");
    bytes = field(end64, 40, 8);
    offset = field(end64, 48, 8);
  }
  SORUS_CHECK(bytes <= kMaxDirectoryBytes, "the zip archive's directory claims {} bytes, and the limit is {}", bytes,
              kMaxDirectoryBytes);
  return source.read_string(offset, bytes);
}

void apply_zip64(std::string_view extras, Zip::Member& member) {
  for (int64_t at = 0; at + 4 <= std::ssize(extras); at += 4 + field(extras, at + 2, 2)) {
    if (field(extras, at, 2) != 1) continue;
    const std::string_view values = extras.substr(at + 4, field(extras, at + 2, 2));
    int64_t next = 0;
    for (int64_t* value : {&member.bytes, &member.packed_bytes, &member.header_offset}) {
      if (*value == kSeeZip64) *value = field(values, 8 * next++, 8);
    }
    return;
  }
}

Zip::Member parse_member(std::string_view entry, std::string_view extras, const std::string& name) {
  const int64_t method = field(entry, 10, 2);
  SORUS_CHECK_AS(NotImplementedError, (field(entry, 8, 2) & 1) == 0, "'{}' is encrypted", name);
  SORUS_CHECK_AS(NotImplementedError, method == 0 || method == Z_DEFLATED,
                 "'{}' is compressed by method {}; only stored and deflated members can be read", name, method);
  Zip::Member member = {.header_offset = field(entry, 42, 4),
                        .packed_bytes = field(entry, 20, 4),
                        .bytes = field(entry, 24, 4),
                        .checksum = static_cast<uint32_t>(field(entry, 16, 4)),
                        .is_deflated = method != 0};
  apply_zip64(extras, member);
  SORUS_CHECK(member.is_deflated ? member.bytes / kBestDeflateRatio <= member.packed_bytes
                                 : member.bytes == member.packed_bytes,
              "'{}' claims {} bytes, which cannot come from {}", name, member.bytes, member.packed_bytes);
  return member;
}

class Inflater final : public Source {
 public:
  Inflater(const Source& archive, int64_t offset, const Zip::Member& member, std::string name)
      : Source(member.bytes), packed_(archive, offset, member.packed_bytes), member_(member), name_(std::move(name)) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

 private:
  static constexpr int64_t kPieceBytes = int64_t{1} << 16;

  void copy(int64_t offset, void* bytes, int64_t count) const override {
    if (offset < produced_) {
      inflateReset(&stream_);
      stream_.avail_in = 0;
      consumed_ = produced_ = 0;
      checksum_ = 0;
    }
    while (produced_ < offset) {
      std::vector<Bytef> skipped(std::min(kPieceBytes, offset - produced_));
      produce(skipped.data(), std::ssize(skipped));
    }
    for (int64_t done = 0; done < count; done += kPieceBytes) {
      produce(static_cast<Bytef*>(bytes) + done, std::min(kPieceBytes, count - done));
      Interruptible::poll();
    }
    SORUS_CHECK(produced_ < size() || checksum_ == member_.checksum, "'{}' is damaged: its checksum differs", name_);
  }

  void produce(Bytef* bytes, int64_t count) const {
    stream_.next_out = bytes;
    stream_.avail_out = count;
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        input_ = packed_.read_string(consumed_, std::min(kPieceBytes, packed_.size() - consumed_));
        consumed_ += std::ssize(input_);
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = input_.size();
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      SORUS_CHECK(status == Z_OK || (status == Z_STREAM_END && stream_.avail_out == 0),
                  "the compressed data of '{}' is truncated or damaged", name_);
    }
    checksum_ = crc32(checksum_, bytes, count);
    produced_ += count;
  }

  SourcePart packed_;
  Zip::Member member_;
  std::string name_;
  mutable z_stream stream_ = {};
  mutable std::string input_;
  mutable int64_t consumed_ = 0;
  mutable int64_t produced_ = 0;
  mutable uLong checksum_ = 0;
};

}  // namespace

Zip::Zip(const Source& source) : source_(source) {
  const std::string directory = read_directory(source);
  int64_t packed_bytes = 0;
  int64_t bytes = 0;
  for (std::string_view rest = directory; !rest.empty();) {
    const int64_t name_bytes = field(rest, 28, 2);
    const int64_t extra_bytes = field(rest, 30, 2);
    const int64_t entry_bytes = kEntryBytes + name_bytes + extra_bytes + field(rest, 32, 2);
    SORUS_CHECK(rest.starts_with("PK\1\2") && entry_bytes <= std::ssize(rest),
                "the zip archive's directory is damaged");
    const std::string& name = names_.emplace_back(rest.substr(kEntryBytes, name_bytes));
    const Member member = parse_member(rest, rest.substr(kEntryBytes + name_bytes, extra_bytes), name);
    SORUS_CHECK(members_.emplace(name, member).second, "the zip archive has '{}' twice", name);
    // Members that share their bytes would multiply a small file.
    SORUS_CHECK(member.packed_bytes <= source.size() - packed_bytes,
                "the members of the zip archive overlap, or it is truncated");
    packed_bytes += member.packed_bytes;
    bytes = checked_add("size", bytes, member.bytes);
    rest.remove_prefix(entry_bytes);
  }
  SORUS_CHECK((bytes - kInflationAllowance) / kMaxArchiveRatio <= source.size(),
              "its {} bytes would inflate to {}, and the limit is {} times as many plus {}; store it uncompressed",
              source.size(), bytes, kMaxArchiveRatio, kInflationAllowance);
}

std::unique_ptr<Source> Zip::open(const std::string& name) const {
  const auto found = members_.find(name);
  SORUS_CHECK(found != members_.end(), "the zip archive lacks '{}'", name);
  const Member& member = found->second;
  const std::string header = source_.read_string(member.header_offset, kLocalHeaderBytes);
  SORUS_CHECK(header.starts_with("PK\3\4"), "the header of '{}' is damaged", name);
  const int64_t offset = member.header_offset + kLocalHeaderBytes + field(header, 26, 2) + field(header, 28, 2);
  if (member.is_deflated) return std::make_unique<Inflater>(source_, offset, member, name);
  // PyTorch does not compare these checksums either, and can be told not to write them.
  return std::make_unique<SourcePart>(source_, offset, member.bytes);
}

}  // namespace sorus::io
