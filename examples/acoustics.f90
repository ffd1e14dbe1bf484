! A Fortran solver that writes a run: a pulse of sound that passes through a lens, in a box with zero pressure on its boundary.
!
!     mpiexec -n 2 acoustics run.bp [SIZE [STEPS]]
program acoustics
  use mpi_f08
  use insitu_sr
  implicit none
  integer, parameter :: substep_count = 10
  real, allocatable :: p(:, :, :), rate(:, :, :), speed_squared(:, :, :)
  type(insitu_sr_writer) :: writer
  character(4096) :: path
  integer :: n, m  ! The edge of the cube, and the number of planes on this rank.
  integer :: step_count, rank, rank_count, first_plane, i, j, k, step, substep, status, close_status
  double precision :: write_seconds, start_time

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, rank_count)
  call get_command_argument(1, path)
  n = parse_argument(2, 128)
  step_count = parse_argument(3, 60)
  first_plane = n * rank / rank_count
  m = n * (rank + 1) / rank_count - first_plane
  allocate (p(0:n + 1, 0:n + 1, 0:m + 1), rate(n, n, m), speed_squared(n, n, m), source=0.0)
  do concurrent (i = 1:n, j = 1:n, k = 1:m)
    p(i, j, k) = exp(-min(100 * sum(([i, j, first_plane + k] / real(n) - [0.3, 0.4, 0.35])**2), 30.0))
    speed_squared(i, j, k) = 0.05 - 0.03 * exp(-min(30 * sum(([i, j, first_plane + k] / real(n) - 0.6)**2), 30.0))
  end do

  write_seconds = 0
  start_time = MPI_Wtime()
  call writer%open(path, MPI_COMM_WORLD, status, "psnr=50")
  if (status == INSITU_SR_OK) call writer%attribute("pressure", "units", "Pa", status)
  do step = 1, step_count
    if (status /= INSITU_SR_OK) exit
    do substep = 1, substep_count
      call advance_solver()
    end do
    write_seconds = write_seconds - MPI_Wtime()
    call writer%begin_step(status, time=dble(step * substep_count))
    call writer%put("pressure", p(1:n, 1:n, 1:m), status, shape=[n, n, n], start=[0, 0, first_plane])
    call writer%end_step(status)  ! This fails on every rank if any call in the step has failed.
    write_seconds = write_seconds + MPI_Wtime()
  end do
  if (status /= INSITU_SR_OK) print "(a)", insitu_sr_error()
  call writer%close(close_status)
  if (rank == 0) print "(a, f0.1, a)", "Writing took ", &
    100 * write_seconds / (MPI_Wtime() - start_time), "% of the time"
  call MPI_Finalize()
  if (status /= INSITU_SR_OK .or. close_status /= INSITU_SR_OK) stop 1

contains

  integer function parse_argument(argument_index, default_value)
    integer, intent(in) :: argument_index, default_value
    character(20) :: text
    parse_argument = default_value
    call get_command_argument(argument_index, text)
    if (text /= "") read (text, *) parse_argument
  end function

  subroutine advance_solver()
    integer :: lower_rank, upper_rank, plane_size
    lower_rank = merge(rank - 1, MPI_PROC_NULL, rank > 0)
    upper_rank = merge(rank + 1, MPI_PROC_NULL, rank < rank_count - 1)
    plane_size = (n + 2)**2
    call MPI_Sendrecv(p(:, :, m), plane_size, MPI_REAL, upper_rank, 0, p(:, :, 0), plane_size, MPI_REAL, &
                      lower_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(p(:, :, 1), plane_size, MPI_REAL, lower_rank, 1, p(:, :, m + 1), plane_size, MPI_REAL, &
                      upper_rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    rate = rate + speed_squared * (p(0:n - 1, 1:n, 1:m) + p(2:, 1:n, 1:m) + p(1:n, 0:n - 1, 1:m) + p(1:n, 2:, 1:m) &
                                   + p(1:n, 1:n, 0:m - 1) + p(1:n, 1:n, 2:) - 6 * p(1:n, 1:n, 1:m))
    p(1:n, 1:n, 1:m) = p(1:n, 1:n, 1:m) + rate
  end subroutine
end program
