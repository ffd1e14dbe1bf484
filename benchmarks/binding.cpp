// Writes field.bin, whose steps have ghost cells, and prints the median seconds of a step. See interfaces.py.
//
//     benchmark_binding c|plugin OPTIONS_OR_CONFIG float32|float64 NDIM EDGE GHOSTS
#include <adios2.h>
#include <insitu_sr.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <iostream>

template <class T>
void time_steps(const std::string& binding, const char* options, int ndim, size_t edge, size_t ghost_width) {
  std::vector<int64_t> count(ndim, edge);
  std::vector<int64_t> stride(ndim, 1);
  for (int axis = ndim - 1; axis > 0; --axis) stride[axis - 1] = stride[axis] * (edge + 2 * ghost_width);
  std::vector<T> padded(stride[0] * (edge + 2 * ghost_width));
  const auto print_median_time = [&](const std::function<void()>& write_step) {
    std::vector<double> times;
    for (std::ifstream input("field.bin");
         input.read(reinterpret_cast<char*>(padded.data()), padded.size() * sizeof(T));) {
      const double start_time = MPI_Wtime();
      write_step();
      times.push_back(MPI_Wtime() - start_time);
    }
    std::sort(times.begin(), times.end());
    std::cout << times.at(times.size() / 2) << '\n';
  };
  if (binding == "c") {
    const T* interior = padded.data();
    for (const int64_t axis_stride : stride) interior += ghost_width * axis_stride;
    const auto type = sizeof(T) == 4 ? INSITU_SR_FLOAT32 : INSITU_SR_FLOAT64;
    const insitu_sr_block block{interior, type, ndim, count.data(), stride.data(), nullptr, nullptr, nullptr};
    insitu_sr_writer* writer;
    if (insitu_sr_open(&writer, "c.bp", MPI_COMM_WORLD, options)) throw std::runtime_error(insitu_sr_error());
    print_median_time([&] {
      insitu_sr_begin_step(writer, nullptr, 0);
      insitu_sr_put(writer, "u", &block, nullptr);
      if (insitu_sr_end_step(writer)) throw std::runtime_error(insitu_sr_error());
    });
    insitu_sr_close(writer);
    return;
  }
  adios2::ADIOS adios(options, MPI_COMM_WORLD);
  adios2::IO io = adios.DeclareIO("output");
  auto u = io.DefineVariable<T>("u", adios2::Dims(ndim, edge), adios2::Dims(ndim), adios2::Dims(ndim, edge));
  if (ghost_width) u.SetMemorySelection({adios2::Dims(ndim, ghost_width), adios2::Dims(ndim, edge + 2 * ghost_width)});
  adios2::Engine engine = io.Open("plugin.bp", adios2::Mode::Write);
  print_median_time([&] {
    engine.BeginStep();
    engine.Put(u, padded.data());
    engine.EndStep();
  });
  engine.Close();
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const auto run_benchmark = std::string(argv[3]) == "float32" ? time_steps<float> : time_steps<double>;
  run_benchmark(argv[1], argv[2], std::stoi(argv[4]), std::stoul(argv[5]), std::stoul(argv[6]));
  MPI_Finalize();
}
