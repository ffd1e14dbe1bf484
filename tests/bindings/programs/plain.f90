program plain
  use adios2
  use slab
  implicit none
  type(adios2_adios) :: adios
  type(adios2_io) :: io
  type(adios2_variable) :: variable
  type(adios2_engine) :: engine
  real, allocatable :: interior(:, :, :)
  integer :: step

  call initialize_slab()
  call adios2_init(adios, trim(options), MPI_COMM_WORLD, status)
  call adios2_declare_io(io, adios, "output", status)
  call adios2_define_variable(variable, io, "u", adios2_type_real, 3, int(global_shape, 8), int(start, 8), &
                              int(local_shape, 8), adios2_constant_dims, status)
  call adios2_open(engine, io, trim(path), adios2_mode_write, status)
  do step = 0, step_count - 1
    call load_step(step)
    interior = u(1:local_shape(1), 1:local_shape(2), 1:local_shape(3))
    write_seconds = write_seconds - MPI_Wtime()
    call adios2_begin_step(engine, status)
    call adios2_put(engine, variable, interior, status)
    call adios2_end_step(engine, status)
    write_seconds = write_seconds + MPI_Wtime()
  end do
  call adios2_close(engine, status)
  call adios2_finalize(adios, status)
  call finalize_slab()
end program
