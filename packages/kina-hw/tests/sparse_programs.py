"""Seeded random programs over random formats. They take dense matrices, and end by making theirs dense."""

import random


def random_format(rng, name, rank):
    """Any order of levels that the checker accepts, with some axes in blocks."""
    names = "ijk"[:rank]
    pending = []
    for index in names:
        block = rng.choice([0, 0, 0, 2, 3])
        pending.append([f"{index} // {block}", f"{index} % {block}"] if block else [index])
    levels, above = [], "dense"
    while pending:
        parts = rng.choice(pending)
        above = rng.choice(["dense", "compressed", "compressed"] + ["singleton"] * (above != "dense"))
        levels.append(f"{above}({parts.pop(0)})")
        pending = [each for each in pending if each]
    return f"format {name}({', '.join(names)}) = ({', '.join(levels)})\n"


class Programs:
    """`a` and `b` are [M, N], `c` is [N, N], and all stay sparse. `h` is [N, D] and `g` is [M, D]."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def format(self):
        return self.rng.choice(
            ["csr", "csc", "coo", "dcsr", "bsr(2, 3)", "first", "second", "first", "second"]
        )

    def sparse(self, depth):
        if not depth:
            return self.rng.choice("aab")
        template = self.rng.choice([
            "({} + {})", "({} - {})", "({} * {})", "maximum({}, {})", "({} @ c)", "({} @ transpose(c))",
            "tanh({})", "abs({})", "relu({})", "(0.5 * {})", "(-{})", "({} * d)", "({} * cos({}))",
            "({} * (g @ transpose(h)))", "({} * h[:, 0])", "({} / (2 + abs(g[:, 0:1])))",
            "transpose(c @ transpose({}))", f"sparse({{}}, {self.format()})", "{}[::-1, :]",
            "select({} > 0, {}, 0)", "({} * (d + {}))",
            "sum(tanh({}[:, :, None] * h[None, :, :]), 2)", "stack([{}, {}])[1]",
            'einsum("ij,id,jd->ij", {}, g, h)',
        ])  # fmt: skip
        return template.format(*(self.sparse(self.rng.randrange(depth)) for _ in range(template.count("{}"))))

    def dense(self, depth):
        template = self.rng.choice([
            "dense({})", "dense({})", "{} @ h", "transpose({}) @ g", "transpose(g) @ {}", "{} @ h[:, 0]",
            "g[:, 0] @ {}", "sum({})", "sum({}, 0)", "sum({}, 1, keepdims=true)", "max({}, 0)", "min({}, 1)",
            "max({})", "{} + d",
        ])  # fmt: skip
        return template.format(self.sparse(depth))

    def source(self, body):
        return f"""import std.nn {{ relu }}
{random_format(self.rng, "first", 2)}{random_format(self.rng, "second", 2)}
fn f[M, N, D](x: f64[M, N], y: f64[M, N], z: f64[N, N], d: f64[M, N], h: f64[N, D], g: f64[M, D])
  where D >= 1
{{
  let a = sparse(x, {self.format()})
  let b = sparse(y, {self.format()})
  let c = sparse(z, {self.format()})
  {body}
}}"""

    def value(self):
        return self.source(self.dense(self.rng.randint(1, 3)))

    def gradient(self):
        """By a sparse and two dense tensors. The first is weighted by `x`, as only entries have one."""
        loss = f"sum(sin({self.dense(self.rng.randint(0, 2))}))"
        return self.source(
            f"let (da, dh, dg) = grad(fn(p) {{\n let (a, h, g) = p\n {loss} }})((a, h, g))\n"
            "(dense(da) * x, dh, dg)"
        )
