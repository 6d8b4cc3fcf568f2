// Functions that emitted code calls, one to a paragraph. `$T` stands for a type. Those named `element.*` neither
// fail nor allocate.

// Unless its first operand is true, ends the run with the failure of that number and the two details.
func.func private @runtime.check(i1, index, index, index)

// Whether the stack has room for another call.
func.func private @runtime.has_stack() -> i1

// The service `print` of abi.h, given the addresses of the shape and the elements. True if it succeeds.
func.func private @runtime.print(index, index, index, index) -> i1

func.func private @size.add(%x: index, %y: index, %failure: index) -> index {
  %c0 = arith.constant 0 : index
  %sum = arith.addi %x, %y : index
  %fell = arith.cmpi slt, %sum, %x : index
  %negative = arith.cmpi slt, %y, %c0 : index
  %fits = arith.cmpi eq, %fell, %negative : i1
  func.call @runtime.check(%fits, %failure, %c0, %c0) : (i1, index, index, index) -> ()
  return %sum : index
}

func.func private @size.multiply(%x: index, %y: index, %failure: index) -> index {
  %c0 = arith.constant 0 : index
  %wide_x = arith.index_cast %x : index to i128
  %wide_y = arith.index_cast %y : index to i128
  %exact = arith.muli %wide_x, %wide_y : i128
  %product = arith.muli %x, %y : index
  %wide_product = arith.index_cast %product : index to i128
  %fits = arith.cmpi eq, %exact, %wide_product : i128
  func.call @runtime.check(%fits, %failure, %c0, %c0) : (i1, index, index, index) -> ()
  return %product : index
}

func.func private @element.from_bf16(%x: !bf16) -> f32 {
  %c16 = arith.constant 16 : i32
  %low = arith.extui %x : !bf16 to i32
  %bits = arith.shli %low, %c16 : i32
  %result = arith.bitcast %bits : i32 to f32
  return %result : f32
}

// Rounds to nearest, and ties to even.
func.func private @element.to_bf16(%x: f32) -> !bf16 {
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %almost_half = arith.constant 0x7FFF : i32
  %nan = arith.constant 0x7FC0 : !bf16
  %bits = arith.bitcast %x : f32 to i32
  %kept = arith.shrui %bits, %c16 : i32
  %odd = arith.andi %kept, %c1 : i32
  %bias = arith.addi %almost_half, %odd : i32
  %biased = arith.addi %bits, %bias : i32
  %high = arith.shrui %biased, %c16 : i32
  %rounded = arith.trunci %high : i32 to !bf16
  %is_nan = arith.cmpf uno, %x, %x : f32
  %result = arith.select %is_nan, %nan, %rounded : !bf16
  return %result : !bf16
}

// The floored quotient and its remainder. Both are 0 for a divisor of 0, and the least integer over -1 wraps.
func.func private @element.divmod_integers.$T(%x: $T, %y: $T) -> ($T, $T) {
  %zero = arith.constant 0 : $T
  %one = arith.constant 1 : $T
  %minus_one = arith.constant -1 : $T
  %by_zero = arith.cmpi eq, %y, %zero : $T
  %by_minus_one = arith.cmpi eq, %y, %minus_one : $T
  %would_trap = arith.ori %by_zero, %by_minus_one : i1
  %result:2 = scf.if %would_trap -> ($T, $T) {
    %product = arith.muli %x, %y : $T
    scf.yield %product, %zero : $T, $T
  } else {
    %truncated = arith.divsi %x, %y : $T
    %rest = arith.remsi %x, %y : $T
    %inexact = arith.cmpi ne, %rest, %zero : $T
    %signs = arith.xori %rest, %y : $T
    %opposite = arith.cmpi slt, %signs, %zero : $T
    %too_high = arith.andi %inexact, %opposite : i1
    %lower = arith.subi %truncated, %one : $T
    %wrapped = arith.addi %rest, %y : $T
    %quotient = arith.select %too_high, %lower, %truncated : $T
    %remainder = arith.select %too_high, %wrapped, %rest : $T
    scf.yield %quotient, %remainder : $T, $T
  }
  return %result#0, %result#1 : $T, $T
}

