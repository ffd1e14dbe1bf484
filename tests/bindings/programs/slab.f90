! This rank's block of field.bin, for the Fortran programs, which see its axes reversed.
module slab
  use mpi
  implicit none
  integer :: rank, rank_count, step_count, global_shape(3), start(3), local_shape(3), status
  character(4096) :: path, options
  real, allocatable :: u(:, :, :)
  double precision :: write_seconds = 0
contains
  integer function parse_argument(argument_index)
    integer, intent(in) :: argument_index
    character(20) :: text
    call get_command_argument(argument_index, text)
    read (text, *) parse_argument
  end function

  subroutine initialize_slab()
    call MPI_Init(status)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
    call MPI_Comm_size(MPI_COMM_WORLD, rank_count, status)
    call get_command_argument(1, path)
    call get_command_argument(2, options)
    step_count = parse_argument(3)
    global_shape = [parse_argument(6), parse_argument(5), parse_argument(4)]
    start = [0, global_shape(2) * rank**2 / rank_count**2, 0]
    local_shape = [global_shape(1), global_shape(2) * (rank + 1)**2 / rank_count**2 - start(2), global_shape(3)]
    allocate (u(0:local_shape(1) + 1, 0:local_shape(2) + 1, 0:local_shape(3) + 1), source=7.0)
  end subroutine

  subroutine load_step(step)
    integer, intent(in) :: step
    integer :: file_unit, j, k
    open (newunit=file_unit, file="field.bin", access="stream", action="read")
    do k = 1, local_shape(3)
      read (file_unit, pos=1 + 4_8 * global_shape(1) * ((int(step, 8) * global_shape(3) + k - 1) * global_shape(2) + start(2)))
      do j = 1, local_shape(2)
        read (file_unit) u(1:local_shape(1), j, k)
      end do
    end do
    close (file_unit)
  end subroutine

  subroutine finalize_slab()
    if (rank == 0) print *, write_seconds / step_count
    call MPI_Finalize(status)
  end subroutine
end module
