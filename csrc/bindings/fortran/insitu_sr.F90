! The Fortran binding, a wrapper of insitu_sr.h. See docs/linking.md.
!
! Axes are listed in Fortran order. A block may be any section, such as u(1:n, 1:m), and is not copied.
module insitu_sr
  use, intrinsic :: iso_c_binding
  use mpi_f08, only: MPI_Comm
  implicit none
  private
  public :: insitu_sr_error

  integer, parameter, public :: INSITU_SR_OK = 0, INSITU_SR_BAD_ARGUMENT = 1, INSITU_SR_IO_ERROR = 2, INSITU_SR_FAILED = 3
  integer(c_int), parameter :: UNKNOWN = 0, FLOAT32 = 1, FLOAT64 = 2, INT32 = 5, INT64 = 6, TEXT = 12

  type, public :: insitu_sr_writer
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure, private :: open_serial, open_mpi, open_f08, put_real32, put_real64, put_int32, put_int64
    procedure, private :: attribute_text, attribute_reals, attribute_integers
    generic :: open => open_serial, open_mpi, open_f08
    generic :: put => put_real32, put_real64, put_int32, put_int64
    generic :: attribute => attribute_text, attribute_reals, attribute_integers
    procedure :: begin_step, fail_step, end_step, bytes_written
    procedure :: close => close_writer
  end type

  type, bind(c) :: c_block
    type(c_ptr) :: data = c_null_ptr
    integer(c_int) :: type = UNKNOWN, ndim = 0
    type(c_ptr) :: count = c_null_ptr, stride = c_null_ptr, shape = c_null_ptr, start = c_null_ptr, stream = c_null_ptr
  end type

  interface
    integer(c_int) function c_open(handle, path, comm, options) bind(c, name="insitu_sr_open_fortran")
      import
      type(c_ptr), intent(out) :: handle
      character(kind=c_char), intent(in) :: path(*), options(*)
      integer(c_int), intent(in), optional :: comm
    end function
    integer(c_int) function c_attribute(handle, variable, key, type, values, count) bind(c, name="insitu_sr_attribute")
      import
      type(c_ptr), value :: handle, values
      character(kind=c_char), intent(in) :: variable(*), key(*)
      integer(c_int), value :: type, count
    end function
    integer(c_int) function c_begin_step(handle, time, lossless) bind(c, name="insitu_sr_begin_step")
      import
      type(c_ptr), value :: handle
      real(c_double), intent(in), optional :: time
      integer(c_int), value :: lossless
    end function
    integer(c_int) function c_put(handle, name, block, options) bind(c, name="insitu_sr_put")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*), options(*)
      type(c_block), intent(in) :: block
    end function
    subroutine c_fail_step(handle, cause) bind(c, name="insitu_sr_fail_step")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: cause(*)
    end subroutine
    integer(c_int) function c_end_step(handle) bind(c, name="insitu_sr_end_step")
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function c_bytes_written(handle, byte_count) bind(c, name="insitu_sr_bytes_written")
      import
      type(c_ptr), value :: handle
      integer(c_int64_t), intent(out) :: byte_count
    end function
    integer(c_int) function c_close(handle) bind(c, name="insitu_sr_close")
      import
      type(c_ptr), value :: handle
    end function
    type(c_ptr) function c_error() bind(c, name="insitu_sr_error")
      import
    end function
    integer(c_size_t) function strlen(chars) bind(c)
      import
      type(c_ptr), value :: chars
    end function
    integer(c_int) function c_report_invalid_argument(handle, cause) bind(c, name="insitu_sr_report_invalid_argument")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: cause(*)
    end function
  end interface

