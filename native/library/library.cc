#include "library/library.h"

#include <stdlib.h>
#include <string.h>

#include "core/basics.h"
#include "core/call.h"
#include "core/check.h"
#include "core/heap.h"
#include "library/cpu.h"

namespace kina {
namespace {

static_assert(KINA_BOOL == static_cast<int>(Element::kBool) && KINA_F64 == static_cast<int>(Element::kF64));

// NumPy's limit. A larger rank is more likely an uninitialised field, whose shape must not be read.
constexpr int32_t kMostAxes = 64;

// A zeroed array for the length of a call. `items` is null if memory ran out.
template <typename Item>
struct Scratch {
  explicit Scratch(int64_t count) : items(static_cast<Item*>(calloc(count + 1, sizeof(Item)))) {}
  ~Scratch() { free(items); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  Item* const items;
};

// Asking the processor takes microseconds under a hypervisor. A library has one target.
Atomic<bool> known_supported;

bool supported(const kina_target& target, Report& report) {
  if (known_supported.load<kRelaxed>()) return true;
  bool complete = true;
  for (const char* const* feature = target.features; *feature; ++feature) {
    if (has_feature(*feature)) continue;
    if (complete) report << "the library was built for " << target.name << ", but this CPU lacks ";
    report << (complete ? "" : ", ") << *feature;
    complete = false;
  }
  if (complete) {
    known_supported.store<kRelaxed>(true);
  } else {
    report.code = "K7310";
    report << "; build it again with another --target";
  }
  return complete;
}

int finish(bool succeeded, const Report& report, kina_error* error) {
  const int code = succeeded ? KINA_OK : atoi(report.code + 1);
  if (!error) return code;
  error->code = code;
  error->line = report.line;
  error->column = report.column;
  error->file[0] = error->message[0] = '\0';
  strncat(error->file, report.file, sizeof error->file - 1);
  strncat(error->message, report.message(), sizeof error->message - 1);
  return code;
}

// One call from C. Nothing that the caller passed is trusted until it has been looked at.
class Invocation {
 public:
  Invocation(const Table& table, Report& report) : table_(table), report_(report) {}

  bool allocated() {
    return (arguments_.items && data_.items && given_.items && dims_.items && blocks_.items &&
            extents_.items && made_.items) ||
           out_of_memory();
  }

  bool counted(const char* noun, const void* items, size_t count, int64_t wanted) {
    if (count != static_cast<size_t>(wanted)) {
      report_ << name() << " has " << wanted << " " << noun << (wanted == 1 ? " tensor" : " tensors")
              << ", got " << static_cast<int64_t>(count);
      return false;
    }
    if (items || count == 0) return true;
    report_ << name() << " got a null pointer for its " << noun << "s";
    return false;
  }

  bool bind(const kina_tensor* arguments) {
    for (int64_t position = 0; position < table_.arguments.count; ++position) {
      const kina_tensor& tensor = arguments[position];
      if (!well_formed(tensor, table_.at(table_.arguments, position))) return false;
      arguments_.items[position] = {static_cast<Element>(tensor.element), tensor.rank, tensor.shape,
                                    tensor.data};
      data_.items[position] = tensor.data;
    }
    return true;
  }

  bool bind(const kina_dimension* dimensions, size_t count) {
    for (int64_t position = 0; position < table_.dimensions.count; ++position) {
      given_.items[position] = kNotGiven;
    }
    for (size_t position = 0; position < count; ++position) {
      if (!dimensions || !dimensions[position].name) {
        report_ << name() << " got a null pointer for "
                << (dimensions ? "a dimension's name" : "its dimensions");
        return false;
      }
      if (!bind(dimensions[position])) return false;
    }
    return true;
  }

  // `results` may be the caller's array of arguments too, so it is written last.
  bool run(kina_entry entry, kina_tensor* results) {
    if (!check(table_, arguments_.items, given_.items, dims_.items, report_) ||
        !kina::run(table_, entry, data_.items, dims_.items, blocks_.items, extents_.items, report_)) {
      return false;
    }
    bool complete = true;
    const int64_t* extents = extents_.items;
    for (int64_t position = 0; position < table_.results.count; ++position) {
      const TensorType& type = table_.at(table_.results, position);
      const int32_t rank = type.shape.count;
      auto* shape = static_cast<int64_t*>(calloc(rank + 1, sizeof(int64_t)));
      if (shape) memcpy(shape, extents, rank * sizeof(int64_t));
      made_.items[position] = {blocks_.items[position], static_cast<int32_t>(type.element), rank, shape};
      complete &= shape != nullptr;
      extents += rank;
    }
    if (!complete) {
      kina_free(made_.items, table_.results.count);
      return out_of_memory();
    }
    for (int64_t position = 0; position < table_.results.count; ++position) {
      results[position] = made_.items[position];
    }
    return true;
  }

