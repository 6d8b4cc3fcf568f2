// The check of a call against a signature. Generated code trusts whatever passes it.
#ifndef KINA_CORE_CHECK_H_
#define KINA_CORE_CHECK_H_

#include "core/expression.h"
#include "core/report.h"
#include "core/table.h"

namespace kina {

constexpr int64_t kNotGiven = INT64_MIN;

// `given` has, for each dimension, the value that the caller named or kNotGiven. Either fills `dims` and
// returns true, or explains the first thing that is wrong.
bool check(const Table& table, const Argument* arguments, const int64_t* given, int64_t* dims,
           Report& report);

// Writes how the refusal of an argument begins.
template <typename Type>
Report& expected(const Table& table, const Type& type, Report& report) {
  return report << "argument `" << table.text(type.path) << "` of " << table.text(table.name) << ": expected "
                << table.text(type.text);
}

}  // namespace kina

#endif  // KINA_CORE_CHECK_H_
