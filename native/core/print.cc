#include "core/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/basics.h"
#include "core/table.h"
#include "kina/abi.h"

namespace kina {
namespace {

constexpr int64_t kMostShown = 1000;
constexpr int64_t kEdge = 3;
constexpr int kLongest = 40;

template <typename Number>
Number read(const void* data, int64_t position) {
  Number number;
  memcpy(&number, static_cast<const char*>(data) + position * sizeof number, sizeof number);
  return number;
}

double from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
  double size = (exponent ? 1024 + fraction : 2 * fraction) * 0x1p-25 * static_cast<double>(1u << exponent);
  if (exponent == 31) size = fraction ? __builtin_nan("") : __builtin_inf();
  return bits >> 15 ? -size : size;
}

double from_bf16(uint16_t bits) {
  const uint32_t wide = static_cast<uint32_t>(bits) << 16;
  return read<float>(&wide, 0);
}

// To so many significant bits, with ties to even.
double rounded(double number, int precision) {
  const int dropped = 53 - precision;
  if (!dropped) return number;
  uint64_t bits = read<uint64_t>(&number, 0);
  bits += (uint64_t{1} << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
  bits = bits >> dropped << dropped;
  return read<double>(&bits, 0);
}

int spell_float(char* text, double number, int precision) {
  if (number != number) return snprintf(text, kLongest, "nan");
  if (__builtin_isinf(number)) return snprintf(text, kLongest, "%sinf", number < 0 ? "-" : "");
  char scientific[kLongest];
  for (int decimals = 0; decimals < 17; ++decimals) {
    snprintf(scientific, kLongest, "%.*e", decimals, number);
    if (rounded(strtod(scientific, nullptr), precision) == number) break;
  }
  // Only the digits are taken, because the locale chooses the point.
  const char* exponent = strchr(scientific, 'e');
  char digits[kLongest];
  int count = 0, length = 0;
  for (const char* each = scientific; each < exponent; ++each) {
    if (*each >= '0' && *each <= '9') digits[count++] = *each;
  }
  if (scientific[0] == '-') text[length++] = '-';
  const int whole = atoi(exponent + 1) + 1;
  const bool plain = whole > -4 && whole <= 16;
  const int point = plain ? whole : 1, end = plain ? max(count, point + 1) : count;
  for (int place = min(0, point - 1); place < end; ++place) {
    if (place == point) text[length++] = '.';
    text[length++] = place >= 0 && place < count ? digits[place] : '0';
  }
  return length + snprintf(text + length, kLongest - length, "%s", plain ? "" : exponent);
}

int spell_integer(char* text, int64_t number) { return snprintf(text, kLongest, "%" PRId64, number); }

int spell(char* text, Element element, const void* data, int64_t position) {
  switch (element) {
    case Element::kBool:
      return snprintf(text, kLongest, "%s", read<uint8_t>(data, position) ? "true" : "false");
    case Element::kU8:
      return spell_integer(text, read<uint8_t>(data, position));
    case Element::kI8:
      return spell_integer(text, read<int8_t>(data, position));
    case Element::kI32:
      return spell_integer(text, read<int32_t>(data, position));
    case Element::kI64:
      return spell_integer(text, read<int64_t>(data, position));
    case Element::kF16:
      return spell_float(text, from_f16(read<uint16_t>(data, position)), 11);
    case Element::kBf16:
      return spell_float(text, from_bf16(read<uint16_t>(data, position)), 8);
    case Element::kF32:
      return spell_float(text, read<float>(data, position), 24);
    default:
      return spell_float(text, read<double>(data, position), 53);
  }
}

// Without an output, `show` only finds the width of the columns.
struct Layout {
  void show(int64_t axis, int64_t position) {
    if (axis == rank) {
      char text[kLongest];
      const int length = spell(text, element, data, position);
      if (!output) width = max(width, length);
      put(" ", width - length);
      if (output) output->write(text, length);
      return;
    }
    const int64_t extent = shape[axis], breaks = rank - axis - 1;
    put("[");
    for (int64_t place = 0; place < extent; ++place) {
      if (place) {
        put(",");
        put("\n", breaks);
        put(" ", breaks ? axis + 1 : 1);
      }
      if (shortened && place == kEdge && extent > 2 * kEdge) {
        put("...");
        place = extent - kEdge - 1;
      } else {
        show(axis + 1, position * extent + place);
      }
    }
    put("]");
  }

  void put(const char* text, int64_t times = 1) {
    for (; output && times > 0; --times) output->write(text, strlen(text));
  }

  Element element;
  int64_t rank;
  const int64_t* shape;
  const void* data;
  bool shortened;
  int width = 0;
  Output* output = nullptr;
};

class StandardOutput final : public Output {
 public:
  void write(const char* text, size_t length) override { fwrite(text, 1, length, stdout); }
  bool flush() override { return fflush(stdout) == 0; }
};

StandardOutput standard;

}  // namespace

Output& standard_output() { return standard; }

bool print(Output& output, int64_t element, int64_t rank, const int64_t* shape, const void* data) {
  if (element == KINA_TEXT) {
    const char* text = static_cast<const char*>(data);
    output.write(text, shape[0]);
    return shape[0] == 0 || text[shape[0] - 1] != '\n' || output.flush();
  }
  int64_t count = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    count = min(count * min(shape[axis], kMostShown + 1), kMostShown + 1);
  }
  if (count == 0) {
    output.write("[]", 2);
    return true;
  }
  Layout layout{static_cast<Element>(element), rank, shape, data, count > kMostShown};
  if (rank > 1) layout.show(0, 0);
  layout.output = &output;
  layout.show(0, 0);
  return true;
}

}  // namespace kina
