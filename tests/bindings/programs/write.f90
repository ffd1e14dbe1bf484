program write
  use, intrinsic :: iso_fortran_env, only: int64
  use insitu_sr
  use slab
  implicit none
  type(insitu_sr_writer) :: writer
  integer :: step
  integer(int64) :: byte_count

  call initialize_slab()
  call writer%open(path, MPI_COMM_WORLD, status, options)
  call writer%attribute("u", "spacing", [3d0, 2d0, 1d0], status)
  call writer%attribute("u", "units", '"µm"', status)
  call writer%attribute("", "ranks", rank_count, status)
  do step = 0, step_count - 1
    call load_step(step)
    write_seconds = write_seconds - MPI_Wtime()
    call writer%begin_step(status, time=step / 2d0)
    call writer%put("u", u(1:local_shape(1), 1:local_shape(2), 1:local_shape(3)), status, global_shape, start)
    call writer%put("step", step, status)
    if (command_argument_count() > 6 .and. step == 1 .and. rank == rank_count - 1) then
      call writer%put("v", u, status, global_shape(:2))  ! The shape has too few axes.
    end if
    call writer%end_step(status)
    if (status /= INSITU_SR_OK) write (0, "(a, i0, 2a)") "rank ", rank, ": ", insitu_sr_error()
    write_seconds = write_seconds + MPI_Wtime()
  end do
  call writer%bytes_written(byte_count, status)
  if (byte_count <= 0) write (0, "(a)") "no bytes were written"
  call writer%close(status)
  call finalize_slab()
end program
