/* This rank's block of field.bin, for the C and C++ programs. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define GHOST_VALUE 7

static int rank;
static int rank_count;
static int step_count;
static int64_t shape[3];
static int64_t start[3];
static int64_t count[3];
static int64_t stride[3];
static float* padded_values; /* The block with one layer of ghost cells. */
static float* interior;      /* The first value that is not a ghost cell. */
static double write_seconds;

static void initialize_slab(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  step_count = atoi(argv[3]);
  for (int axis = 0; axis < 3; ++axis) shape[axis] = count[axis] = atoi(argv[4 + axis]);
  start[1] = shape[1] * rank * rank / (rank_count * rank_count);
  count[1] = shape[1] * (rank + 1) * (rank + 1) / (rank_count * rank_count) - start[1];
  stride[2] = 1;
  stride[1] = count[2] + 2;
  stride[0] = (count[1] + 2) * stride[1];
  const int64_t padded_count = (count[0] + 2) * stride[0];
  padded_values = (float*)malloc(padded_count * sizeof(float));
  interior = padded_values + stride[0] + stride[1] + 1;
  for (int64_t index = 0; index < padded_count; ++index) padded_values[index] = GHOST_VALUE;
}

static void load_step(int step) {
  FILE* file = fopen("field.bin", "rb");
  for (int64_t i = 0; i < count[0]; ++i) {
    fseek(file, ((step * shape[0] + i) * shape[1] + start[1]) * shape[2] * sizeof(float), SEEK_SET);
    for (int64_t j = 0; j < count[1]; ++j) {
      if (!fread(interior + i * stride[0] + j * stride[1], count[2] * sizeof(float), 1, file)) abort();
    }
  }
  fclose(file);
}

static void finalize_slab(void) {
  if (rank == 0) printf("%g\n", write_seconds / step_count);
  MPI_Finalize();
}
