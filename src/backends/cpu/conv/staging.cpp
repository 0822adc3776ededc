#include "backends/cpu/conv/staging.h"

#include <array>
#include <cmath>
#include <cstring>

namespace sorus::cpu::conv {
namespace {

/// The copy that holds what `offset` reads, or the number of copies.
size_t find_copy(const Copies& copies, int64_t step, int64_t offset) {
  size_t index = copies.starts.size();
  while (index-- > 0) {
    if (offset >= copies.starts[index] && (offset - copies.starts[index]) % step == 0) return index;
  }
  return copies.starts.size();
}

/// The ways to serve the taps of `axis`: sharing copies, and, if that is another way, with a copy for each.
std::vector<Copies> ways_to_copy(const Axis& axis) {
  Copies shared, separate;
  for (const std::vector<Tap>& taps : axis.phases) {
    for (const Tap tap : taps) separate.starts.push_back(tap.offset);
  }
  std::sort(separate.starts.begin(), separate.starts.end());
  separate.starts.erase(std::unique(separate.starts.begin(), separate.starts.end()), separate.starts.end());
  for (const int64_t offset : separate.starts) {
    const size_t copy = find_copy(shared, axis.source_step, offset);
    if (copy == shared.starts.size()) shared.starts.push_back(offset);
    shared.reach = std::max(shared.reach, (offset - shared.starts[copy]) / axis.source_step);
  }
  if (shared.reach == 0) return {shared};
  return {shared, separate};
}

/// How many zeros at the end of a whole row can also serve as those at the start of the next.
int64_t shared_padding(const Axis& axis, const Copies& copies) {
  const int64_t count = axis.positions() + copies.reach;
  int64_t shared = copies.reach;
  for (const int64_t start : copies.starts) {
    const Range inside = axis.inside(start, count);
    shared = std::min({shared, inside.begin, count - inside.end});
  }
  return shared;
}

/// The elements that the positions read, padding included.
Range reached(const Axis& axis, const Copies& copies, Range positions) {
  if (copies.starts.empty()) return {};
  return {positions.begin * axis.source_step + copies.starts.front(),
          (positions.end - 1 + copies.reach) * axis.source_step + copies.starts.back() + 1};
}

/// Whether staging `positions` writes over all that staging `held` wrote, and needs no padding of its own.
bool replaces(const Axis& axis, const Copies& copies, Range positions, Range held) {
  const Range read = reached(axis, copies, positions);
  return positions == held || (positions.size() >= held.size() && read.begin >= 0 && read.end <= axis.source_size);
}

}  // namespace

int64_t groups_to_stage(const Correlation& c) {
  const bool transposes = c.source.channel == 1 || c.target.channel == 1;
  const int64_t wanted =
      transposes ? ceil_div(16, std::min(c.inputs, c.outputs)) : 2048 / c.positions() / std::max(c.inputs, c.outputs);
  return std::clamp<int64_t>(wanted, 1, std::min<int64_t>(c.groups, 16));
}

Staging::Staging(const Correlation& correlation, const BoxWork& work)
    : rows_(correlation.rows),
      columns_(correlation.columns),
      source_(correlation.source),
      batch_(correlation.batch),
      channels_(work.channels) {
  double least_time = INFINITY;
  for (const Copies& rows : ways_to_copy(rows_)) {
    for (const Copies& columns : ways_to_copy(columns_)) consider(rows, columns, work, least_time);
  }
  image_boxes_ = ceil_div(batch_, shape_.images);
  row_boxes_ = ceil_div(rows_.positions(), shape_.rows);
  column_boxes_ = ceil_div(columns_.positions(), shape_.columns);
  // There is room for the last vector to run over. An odd number of cache lines spreads the planes over the sets.
  const int64_t used = (shape_.rows + row_copies_.reach) * row_pitch() + column_copies_.reach + lanes_ - 1;
  plane_size_ = round_up(used, 16) | 16;
  channel_size_ = plane_size_ * static_cast<int64_t>(row_copies_.starts.size() * column_copies_.starts.size());
}

void Staging::consider(const Copies& rows, const Copies& columns, const BoxWork& work, double& least_time) {
  const int64_t height = rows_.positions(), width = columns_.positions();
  const auto attempt = [&](const BoxShape& shape) {
    const double time = time_of(shape, rows, columns, work);
    if (time >= least_time) return;
    least_time = time;
    shape_ = shape;
    row_copies_ = rows;
    column_copies_ = columns;
  };
  const auto attempt_heights = [&](int64_t count, int64_t pitch) {
    const int64_t tallest = std::clamp<int64_t>(work.max_positions / count, 1, height);
    for (int64_t i = tallest; i > 0; i -= 1 + i / 32) attempt({1, i, count, pitch});
  };
  if (width <= work.max_positions) {
    const int64_t pitch = width + columns.reach - shared_padding(columns_, columns);
    const int64_t most = work.by_rows && width >= lanes_ ? 1 : std::min(batch_, work.max_positions / width / height);
    for (int64_t images = most; images > 1; images -= 1 + images / 32) {
      attempt({images, height, width, pitch});
    }
    attempt_heights(width, pitch);
  }
  for (int64_t count = 48; count < width && count <= work.max_positions; count += round_up(count / 8, 16)) {
    attempt_heights(count, count + columns.reach);
  }
}

double Staging::time_of(const BoxShape& shape, const Copies& rows, const Copies& columns, const BoxWork& work) const {
  const double planes = static_cast<double>(work.channels * rows.starts.size() * columns.starts.size());
  const int64_t element_step = columns_.source_step * source_.column;
  const bool transposes = source_.channel == 1 && work.channels >= 4;
  const double vector_copy = element_step <= 2 ? 4 : transposes ? 8 : 1.5 * static_cast<double>(lanes_);

  // Along each dimension there are some whole boxes and perhaps a smaller last one.
  struct Kind {
    int64_t size, count;
  };
  const auto kinds = [](int64_t total, int64_t size) {
    return std::array<Kind, 2>{{{size, total / size}, {total % size, total % size > 0}}};
  };
  double total = 0, longest = 0;
  for (const Kind images : kinds(batch_, shape.images)) {
    for (const Kind height : kinds(rows_.positions(), shape.rows)) {
      for (const Kind width : kinds(columns_.positions(), shape.columns)) {
        const int64_t count = images.count * height.count * width.count;
        if (count == 0) continue;
        const int64_t flat = ((height.size - 1) * shape.images + images.size - 1) * shape.pitch + width.size;
        const int64_t whole = flat / lanes_;
        const double vectors = work.by_rows
                                   ? height.size * ceil_div((images.size - 1) * shape.pitch + width.size, lanes_)
                                   : whole + std::min(1.0, flat % lanes_ * work.leftover_share);
        const double runs = planes * images.size * (height.size + rows.reach);
        const double time = vectors * work.per_vector + work.per_box +
                            runs * (4 + ceil_div(width.size + columns.reach, lanes_) * vector_copy);
        total += time * count;
        longest = std::max(longest, time);
      }
    }
  }
  // The planes should leave most of the L2 cache to the weights: it has 1 MiB with AVX-512, and often half without.
  const double bytes = planes * (shape.rows + rows.reach) * shape.images * shape.pitch * sizeof(float);
  const double excess = std::max(0.0, bytes / (lanes_ == 16 ? 400e3 : 250e3) - 1);
  // Threads finish up to a task apart.
  return (total + longest / work.tasks_per_box / 4) * (1 + 0.15 * excess);
}

Box Staging::box(int64_t index) const {
  return {piece(index / column_boxes_ / row_boxes_, shape_.images, batch_),
          piece(index / column_boxes_ % row_boxes_, shape_.rows, rows_.positions()),
          piece(index % column_boxes_, shape_.columns, columns_.positions())};
}

int64_t Staging::offset(Tap row, Tap column) const {
  const size_t i = find_copy(row_copies_, rows_.source_step, row.offset);
  const size_t j = find_copy(column_copies_, columns_.source_step, column.offset);
  return static_cast<int64_t>(i * column_copies_.starts.size() + j) * plane_size_ +
         (row.offset - row_copies_.starts[i]) / rows_.source_step * row_pitch() +
         (column.offset - column_copies_.starts[j]) / columns_.source_step;
}

Box Staging::source_of(const Box& box) const {
  const auto clipped = [](const Axis& axis, const Copies& copies, Range positions) -> Range {
    const Range read = reached(axis, copies, positions);
    return {std::clamp<int64_t>(read.begin, 0, axis.source_size), std::clamp<int64_t>(read.end, 0, axis.source_size)};
  };
  const Box source = {box.images, clipped(rows_, row_copies_, box.rows),
                      clipped(columns_, column_copies_, box.columns)};
  return source.positions() <= 2 * channel_size_ ? source : Box{};
}

void Staging::stage(const float* source, Range channels, const Box& box, Box& held, float* planes) const {
  if (box.images.size() != held.images.size() || !replaces(rows_, row_copies_, box.rows, held.rows) ||
      !replaces(columns_, column_copies_, box.columns, held.columns)) {
    std::memset(planes, 0, size() * sizeof(float));
  }
  held = box;
  source += box.images.begin * source_.image + channels.begin * source_.channel;
  for (const int64_t row_start : row_copies_.starts) {
    const int64_t top = box.rows.begin * rows_.source_step + row_start;
    const Range rows = rows_.inside(top, box.rows.size() + row_copies_.reach);
    for (const int64_t column_start : column_copies_.starts) {
      const int64_t left = box.columns.begin * columns_.source_step + column_start;
      const Range columns = columns_.inside(left, box.columns.size() + column_copies_.reach);
      if (rows.size() > 0 && columns.size() > 0) {
        copy_(source + (top + rows.begin * rows_.source_step) * source_.row +
                  (left + columns.begin * columns_.source_step) * source_.column,
              planes + rows.begin * row_pitch() + columns.begin,
              {{channels.size(), source_.channel, channel_size_},
               {box.images.size(), source_.image, pitch()},
               {rows.size(), rows_.source_step * source_.row, row_pitch()},
               {columns.size(), columns_.source_step * source_.column, 1}});
      }
      planes += plane_size_;
    }
  }
}

}  // namespace sorus::cpu::conv
