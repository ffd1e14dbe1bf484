// The Gray-Scott reaction-diffusion model in a periodic cube, decomposed into slabs along the first axis.
#pragma once

#include <mpi.h>

#include <cmath>
#include <cstdint>
#include <vector>

class GrayScott {
 public:
  const std::int64_t size;         // The edge of the cube.
  const std::int64_t first_plane;  // Of this rank's slab.
  const std::int64_t plane_count;
  // The concentrations, with a ghost plane at either end.
  std::vector<float> u;
  std::vector<float> v;

  GrayScott(MPI_Comm comm, int rank, int rank_count, std::int64_t edge)
      : size(edge),
        first_plane(edge * rank / rank_count),
        plane_count(edge * (rank + 1) / rank_count - first_plane),
        u((plane_count + 2) * edge * edge, 1),
        v(u.size()),
        next_u_(u),
        next_v_(v),
        comm_(comm),
        lower_rank_((rank + rank_count - 1) % rank_count),
        upper_rank_((rank + 1) % rank_count) {
    for (std::int64_t index = 0; index < plane_count * size * size; ++index) {
      const auto wave = [&](std::int64_t x, int wavenumber) {
        return std::sin(6.283185 * wavenumber * (x % size) / size);
      };
      const std::int64_t i = first_plane + index / (size * size);
      const std::int64_t j = index / size;
      const double seed = wave(i + 2 * index, 1) + wave(j - i + size, 2) + wave(index + j, 3) + wave(i, 3);
      if (seed > 2.6) {
        u[size * size + index] = 0.25f;
        v[size * size + index] = 0.33f;
      }
    }
  }

  void advance() {
    constexpr float kDiffusion = 0.15f;
    constexpr float kFeed = 0.03f;
    constexpr float kKill = 0.058f;
    exchange_ghost_planes(u);
    exchange_ghost_planes(v);
    const std::int64_t n = size;
    for (std::int64_t row = n; row < (plane_count + 1) * n; ++row) {
      const std::int64_t north = (row % n == n - 1 ? 1 - n : 1) * n;
      const std::int64_t south = (row % n == 0 ? n - 1 : -1) * n;
      for (std::int64_t k = 0, index = row * n; k < n; ++k, ++index) {
        const auto laplacian = [&](const std::vector<float>& field) {
          const float row_neighbours = field[k ? index - 1 : index + n - 1] + field[k + 1 < n ? index + 1 : index - k];
          return row_neighbours + field[index + north] + field[index + south] + field[index - n * n] +
                 field[index + n * n] - 6 * field[index];
        };
        const float reaction = u[index] * v[index] * v[index];
        next_u_[index] = u[index] + kDiffusion * laplacian(u) - reaction + kFeed * (1 - u[index]);
        const float next = v[index] + kDiffusion / 2 * laplacian(v) + reaction - (kFeed + kKill) * v[index];
        next_v_[index] = next > 1e-12f ? next : 0;  // This avoids slow subnormal values.
      }
    }
    u.swap(next_u_);
    v.swap(next_v_);
  }

 private:
  void exchange_ghost_planes(std::vector<float>& field) const {
    const int plane_size = size * size;
    MPI_Sendrecv(&field[plane_count * plane_size], plane_size, MPI_FLOAT, upper_rank_, 0, &field[0], plane_size,
                 MPI_FLOAT, lower_rank_, 0, comm_, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&field[plane_size], plane_size, MPI_FLOAT, lower_rank_, 1, &field[(plane_count + 1) * plane_size],
                 plane_size, MPI_FLOAT, upper_rank_, 1, comm_, MPI_STATUS_IGNORE);
  }

  std::vector<float> next_u_;
  std::vector<float> next_v_;
  MPI_Comm comm_;
  int lower_rank_;
  int upper_rank_;
};
