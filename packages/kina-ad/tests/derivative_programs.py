"""Bodies of functions from `x: f64[N]` to `f64`, smooth where every element is between 0.3 and 1.7."""

PRELUDE = """
import std.nn { logsumexp, softmax }

fn outer[N](x: f64[N]) -> f64[N, N] { x[:, None] * sin(x)[None, :] }
fn power[N](x: f64[N], n: i64) -> f64[N] { if n == 0 { x } else { sin(power(x, n - 1)) * x } }
fn large[N](x: f64[N]) -> f64[?K] {
  if N == 0 { x } else { concat([compress(x[:1], x[:1] > 0.5) * x[0], large(x[1:])]) }
}
fn cube[N](x: f64[N]) -> f64[N] { custom_vjp(fn(a) { a * a * a }, fn(a, y, d) { 3 * y / a * d })(x) }
fn wave[N](x: f64[N]) -> f64[N] { custom_jvp(fn(a) { sin(a) }, fn(a, y, d) { cos(a) * d })(x) }
"""

PROGRAMS = {
    "arithmetic": "sum((x - x * x) / (1 + x) + -x + (3 * x) % (x * x + 0.1) + floor(x) * x + x // 0.4)",
    "powers": "sum(x ** 2 + x ** 3 + x ** 1 + x ** 0 + 2 ** x + x ** x + x ** -0.5)",
    "functions": "sum(exp(x) * log(x) + log1p(x) * expm1(x) + sqrt(x) + rsqrt(x) + tanh(x) * erf(cos(x)))",
    "choices": "sum(abs(1 - x) * maximum(x, x * x) + minimum(x, 1 / x) * select(x > 1, x, sin(x)))",
    "extremes": "sum(max(outer(x), axis = 0) * min(outer(x), axis = 1))",
    "products": "prod(x) + prod(outer(x)) + sum(prod(outer(x), axis = 1, keepdims = true))",
    "contractions": 'sum(sin(outer(x) @ x)) + sum(einsum("ij,ij->i", outer(x), transpose(outer(x))))',
    "rearranging": "sum(sin(cumsum(concat([flip(x), flatten(outer(x)), x[::2]]))))",
    "split": "let t = transpose(stack([x, sin(x), x * x])); sum(t[:, 0] * t[:, 1] * t[:, 2])",
    "slices of slices": "if N >= 2 { let m = outer(x); m[1][0] * sum(flip(m)[1:][0]) } else { sum(x) }",
    "windows": "if N >= 2 { sum(sin(windows(outer(x), 0, 2, 2))) + sum(windows(x, 0, 2) ** 3) } else { 0 }",
    "picks": "let v: List[f64[N], 2] = [sin(x), x]; var s = x; for i in 0..N { s *= v[i % 2] }; sum(s)",
    "lookups": "let i = as_index(iota(N) // 2, N); sum(outer(x)[i]) * sum(scatter_add(x, i, x * x) ** 2)",
    "lookups in views": """
        let i = as_index(iota(N) // 2, N)
        var s = sum(sin(flip(transpose(outer(x)))[i]))
        for k in 0..N { s += sum(outer(x)[:, k][i] * outer(x)[None, k:][0][:, i][0]) * outer(x)[k][i[k]] }
        s""",
    "repeated writes": "var y = sin(x); y[as_index(iota(N) // 2, N)] = x * x; sum(y * y)",
    "sorting": "sum(cumsum(sort(sin(3 * x))) ** 2)",
    "softmax": "sum(softmax(outer(x)) * x) + sum(logsumexp(outer(x)))",
    "compress": "sum(sin(cumsum(compress(x * x, x > 0.5))))",
    "branch": "if sum(x) > 2 { sum(tanh(outer(x) @ x)) } else { sum(x * x) }",
    "branch on a size": "if N >= 1 { sum(exp(x[1:] * x[:N - 1]) ** 2) } else { 0 }",
    "branch that finds a size": """
        let y: f64[?K] = if sum(x) > 2 { exp(compress(x, x > 0.5)) } else { x * x }
        sum(y * y)""",
    "recurrence": "var h = x; for i in 0..N { h = tanh(h * x[i] + x) }; sum(h)",
    "assignment": "var y = x; for i in 1..N { y[i] = sin(y[i - 1]) * y[i] }; sum(y * y)",
    "swap": "var a = x; var b = zeros_like(x); for i in 0..3 { let c = a; a = b + 1; b = c * c }; sum(b)",
    "triangle": """
        var y = x
        for i in 0..N { for j in 0..i { y[i] += sin(y[j] * x[i]) }; y[i] += sum(y[:i] * x[:i]) }
        sum(y)""",
    "grid": """
        var m = outer(x)
        for i in 1..N { for j in 1..N { m[i, j] = sin(m[i - 1, j] * m[i][j - 1]) } }
        sum(m)""",
    "branch in a loop": """
        var y = x
        for i in 1..N { if y[i] > 0.5 { y[i] = y[i - 1] * x[i] } else if i == 2 { y[0] += exp(y[i]) } }
        sum(y * y)""",
    "index in a loop": """
        var y = x
        for i in 0..N { let k = argmax(y); y[k] = y[k] * sin(x[i]) * 0.5 }
        sum(y * y)""",
    "compress in a loop": """
        var y = x
        for i in 0..2 { y = y * sin(sum(compress(y, y > 0.5) ** 2)) + x }
        sum(y)""",
    "while": "var s = f64(1); while s < 9 { s = s * (1.5 + sum(sin(x * s) ** 2)) }; s",
    "while in a loop": """
        var s = f64(0)
        for i in 0..N { var t = x[i]; while t < 3 { t += t * t }; s += t }
        s""",
    "recursion": "sum(power(x, 3))",
    "recursion that finds a size": "sum(sin(large(x)))",
    "checkpoints": """
        var h = checkpoint(fn(a) { sin(checkpoint(fn(b) { exp(b) * x })(a)) })(x)
        for i in 0..2 { h = checkpoint(fn(a) { tanh(outer(a) @ x) })(h) }
        sum(h)""",
    "loop in a checkpoint": """
        checkpoint(fn(a) {
          var h = compress(a, a > 0.5)
          for i in 0..N { h = sin(h * a[i]) }
          sum(h * h)
        })(x)""",
    "custom rules": "var h = wave(cube(x)); for i in 0..2 { h = wave(cube(x) * h) }; sum(h)",
    "custom rule that captures": """
        let w = sin(x)
        sum(custom_vjp(fn(a) { exp(a * w) }, fn(a, y, d) { d * y * w })(x * x))""",
    "pullback in a loop": """
        let (y, pull) = vjp(fn(a) { sin(a) * a }, x)
        var h = pull(y)
        for i in 0..N { h = pull(h) }
        sum(h)""",
    "derivative in a loop": "var h = x; for i in 0..2 { h -= grad(fn(a) { sum(sin(a * x)) })(h) }; sum(h)",
    "checkpoint that assigns": """
        var s = f64(0)
        let y = checkpoint(fn(a) { s += sum(sin(exp(a))); exp(a) })(x)
        s * sum(y)""",
    "vmap of a while": "sum(vmap(grad(fn(a) { var t = a; while t < 3 { t += t * t }; t }))(x))",
    "vmap": "sum(vmap(fn(row) { grad(fn(a) { sum(cube(a) * wave(x)) })(row) })(1 + outer(x)))",
}