 private:
  bool well_formed(const kina_tensor& tensor, const TensorType& type) {
    if (tensor.element < KINA_BOOL || tensor.element > KINA_F64) {
      expected(table_, type, report_) << ", got the unknown element type " << int64_t{tensor.element};
    } else if (tensor.rank < 0 || tensor.rank > max<int64_t>(kMostAxes, type.shape.count)) {
      expected(table_, type, report_) << ", got the rank " << int64_t{tensor.rank};
    } else if (tensor.rank > 0 && !tensor.shape) {
      expected(table_, type, report_) << ", got a null pointer for its shape";
    } else {
      return true;
    }
    return false;
  }

  bool bind(const kina_dimension& dimension) {
    for (int64_t position = 0; position < table_.dimensions.count; ++position) {
      if (strcmp(table_.text(table_.at(table_.dimensions, position).name), dimension.name) != 0) continue;
      if (given_.items[position] != kNotGiven) {
        report_ << name() << " got two values for `" << dimension.name << "`";
      } else if (dimension.value == kNotGiven) {
        report_ << "dimension `" << dimension.name << "` of " << name() << ": expected a natural number, got "
                << dimension.value;
      } else {
        given_.items[position] = dimension.value;
        return true;
      }
      return false;
    }
    report_ << name() << " has no dimension `" << dimension.name << "`";
    return false;
  }

  bool out_of_memory() {
    report_.code = "K7210";
    report_ << "out of memory while calling " << name();
    return false;
  }

  int64_t result_axes() const {
    int64_t axes = 0;
    for (int64_t position = 0; position < table_.results.count; ++position) {
      axes += table_.at(table_.results, position).shape.count;
    }
    return axes;
  }

  const char* name() const { return table_.text(table_.name); }

  const Table& table_;
  Report& report_;
  Scratch<Argument> arguments_{table_.arguments.count};
  Scratch<const void*> data_{table_.arguments.count};
  Scratch<int64_t> given_{table_.dimensions.count};
  Scratch<int64_t> dims_{table_.dimensions.count};
  Scratch<void*> blocks_{table_.results.count};
  Scratch<int64_t> extents_{result_axes()};
  Scratch<kina_tensor> made_{table_.results.count};
};

}  // namespace
}  // namespace kina

int kina_check(const kina_target* target, int abi_version, kina_error* error) {
  kina::Report report;
  if (abi_version == KINA_ABI_VERSION) return kina::finish(kina::supported(*target, report), report, error);
  report.code = "K7320";
  report << "the library has ABI version " << int64_t{KINA_ABI_VERSION} << ", but its caller expects version "
         << int64_t{abi_version};
  return kina::finish(false, report, error);
}

int kina_invoke(const kina_target* target, const void* table, kina_entry entry, const kina_tensor* arguments,
                size_t argument_count, const kina_dimension* dimensions, size_t dimension_count,
                kina_tensor* results, size_t result_count, kina_error* error) {
  const auto& signature = *static_cast<const kina::Table*>(table);
  kina::Report report;
  kina::Invocation call(signature, report);
  const bool has_room = call.counted("result", results, result_count, signature.results.count);
  const bool succeeded = has_room && kina::supported(*target, report) && call.allocated() &&
                         call.counted("argument", arguments, argument_count, signature.arguments.count) &&
                         call.bind(arguments) && call.bind(dimensions, dimension_count) &&
                         call.run(entry, results);
  // The caller may free its results whatever happened.
  for (size_t position = 0; !succeeded && results && position < result_count; ++position) {
    results[position] = {};
  }
  return kina::finish(succeeded, report, error);
}

void kina_free(kina_tensor* results, size_t count) {
  for (size_t position = 0; results && position < count; ++position) {
    kina_tensor& result = results[position];
    if (result.data) kina::release_result(const_cast<void*>(result.data));
    free(const_cast<int64_t*>(result.shape));
    result = {};
  }
}
