#include <insitu_sr.hpp>

#include "slab.h"

int main(int argc, char** argv) {
  initialize_slab(argc, argv);
  {
    insitu_sr::Writer writer(argv[1], MPI_COMM_WORLD, argv[2]);
    writer.attribute("u", "spacing", std::vector{1.0, 2.0, 3.0});
    writer.attribute("u", "units", "\"µm\"");
    writer.attribute("", "ranks", std::vector{rank_count});
    const insitu_sr::Block block{{count, count + 3}, {stride, stride + 3}, {shape, shape + 3}, {start, start + 3}};
    for (int step = 0; step < step_count; ++step) {
      load_step(step);
      write_seconds -= MPI_Wtime();
      try {
        writer.step(step / 2.0, [&] {
          writer.put("u", interior, block);
          writer.put("step", &step);
          if (argc > 7 && step == 1 && rank == rank_count - 1) throw std::runtime_error("the solver blew up");
        });
      } catch (const std::exception& error) {
        fprintf(stderr, "rank %d: %s\n", rank, error.what());
      }
      write_seconds += MPI_Wtime();
    }
    if (writer.bytes_written() <= 0) fprintf(stderr, "no bytes were written\n");
  }
  finalize_slab();
}
