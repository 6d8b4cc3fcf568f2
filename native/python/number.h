// The quick way from a Python number to an element.
#ifndef KINA_PYTHON_NUMBER_H_
#define KINA_PYTHON_NUMBER_H_

#include <nanobind/nanobind.h>

#include "core/table.h"

namespace kina {

// Writes a plain bool, int or float that obviously fits as one element. False for everything else, which is
// left to kina_runtime.values to convert or refuse.
bool store_number(nanobind::handle value, Element element, void* storage);

}  // namespace kina

#endif  // KINA_PYTHON_NUMBER_H_
