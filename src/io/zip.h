// Reads zip archives, with zip64, as torch.save and numpy.savez write them: stored or deflated, and not encrypted.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/source.h"

namespace sorus::io {

/// Names are only keys: nothing is ever extracted.
class Zip {
 public:
  /// Reads the directory, and refuses an archive that would inflate out of all proportion.
  explicit Zip(const Source& source);

  /// In the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return members_.contains(name); }
  /// It must not outlive the archive's source. A deflated member is inflated as it is read, so read it from front to
  /// back; its checksum is compared at its last byte.
  std::unique_ptr<Source> open(const std::string& name) const;

  struct Member {
    int64_t header_offset;
    int64_t packed_bytes;
    int64_t bytes;
    uint32_t checksum;
    bool is_deflated;
  };

 private:
  const Source& source_;
  std::vector<std::string> names_;
  std::map<std::string, Member> members_;
};

}  // namespace sorus::io
