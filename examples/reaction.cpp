// A C++ solver that writes a run: mpiexec -n 2 reaction run.bp [SIZE [STEPS]]
#include <cstdio>
#include <insitu_sr.hpp>

#include "gray_scott.hpp"

constexpr int kSubstepCount = 10;  // Solver steps between outputs.

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank;
  int rank_count;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  const std::int64_t size = argc > 2 ? std::atoi(argv[2]) : 128;
  const int step_count = argc > 3 ? std::atoi(argv[3]) : 60;
  GrayScott solver(MPI_COMM_WORLD, rank, rank_count, size);
  const double start_time = MPI_Wtime();
  double write_seconds = 0;
  int exit_status = 0;
  try {
    insitu_sr::Writer writer(argc > 1 ? argv[1] : "run.bp", MPI_COMM_WORLD, "psnr=60 periodic");
    const insitu_sr::Block slab{
        .count = {solver.plane_count, size, size}, .shape = {size, size, size}, .start = {solver.first_plane, 0, 0}};
    for (int step = 1; step <= step_count; ++step) {
      for (int substep = 0; substep < kSubstepCount; ++substep) solver.advance();
      write_seconds -= MPI_Wtime();
      writer.step(step * kSubstepCount, [&] { writer.put("v", &solver.v[size * size], slab); });
      write_seconds += MPI_Wtime();
    }
    writer.close();
    if (rank == 0) std::printf("Writing took %.1f%% of the time\n", 100 * write_seconds / (MPI_Wtime() - start_time));
  } catch (const insitu_sr::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    exit_status = 1;
  }
  MPI_Finalize();
  return exit_status;
}
