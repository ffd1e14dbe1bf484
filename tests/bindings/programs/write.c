#include <insitu_sr.h>
#include <string.h>

#include "slab.h"

/* Prints the error if `status` is a failure. Returns `status`. */
static int report_status(insitu_sr_status status) {
  if (status) fprintf(stderr, "rank %d, status %d: %s\n", rank, status, insitu_sr_error());
  return status;
}

int main(int argc, char** argv) {
  initialize_slab(argc, argv);
  insitu_sr_writer* writer;
  if (report_status(insitu_sr_open(&writer, argv[1], MPI_COMM_WORLD, argv[2]))) {
    finalize_slab();
    return 1;
  }
  const double spacing[] = {1, 2, 3};
  const char* units = "\"µm\"";
  report_status(insitu_sr_attribute(writer, "u", "spacing", INSITU_SR_FLOAT64, spacing, 3));
  report_status(insitu_sr_attribute(writer, "u", "units", INSITU_SR_TEXT, &units, 1));
  report_status(insitu_sr_attribute(writer, NULL, "ranks", INSITU_SR_INT32, &rank_count, 1));
  for (int step = 0; step < step_count; ++step) {
    load_step(step);
    const double time = step / 2.0;
    const int inject_error = argc > 7 && strcmp(argv[7], "inject_error") == 0 && step == 1 && rank == rank_count - 1;
    const insitu_sr_block block = {
        inject_error ? NULL : interior, INSITU_SR_FLOAT32, 3, count, stride, shape, start, NULL};
    const insitu_sr_block step_scalar = {.data = &step, .type = INSITU_SR_INT32};
    write_seconds -= MPI_Wtime();
    insitu_sr_begin_step(writer, &time, 0);
    insitu_sr_put(writer, "u", &block, NULL);
    insitu_sr_put(writer, "step", &step_scalar, "lossless");
    report_status(insitu_sr_end_step(writer));
    write_seconds += MPI_Wtime();
  }
  int64_t byte_count = 0;
  report_status(insitu_sr_bytes_written(writer, &byte_count));
  if (byte_count <= 0) fprintf(stderr, "no bytes were written\n");
  if (argc > 7 && strcmp(argv[7], "finalize_first") == 0) {
    finalize_slab();
    return report_status(insitu_sr_close(writer));
  }
  const int status = report_status(insitu_sr_close(writer));
  finalize_slab();
  return status;
}
