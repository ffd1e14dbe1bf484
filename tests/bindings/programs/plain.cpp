#include <adios2.h>

#include "slab.h"

int main(int argc, char** argv) {
  initialize_slab(argc, argv);
  {
    const auto to_dims = [](const int64_t* values, int padding = 0) {
      return adios2::Dims{size_t(values[0] + padding), size_t(values[1] + padding), size_t(values[2] + padding)};
    };
    adios2::ADIOS adios(argv[2], MPI_COMM_WORLD);
    adios2::IO io = adios.DeclareIO("output");
    auto u = io.DefineVariable<float>("u", to_dims(shape), to_dims(start), to_dims(count));
    u.SetMemorySelection({{1, 1, 1}, to_dims(count, 2)});
    adios2::Engine engine = io.Open(argv[1], adios2::Mode::Write);
    for (int step = 0; step < step_count; ++step) {
      load_step(step);
      write_seconds -= MPI_Wtime();
      engine.BeginStep();
      engine.Put(u, padded_values);
      engine.EndStep();
      write_seconds += MPI_Wtime();
    }
    engine.Close();
  }
  finalize_slab();
}
