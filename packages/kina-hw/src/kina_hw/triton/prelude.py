"""The fixed functions of a generated module. It has those that it mentions, and those that they mention."""

from __future__ import annotations

import re

_TEXT = '''
def cdiv(size, block):
    return -(-size // block)


def fitted(size, least, most):
    """The power of two that covers a size, within limits."""
    return max(least, min(most, 1 << max(size - 1, 0).bit_length()))


@lru_cache(maxsize=1024)
def launch_choices(tiling, wide, *extents):
    programs, choices = tiling(*extents)
    return programs, [{"INDEX": tl.int64 if wide else tl.int32, **choice, **OPTIONS} for choice in choices]


def launch(device, kernel, buffers, sizes, tiling, extents, copies=1, rewritten=()):
    """Indexes in 32 bits where everything fits, with room for a tile to overhang."""
    largest = max(map(abs, [*sizes, *extents, *(buffer.count for buffer in buffers)]))
    if largest >= 1 << 63:
        device.fail("K7210", "a size computed here does not fit in 64 bits")
    wide = largest >= (1 << 31) - (1 << 16)
    programs, choices = launch_choices(tiling, wide, *extents)
    if programs(choices[-1]) >= 1 << 31 or copies >= 1 << 16:
        grid = f"{programs(choices[-1])} by {copies}"
        device.fail("K8230", f"a grid of {grid} programs is more than a GPU's 2147483647 by 65535")
    device.launch(kernel, lambda choice: (programs(choice), copies), [*buffers, *sizes], choices, rewritten)


def flat_tiles(count):
    block = fitted(count, 32, 1024)
    return lambda _: cdiv(count, block), [{"BLOCK": block, "num_warps": fitted(block // 128, 1, 4)}]


def single_tile(count):
    return lambda _: 1, [{"BLOCK": fitted(count, 32, 4096), "num_warps": fitted(count // 256, 1, 8)}]


def grid_tiles(rows, columns, across):
    """`across` says that some tensor runs along the rows in memory, so that tiles should be square."""
    width = fitted(columns, 1, 32 if across else 1024)
    height = fitted(rows, 1, 1024 // width)
    choice = {"BLOCK_R": height, "BLOCK_C": width, "num_warps": fitted(height * width // 128, 1, 4)}
    return lambda _: cdiv(rows, height) * cdiv(columns, width), [choice]


def row_tiles(rows, length, across):
    """A program takes whole rows."""
    width = fitted(length, 1, 4096 // fitted(rows, 1, 32) if across else 4096)
    height = fitted(rows, 1, max(1024 // width, 32 if across else 1))
    choice = {"BLOCK_R": height, "BLOCK_C": width, "num_warps": fitted(height * width // 256, 1, 8)}
    return lambda _: cdiv(rows, height), [choice]


def chunk_length(rows, length, across):
    """How much of a reduction one program takes, so that there are enough programs to fill a GPU."""
    programs, shortest = (cdiv(rows, 32), 512) if across else (rows, 8192)
    parts = max(1, min(512 // max(programs, 1), length // shortest))
    return max(1, cdiv(cdiv(length, parts), 128) * 128)


def fitting(shapes, sizes, needs):
    """Each tile shape, cut down to the sizes, that shared memory holds. The last shape always stays."""
    choices = []
    for *blocks, warps, stages in shapes:
        m, n, k = (fitted(size, 16, block) for size, block in zip(sizes, blocks))
        warps = min(warps, fitted(m * max(n, k) // 512, 1, 8))
        choice = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "num_warps": warps, "num_stages": stages}
        if choice not in choices and (needs(m, n, k, stages) <= SHARED_BYTES or stages == shapes[-1][-1]):
            choices.append(choice)
    return choices


def product_tiles(batches, rows, columns, depth, width):
    """`width` is the bytes of an operand's element. A shape is M, N, K, warps and stages."""
    shapes = [(128, 128, 32, 8, 3), (64, 128, 32, 4, 3), (64, 64, 32, 4, 3), (32, 32, 32, 4, 2)]
    if width == 2:
        shapes = [(128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (256, 128, 64, 8, 3), (128, 128, 64, 4, 4)]
        shapes += [(128, 128, 32, 4, 4), (64, 128, 64, 4, 4), (64, 64, 128, 4, 3), (32, 32, 64, 4, 2)]
    choices = fitting(shapes, (rows, columns, depth), lambda m, n, k, stages: stages * (m + n) * k * width)
    return lambda x: batches * cdiv(rows, x["BLOCK_M"]) * cdiv(columns, x["BLOCK_N"]), choices


def attention_tiles(batches, rows, columns, depth, width, *features):
    """For a product or reduction of tiles that are themselves products, over each of `features`."""
    blocks = [fitted(size, 16, 256 // width) for size in features]
    shapes = [(64, 128, 32, 4, 2), (32, 128, 32, 4, 2), (16, 64, 16, 4, 1)]
    if width == 2:
        shapes = [(128, 128, 64, 8, 3), (128, 128, 128, 8, 2), (64, 128, 64, 4, 3), *shapes]
    inner = sum(blocks)
    needs = lambda m, n, k, stages: (m * (inner + k) + stages * k * (inner + n)) * width
    choices = fitting(shapes, (rows, columns, depth), needs)
    for choice in choices:
        for n, (size, block) in enumerate(zip(features, blocks)):
            choice.update({f"BLOCK_F{n}": block, f"FEATURES{n}": cdiv(size, block) * block})
    return lambda x: batches * cdiv(rows, x["BLOCK_M"]) * cdiv(columns, x["BLOCK_N"]), choices


def handwritten_tiles(programs, largest, staged_bytes):
    """The tiles are the author's, and so is the arithmetic on indices, which no size therefore bounds.

    Up to three stages of a product's operands are loaded ahead, as far as shared memory holds them.
    """
    most = max(1, min(3, SHARED_BYTES // staged_bytes)) if staged_bytes else 1
    choice = {"INDEX": tl.int64, "num_warps": fitted(largest // 2048, 4, 8)}
    return lambda _: programs, [{**choice, "num_stages": stages} for stages in range(most, 0, -1)]


def argsort(device, keys, count, length, stride, descending):
    """A stable merge sort along one axis. Each pass joins neighbouring runs."""
    order, spare, run = device.empty("i64", count), device.empty("i64", count), 1
    while run < max(length, 2):
        sizes = [count, length, stride, run, run.bit_length(), descending]
        launch(device, merge_runs, [keys, order, spare], sizes, flat_tiles, [count])
        order, spare, run = spare, order, 2 * run
    return order


@triton.jit
def widen(x):
    """Narrow elements are held in 32 bits."""
    if x.dtype == tl.bfloat16:
        x = x.to(tl.float32)
    elif x.dtype == tl.float16:
        x = x.to(tl.float32)
    elif x.dtype.primitive_bitwidth == 8:
        x = x.to(tl.int32)
    return x


@triton.jit
def to_bf16(x):
    return x.to(tl.bfloat16)


@triton.jit
def dot(a, b, total):
    """On tensor cores if the operands are of 16 bits. f32 keeps all its bits: it is never tf32."""
    return tl.dot(a, b, total, input_precision="ieee", out_dtype=total.dtype)


@triton.jit
def dot_in_pieces(a, b, total, PIECES: tl.constexpr):
    """f32 times 16 bits, on tensor cores. Each piece has what rounding the ones before it left over."""
    for _ in tl.static_range(PIECES):
        if b.dtype == tl.bfloat16:
            piece = to_bf16(a)
        else:
            piece = a.to(tl.float16)
        total = dot(piece, b, total)
        a -= widen(piece)
    return total


@triton.jit
def tile_of(program, tiles_m, tiles_n):
    """The batch, row and column of a tile. Eight rows of tiles go together, so their operands stay in L2."""
    within = program % (tiles_m * tiles_n)
    top = within // (8 * tiles_n) * 8
    height = tl.minimum(tiles_m - top, 8)
    place = within - top * tiles_n
    return program // (tiles_m * tiles_n), top + place % height, place // height


@triton.jit
def divide(a, b):
    """Triton's own `/` on f32 is approximate."""
    if a.dtype == tl.float32:
        a, b = tl.broadcast(a, b)
        quotient = tl.div_rn(a, b)
    else:
        quotient = a / b
    return quotient


@triton.jit
def floor_divmod(a, b):
    """Triton truncates. Dividing by 0 gives 0, and by -1 wraps."""
    divisor = tl.where((b == 0) | (b == -1), 1, b)
    rest = a % divisor
    quotient = (a - rest) // divisor
    below = (rest != 0) & ((rest < 0) != (divisor < 0))
    quotient = tl.where(b == 0, 0, tl.where(b == -1, 0 - a, tl.where(below, quotient - 1, quotient)))
    return quotient, tl.where(below, rest + divisor, rest)


@triton.jit
def float_divmod(a, b):
    a, b = tl.broadcast(a, b)
    rest = libdevice.fmod(a, b)
    below = (rest != 0) & ((rest < 0) != (b < 0))
    near = divide(a - rest, b) - below.to(a.dtype)
    whole = tl.floor(near)
    whole = tl.where(near - whole > 0.5, whole + 1, whole)
    zero = tl.zeros_like(a)
    whole = tl.where(near == 0, libdevice.copysign(zero, divide(a, b)), whole)
    quotient = tl.where(b == 0, divide(a, b), whole)
    return quotient, tl.where(rest == 0, libdevice.copysign(zero, b), tl.where(below, rest + b, rest))


@triton.jit
def integer_power(base, exponent):
    base, exponent = tl.broadcast(base, exponent)
    power, square, bits = base * 0 + 1, base, exponent
    for _ in range(base.dtype.primitive_bitwidth - 1):
        power = tl.where((bits & 1) != 0, power * square, power)
        square, bits = square * square, bits >> 1
    return tl.where((exponent >= 0) | (base == 1) | (base == -1), power, 0)


@triton.jit
def multiplied(a, b):
    return a * b


@triton.jit
def greatest(x, axis: tl.constexpr):
    """Triton's own maximum passes over NaN."""
    spoiled = tl.max((x != x).to(tl.int32), axis, keep_dims=True) > 0
    return tl.where(spoiled, float("nan"), tl.max(x, axis, keep_dims=True))


@triton.jit
def least(x, axis: tl.constexpr):
    spoiled = tl.max((x != x).to(tl.int32), axis, keep_dims=True) > 0
    return tl.where(spoiled, float("nan"), tl.min(x, axis, keep_dims=True))


@triton.jit
def precedes(a, b, descending):
    """NaN is the largest value."""
    return tl.where(descending != 0, (b < a) | ((a != a) & (b == b)), (a < b) | ((a == a) & (b != b)))


@triton.jit
def take(tile, places):
    """Counts in row-major order, and wraps. Triton 3.8 aborts on some gathers that are not flat."""
    flat = tl.reshape(tile, (tile.numel,))
    if tile.dtype == tl.int1:
        flat = flat.to(tl.int32)
    within = tl.reshape(places, (places.numel,)).to(tl.int32) & (tile.numel - 1)
    return tl.reshape(tl.gather(flat, within, 0), places.shape).to(tile.dtype)


@triton.jit
def merge_runs(
    keys, order, merged, count, length, stride, run, steps, descending,
    BLOCK: tl.constexpr, INDEX: tl.constexpr,
):
    """Each element finds its place by a binary search of the neighbouring run. Runs of 1 have no `order`."""
    element = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = element < count
    place = element // stride % length
    row = element - place * stride
    source = tl.where(run > 1, tl.load(order + element, mask=inside & (run > 1), other=0).to(INDEX), place)
    key = widen(tl.load(keys + row + source * stride, mask=inside, other=0))
    left = place // run % 2 == 0
    own = place // run * run
    neighbour = tl.where(left, own + tl.minimum(run, length - own), own - run)
    low, high = neighbour, neighbour + tl.minimum(run, length - neighbour)
    for _ in range(steps):
        searching = inside & (low < high)
        middle = low + (high - low) // 2
        found = tl.load(order + row + middle * stride, mask=searching & (run > 1), other=0).to(INDEX)
        found = tl.where(run > 1, found, middle)
        other = widen(tl.load(keys + row + found * stride, mask=searching, other=0))
        passed = tl.where(left, precedes(other, key, descending), ~precedes(key, other, descending))
        low = tl.where(searching & passed, middle + 1, low)
        high = tl.where(searching & ~passed, middle, high)
    target = tl.minimum(own, neighbour) + (place - own) + (low - neighbour)
    tl.store(merged + row + target * stride, source.to(tl.int64), mask=inside)


@triton.jit
def find_positions(truths, positions, found, count, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    total = tl.full((), 0, INDEX)
    for start in range(0, count, BLOCK):
        element = start + tl.arange(0, BLOCK).to(INDEX)
        chosen = (tl.load(truths + element, mask=element < count, other=0) != 0).to(INDEX)
        tl.store(positions + total + tl.cumsum(chosen, 0) - 1, element.to(tl.int64), mask=chosen != 0)
        total += tl.sum(chosen, 0)
    tl.store(found, total.to(tl.int64))


@triton.jit
def find_outside(indices, first, count, bound, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    """Lowers `first` to the position of the first index that is not in 0..bound."""
    element = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(indices + element, mask=element < count, other=0)
    outside = (element < count) & ((index < 0) | (index >= bound))
    tl.atomic_min(first, tl.min(tl.where(outside, element, count), 0))


def check_indices(device, indices, count, bound, *place):
    first = device.copy(device.upload("i64", count.to_bytes(8, "little")), 1)
    launch(device, find_outside, [indices, first], [count, bound], flat_tiles, [count], rewritten=[first])
    position = device.scalar(first)
    if position < count:
        index = device.read(indices, position + 1)[position]
        device.fail("K7120", f"as_index failed: {index} is not in 0..{bound}", *place)
'''

_FUNCTIONS = {text.partition("def ")[2].partition("(")[0]: text for text in _TEXT.strip().split("\n\n\n")}


def functions_for(code: str) -> list[str]:
    needed: set[str] = set()
    pending = [code]
    while pending:
        found = set(re.findall(r"(?<![\w.])\w+", pending.pop())) & _FUNCTIONS.keys() - needed
        needed |= found
        pending += [re.sub('""".*?"""', "", _FUNCTIONS[name]) for name in found]
    return [text for name, text in _FUNCTIONS.items() if name in needed]
