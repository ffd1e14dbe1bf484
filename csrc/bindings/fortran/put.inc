! The body of `put` for each type. Fortran does not expose a section's strides, so they are computed from addresses.
class(insitu_sr_writer), intent(in) :: self
character(*), intent(in) :: name
integer, intent(out) :: status
integer, intent(in), optional :: shape(:), start(:)
character(*), intent(in), optional :: options
integer, parameter :: MAX_AXES = 5
type(c_ptr) :: addresses(0:MAX_AXES)
integer(c_int64_t) :: count(rank(block))
integer :: axis, other_axis
integer :: i(MAX_AXES)  ! The subscripts of the first value's neighbour along `axis`.

if (rank(block) > MAX_AXES) then
  status = c_report_invalid_argument(self%handle, to_c_string("'" // trim(name) // "' has more than 5 axes"))
  return
end if
count = [(size(block, axis, c_int64_t), axis = 1, rank(block))]
addresses = c_null_ptr
do axis = 0, merge(rank(block), -1, all(count > 0))
  i = 1
  i(:rank(block)) = [(merge(2, 1, other_axis == axis .and. count(other_axis) > 1), other_axis = 1, rank(block))]
  select rank (block)
  rank (0)
    addresses(axis) = c_loc(block)
  rank (1)
    addresses(axis) = c_loc(block(i(1)))
  rank (2)
    addresses(axis) = c_loc(block(i(1), i(2)))
  rank (3)
    addresses(axis) = c_loc(block(i(1), i(2), i(3)))
  rank (4)
    addresses(axis) = c_loc(block(i(1), i(2), i(3), i(4)))
  rank (5)
    addresses(axis) = c_loc(block(i(1), i(2), i(3), i(4), i(5)))
  end select
end do
status = put_strided(self, name, type_code, storage_size(block) / 8, addresses, count, shape, start, options)