// The floored quotient, and a remainder with the divisor's sign.
func.func private @element.divmod_floats.$T(%x: $T, %y: $T) -> ($T, $T) {
  %zero = arith.constant 0.0 : $T
  %minus_zero = arith.constant -0.0 : $T
  %half = arith.constant 0.5 : $T
  %one = arith.constant 1.0 : $T
  %rest = arith.remf %x, %y : $T
  %inexact = arith.cmpf une, %rest, %zero : $T
  %rest_negative = arith.cmpf olt, %rest, %zero : $T
  %y_negative = arith.cmpf olt, %y, %zero : $T
  %opposite = arith.xori %rest_negative, %y_negative : i1
  %too_high = arith.andi %inexact, %opposite : i1
  %wrapped = arith.addf %rest, %y : $T
  %nonzero_remainder = arith.select %too_high, %wrapped, %rest : $T
  %zero_remainder = arith.select %y_negative, %minus_zero, %zero : $T
  %remainder = arith.select %inexact, %nonzero_remainder, %zero_remainder : $T
  // This quotient is whole but for rounding, so it goes to the nearest integer.
  %multiple = arith.subf %x, %rest : $T
  %truncated = arith.divf %multiple, %y : $T
  %lower = arith.subf %truncated, %one : $T
  %near = arith.select %too_high, %lower, %truncated : $T
  %below = math.floor %near : $T
  %above = arith.addf %below, %one : $T
  %fraction = arith.subf %near, %below : $T
  %up = arith.cmpf ogt, %fraction, %half : $T
  %whole = arith.select %up, %above, %below : $T
  %ratio = arith.divf %x, %y : $T
  %signed_zero = arith.mulf %ratio, %zero : $T
  %is_zero = arith.cmpf oeq, %near, %zero : $T
  %signed = arith.select %is_zero, %signed_zero, %whole : $T
  %by_zero = arith.cmpf oeq, %y, %zero : $T
  %quotient = arith.select %by_zero, %ratio, %signed : $T
  return %quotient, %remainder : $T, $T
}

// By squaring. A negative power is 0 unless the base is 1 or -1.
func.func private @element.power(%x: i64, %y: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %minus_one = arith.constant -1 : i64
  %last:3 = scf.while (%product = %one, %square = %x, %bits = %y) : (i64, i64, i64) -> (i64, i64, i64) {
    %more = arith.cmpi ne, %bits, %zero : i64
    scf.condition(%more) %product, %square, %bits : i64, i64, i64
  } do {
  ^bb0(%product: i64, %square: i64, %bits: i64):
    %odd = arith.trunci %bits : i64 to i1
    %factor = arith.select %odd, %square, %one : i64
    %next_product = arith.muli %product, %factor : i64
    %next_square = arith.muli %square, %square : i64
    %next_bits = arith.shrui %bits, %one : i64
    scf.yield %next_product, %next_square, %next_bits : i64, i64, i64
  }
  %natural = arith.cmpi sge, %y, %zero : i64
  %is_one = arith.cmpi eq, %x, %one : i64
  %is_minus_one = arith.cmpi eq, %x, %minus_one : i64
  %unit = arith.ori %is_one, %is_minus_one : i1
  %whole = arith.ori %natural, %unit : i1
  %result = arith.select %whole, %last#0, %zero : i64
  return %result : i64
}

// The positions that put the keys in ascending order, by a stable merge sort.
func.func private @argsort(%keys: tensor<?xi64>) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %keys, %c0 : tensor<?xi64>
  %last = arith.subi %n, %c1 : index
  %empty = tensor.empty(%n) : tensor<?xindex>
  %unsorted = linalg.map outs(%empty : tensor<?xindex>) () {
    %i = linalg.index 0 : index
    linalg.yield %i : index
  }
  %sorted:2 = scf.while (%order = %unsorted, %width = %c1)
      : (tensor<?xindex>, index) -> (tensor<?xindex>, index) {
    %more = arith.cmpi slt, %width, %n : index
    scf.condition(%more) %order, %width : tensor<?xindex>, index
  } do {
  ^bb0(%order: tensor<?xindex>, %width: index):
    %double = arith.addi %width, %width : index
    %space = tensor.empty(%n) : tensor<?xindex>
    %merged = scf.for %start = %c0 to %n step %double iter_args(%so_far = %space) -> (tensor<?xindex>) {
      %full_middle = arith.addi %start, %width : index
      %full_stop = arith.addi %start, %double : index
      %middle = arith.minsi %full_middle, %n : index
      %stop = arith.minsi %full_stop, %n : index
      %run:3 = scf.for %k = %start to %stop step %c1 iter_args(%out = %so_far, %i = %start, %j = %middle)
          -> (tensor<?xindex>, index, index) {
        %safe_i = arith.minsi %i, %last : index
        %safe_j = arith.minsi %j, %last : index
        %left = tensor.extract %order[%safe_i] : tensor<?xindex>
        %right = tensor.extract %order[%safe_j] : tensor<?xindex>
        %left_key = tensor.extract %keys[%left] : tensor<?xi64>
        %right_key = tensor.extract %keys[%right] : tensor<?xi64>
        %right_less = arith.cmpi slt, %right_key, %left_key : i64
        %left_spent = arith.cmpi sge, %i, %middle : index
        %right_remains = arith.cmpi slt, %j, %stop : index
        %right_first = arith.ori %right_less, %left_spent : i1
        %take_right = arith.andi %right_first, %right_remains : i1
        %taken = arith.select %take_right, %right, %left : index
        %next_out = tensor.insert %taken into %out[%k] : tensor<?xindex>
        %after_i = arith.addi %i, %c1 : index
        %after_j = arith.addi %j, %c1 : index
        %next_i = arith.select %take_right, %i, %after_i : index
        %next_j = arith.select %take_right, %after_j, %j : index
        scf.yield %next_out, %next_i, %next_j : tensor<?xindex>, index, index
      }
      scf.yield %run#0 : tensor<?xindex>
    }
    scf.yield %merged, %double : tensor<?xindex>, index
  }
  return %sorted#0 : tensor<?xindex>
}
