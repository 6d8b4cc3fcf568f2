// The check of a sparse argument's index arrays, whose lengths are already known to be right.
#ifndef KINA_CORE_STORAGE_H_
#define KINA_CORE_STORAGE_H_

#include "core/expression.h"
#include "core/report.h"
#include "core/table.h"

namespace kina {

// Whether the arrays of `table.stored[position]` are in range, consistent and in order. If order is all that
// they lack, `report.unsorted` is set to `position`.
bool check_storage(const Table& table, int64_t position, const Argument* arguments, Report& report);

// Whether it has the pattern that it shares. The other tensor must have passed `check_storage`.
bool check_pattern(const Table& table, int64_t position, const Argument* arguments, Report& report);

}  // namespace kina

#endif  // KINA_CORE_STORAGE_H_
