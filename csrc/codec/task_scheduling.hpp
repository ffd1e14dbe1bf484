// Chooses the level at which nested work runs in parallel: blocks, their parts, their fields or their tile groups.
#pragma once

#include <string>

#include "core/parallel.hpp"

namespace insitu {

// A tile group has at most this many points.
constexpr Index kTileGroupSize = 1 << 18;
// As an `inner_task_count`, it keeps the outer tasks on the calling thread.
constexpr Index kSequential = std::numeric_limits<Index>::max();

// Parses the `value` of the threads option: a count, or "auto" for the cores that the calling thread may run on.
int parse_thread_count(const std::string& value);

// Calls task(index) for each index below `task_count`. Each call can itself occupy `inner_task_count` threads. Only one
// level runs in parallel: this one, unless the inner one balances the threads better.
void run_outer_tasks(Index task_count, Index inner_task_count, const std::function<void(Index)>& task);

}  // namespace insitu
