// The check that an argument is zero wherever its declared structure says so.
#ifndef KINA_CORE_STRUCTURE_H_
#define KINA_CORE_STRUCTURE_H_

#include "core/expression.h"
#include "core/report.h"
#include "core/table.h"

namespace kina {

// The argument's shape, and its index arrays if it is sparse, must have passed their checks.
bool check_structure(const Table& table, const Structure& structure, const Argument* arguments,
                     const int64_t* dims, Report& report);

}  // namespace kina

#endif  // KINA_CORE_STRUCTURE_H_