contains

  ! Returns `string` without trailing blanks and with a terminating null character. An absent `string` is empty.
  function to_c_string(string) result(chars)
    character(*), intent(in), optional :: string
    character(:, c_char), allocatable :: chars
    chars = c_null_char
    if (present(string)) chars = trim(string) // c_null_char
  end function

  function insitu_sr_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: chars(:)
    call c_f_pointer(c_error(), chars, [strlen(c_error())])
    message = transfer(chars, repeat(" ", size(chars)))
  end function

  subroutine open_serial(self, path, status, options)
    class(insitu_sr_writer), intent(out) :: self
    character(*), intent(in) :: path
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    status = c_open(self%handle, to_c_string(path), options="order=fortran " // to_c_string(options))
  end subroutine

  subroutine open_mpi(self, path, comm, status, options)
    class(insitu_sr_writer), intent(out) :: self
    character(*), intent(in) :: path
    integer, intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    status = c_open(self%handle, to_c_string(path), int(comm, c_int), "order=fortran " // to_c_string(options))
  end subroutine

  subroutine open_f08(self, path, comm, status, options)
    class(insitu_sr_writer), intent(out) :: self
    character(*), intent(in) :: path
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    call self%open_mpi(path, comm%MPI_VAL, status, options)
  end subroutine

  subroutine attribute_text(self, variable, key, value, status)
    class(insitu_sr_writer), intent(in) :: self
    character(*), intent(in) :: variable, key, value
    integer, intent(out) :: status
    character(len_trim(value) + 1, c_char), target :: chars
    type(c_ptr), target :: item
    chars = to_c_string(value)
    item = c_loc(chars)
    status = c_attribute(self%handle, to_c_string(variable), to_c_string(key), TEXT, c_loc(item), 1)
  end subroutine

  subroutine attribute_reals(self, variable, key, values, status)
    class(insitu_sr_writer), intent(in) :: self
    character(*), intent(in) :: variable, key
    real(c_double), intent(in), contiguous, target :: values(..)
    integer, intent(out) :: status
    status = c_attribute(self%handle, to_c_string(variable), to_c_string(key), FLOAT64, c_loc(values), size(values))
  end subroutine

  subroutine attribute_integers(self, variable, key, values, status)
    class(insitu_sr_writer), intent(in) :: self
    character(*), intent(in) :: variable, key
    integer(c_int32_t), intent(in), contiguous, target :: values(..)
    integer, intent(out) :: status
    status = c_attribute(self%handle, to_c_string(variable), to_c_string(key), INT32, c_loc(values), size(values))
  end subroutine

  subroutine begin_step(self, status, time, lossless)
    class(insitu_sr_writer), intent(in) :: self
    integer, intent(out) :: status
    real(c_double), intent(in), optional :: time
    logical, intent(in), optional :: lossless
    integer(c_int) :: lossless_flag
    lossless_flag = 0
    if (present(lossless)) lossless_flag = merge(1, 0, lossless)
    status = c_begin_step(self%handle, time, lossless_flag)
  end subroutine

  subroutine put_real32(self, name, block, status, shape, start, options)
    real(c_float), intent(in), target :: block(..)
    integer(c_int), parameter :: type_code = FLOAT32
#include "put.inc"
  end subroutine

  subroutine put_real64(self, name, block, status, shape, start, options)
    real(c_double), intent(in), target :: block(..)
    integer(c_int), parameter :: type_code = FLOAT64
#include "put.inc"
  end subroutine

  subroutine put_int32(self, name, block, status, shape, start, options)
    integer(c_int32_t), intent(in), target :: block(..)
    integer(c_int), parameter :: type_code = INT32
#include "put.inc"
  end subroutine

  subroutine put_int64(self, name, block, status, shape, start, options)
    integer(c_int64_t), intent(in), target :: block(..)
    integer(c_int), parameter :: type_code = INT64
#include "put.inc"
  end subroutine

  ! `addresses` holds the address of the first value, and then that of its neighbour along each axis.
  integer function put_strided(self, name, type_code, value_size, addresses, count, shape, start, options) result(status)
    class(insitu_sr_writer), intent(in) :: self
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: type_code, value_size
    type(c_ptr), intent(in) :: addresses(0:)
    integer(c_int64_t), intent(in) :: count(:)
    integer, intent(in), optional :: shape(:), start(:)
    character(*), intent(in), optional :: options
    integer, parameter :: COUNT_COLUMN = 1, STRIDE_COLUMN = 2, SHAPE_COLUMN = 3, START_COLUMN = 4
    ! The extra row gives each column an address even for a scalar.
    integer(c_int64_t), target :: table(size(count) + 1, 4)
    type(c_block) :: descriptor
    integer(c_intptr_t) :: first_address
    logical :: are_lengths_valid
    integer :: ndim, axis

    ndim = size(count)
    descriptor = c_block(addresses(0), type_code, ndim, c_loc(table(1, COUNT_COLUMN)), c_loc(table(1, STRIDE_COLUMN)))
    table(:ndim, COUNT_COLUMN) = count
    first_address = transfer(addresses(0), first_address)
    do axis = 1, ndim
      table(axis, STRIDE_COLUMN) = (transfer(addresses(axis), first_address) - first_address) / value_size
    end do
    are_lengths_valid = .true.
    if (present(shape)) call store_column(shape, SHAPE_COLUMN, descriptor%shape)
    if (present(start)) call store_column(start, START_COLUMN, descriptor%start)
    if (are_lengths_valid) then
      status = c_put(self%handle, to_c_string(name), descriptor, to_c_string(options))
    else
      status = c_report_invalid_argument(self%handle, &
        to_c_string("the shape and start of '" // trim(name) // "' need one entry for each axis"))
    end if
  contains
    subroutine store_column(values, column, address)
      integer, intent(in) :: values(:), column
      type(c_ptr), intent(out) :: address
      are_lengths_valid = are_lengths_valid .and. size(values) == ndim
      if (are_lengths_valid) table(:ndim, column) = values
      address = c_loc(table(1, column))
    end subroutine
  end function

  subroutine fail_step(self, cause)
    class(insitu_sr_writer), intent(in) :: self
    character(*), intent(in) :: cause
    call c_fail_step(self%handle, to_c_string(cause))
  end subroutine

  subroutine end_step(self, status)
    class(insitu_sr_writer), intent(in) :: self
    integer, intent(out) :: status
    status = c_end_step(self%handle)
  end subroutine

  subroutine bytes_written(self, byte_count, status)
    class(insitu_sr_writer), intent(in) :: self
    integer(c_int64_t), intent(out) :: byte_count
    integer, intent(out) :: status
    status = c_bytes_written(self%handle, byte_count)
  end subroutine

  subroutine close_writer(self, status)
    class(insitu_sr_writer), intent(inout) :: self
    integer, intent(out) :: status
    status = c_close(self%handle)
    self%handle = c_null_ptr
  end subroutine
end module
