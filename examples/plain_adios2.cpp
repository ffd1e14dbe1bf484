// The solver of reaction.cpp with standard ADIOS2 output. Only the config file decides whether the output is reduced.
//
//     mpiexec -n 2 plain_adios2 out.bp adios2.xml [SIZE [STEPS]]
#include <adios2.h>

#include <cstdio>

#include "gray_scott.hpp"

constexpr int kSubstepCount = 10;  // Solver steps between outputs.

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: plain_adios2 OUTPUT CONFIG [SIZE [STEPS]]\n", stderr);
    return 2;
  }
  MPI_Init(&argc, &argv);
  int rank;
  int rank_count;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  const size_t size = argc > 3 ? std::atoi(argv[3]) : 128;
  const int step_count = argc > 4 ? std::atoi(argv[4]) : 60;
  GrayScott solver(MPI_COMM_WORLD, rank, rank_count, size);
  const double start_time = MPI_Wtime();
  double write_seconds = 0;
  {
    adios2::ADIOS adios(argv[2], MPI_COMM_WORLD);
    adios2::IO io = adios.DeclareIO("output");
    const adios2::Dims start{size_t(solver.first_plane), 0, 0};
    const adios2::Dims count{size_t(solver.plane_count), size, size};
    auto v = io.DefineVariable<float>("v", {size, size, size}, start, count);
    auto time = io.DefineVariable<double>("time");
    adios2::Engine engine = io.Open(argv[1], adios2::Mode::Write);
    for (int step = 1; step <= step_count; ++step) {
      for (int substep = 0; substep < kSubstepCount; ++substep) solver.advance();
      write_seconds -= MPI_Wtime();
      engine.BeginStep();
      engine.Put(v, &solver.v[size * size]);
      if (rank == 0) engine.Put(time, double(step * kSubstepCount));
      engine.EndStep();
      write_seconds += MPI_Wtime();
    }
    engine.Close();
  }
  if (rank == 0) std::printf("Writing took %.1f%% of the time\n", 100 * write_seconds / (MPI_Wtime() - start_time));
  MPI_Finalize();
}
