/* Writes an insitu-sr run from an MPI simulation. See docs/linking.md.
 *
 * Opening, ending a step and closing are collective. No function aborts: each returns a status, and
 * insitu_sr_error() has the message. Options are text such as "scale=4 periodic=0,1", or NULL. */
#ifndef INSITU_SR_H
#define INSITU_SR_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum { INSITU_SR_OK, INSITU_SR_BAD_ARGUMENT, INSITU_SR_IO_ERROR, INSITU_SR_FAILED } insitu_sr_status;

typedef enum {
  INSITU_SR_FLOAT32 = 1,
  INSITU_SR_FLOAT64,
  INSITU_SR_INT8,
  INSITU_SR_INT16,
  INSITU_SR_INT32,
  INSITU_SR_INT64,
  INSITU_SR_UINT8,
  INSITU_SR_UINT16,
  INSITU_SR_UINT32,
  INSITU_SR_UINT64,
  INSITU_SR_BOOL,
  INSITU_SR_TEXT /* a const char*, for attributes only */
} insitu_sr_type;

typedef struct {
  const void* data; /* the block's first value, past any ghost cells, on the host or on a CUDA device */
  insitu_sr_type type;
  int ndim; /* 0 for a scalar */
  const int64_t* count;
  const int64_t* stride; /* in values; NULL if the block is contiguous */
  const int64_t* shape;  /* of the global grid; NULL if it equals count */
  const int64_t* start;  /* of the block in the grid, from 0 */
  void* stream;          /* the cudaStream_t that writes the block */
} insitu_sr_block;

typedef struct insitu_sr_writer insitu_sr_writer;

/* Opens the run at `path` and stores its handle in `*writer`. If `comm` is MPI_COMM_NULL, the writer is serial and
 * never calls MPI. */
insitu_sr_status insitu_sr_open(insitu_sr_writer** writer, const char* path, MPI_Comm comm, const char* options);

/* Sets the attribute `key` of `variable`, before that variable's first put. If `variable` is NULL, it sets an attribute
 * of the run, before the first step ends. `values` holds `count` items of `type`; more than one form a list. */
insitu_sr_status insitu_sr_attribute(insitu_sr_writer* writer, const char* variable, const char* key,
                                     insitu_sr_type type, const void* values, int count);

/* Opens a step. If `time` is NULL, the step's index is its time. If `lossless` is not 0, the step is stored bit for
 * bit. */
insitu_sr_status insitu_sr_begin_step(insitu_sr_writer* writer, const double* time, int lossless);

/* Adds `block` of the variable `name` to the open step. The caller may modify the data once this returns. */
insitu_sr_status insitu_sr_put(insitu_sr_writer* writer, const char* name, const insitu_sr_block* block,
                               const char* options);

/* Makes the open step fail when it ends, with `cause` as the error message. */
void insitu_sr_fail_step(insitu_sr_writer* writer, const char* cause);

/* Writes the open step. If any call has failed on any rank since the previous step, this fails on all ranks, and the
 * step is discarded. An asynchronous writer writes the step by the next end_step or close, which reports its error. */
insitu_sr_status insitu_sr_end_step(insitu_sr_writer* writer);

/* Stores the size of the files that `writer` has written so far, for all ranks together, in `*byte_count`. With
 * disk=false, it is the size of the records that were streamed. It is not collective. */
insitu_sr_status insitu_sr_bytes_written(const insitu_sr_writer* writer, int64_t* byte_count);

/* Closes the run and frees `writer`, even on failure. Call it before MPI_Finalize. */
insitu_sr_status insitu_sr_close(insitu_sr_writer* writer);

/* Returns the message of this thread's last failure. */
const char* insitu_sr_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
