"""What a piece of Kina means in JAX, so that a test writes each function once.

Only Kina's parser is shared. Branches and loops run in Python, which JAX differentiates by unrolling.
"""

import operator
import os
from collections import ChainMap

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import kina_syntax
from kina_syntax import ast

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
# Where a body cannot be compiled whole, each primitive is then compiled once for all the tests, and quickly.
jax.config.update("jax_disable_jit", True)
jax.config.update("jax_disable_most_optimizations", True)
os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


def _windows(x, axis, size, stride=1):
    starts = np.arange(0, x.shape[axis] - size + 1, stride)
    return jnp.moveaxis(jnp.take(x, starts[:, None] + np.arange(size), axis), axis % x.ndim + 1, -1)


def _scatter_add(x, indices, updates, axis=0):
    if indices.ndim < x.ndim:
        return x.at[(slice(None),) * axis + (indices,)].add(updates)
    where = list(np.indices(indices.shape, sparse=True))
    where[axis] = indices
    return x.at[tuple(where)].add(updates)


def _vmap(f):
    return lambda *xs: jnp.stack([f(*rows) for rows in zip(*xs, strict=True)])


def _rope(x):
    """Each pair of features is a complex number, which turns."""
    length, half = x.shape[-2], x.shape[-1] // 2
    angles = np.outer(np.arange(length), 10000.0 ** (-np.arange(half) / half))
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return jnp.concat([turned.real, turned.imag], axis=-1)


def _attention(q, k, v, causal=False):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return (
        jax.nn.softmax(jnp.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -1e300)) @ v
    )


def _batch_norm(x, mean, variance, weight, bias):
    return ((jnp.moveaxis(x, 1, -1) - mean) / jnp.sqrt(variance + 1e-5) * weight + bias).swapaxes(1, -1)


def _conv2d(x, w, stride=1, padding=0):
    """A sum of shifted products, since XLA aborts on the derivatives of some small convolutions."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding)])
    height, width = np.subtract(x.shape[1:], w.shape[2:]) + 1
    return sum(
        jnp.tensordot(w[:, :, i, j], x[:, i : i + height : stride, j : j + width : stride], 1)
        for i, j in np.ndindex(w.shape[2:])
    )


def _conv_transpose2d(x, w, stride, padding, output_padding):
    """A convolution, by the flipped filters, of the pixels with zeros between them."""
    edges = [(size - 1 - padding, size - 1 - padding + output_padding, stride - 1) for size in w.shape[2:]]
    return _conv2d(lax.pad(x, 0.0, [(0, 0, 0), *edges]), w.swapaxes(0, 1)[..., ::-1, ::-1])


def _pool2d(start, combine, x, size, stride=None, padding=0):
    shape, strides = (1, size, size), (1, stride or size, stride or size)
    return lax.reduce_window(x, start, combine, shape, strides, [(0, 0), *[(padding, padding)] * 2])


def _group_norm(x, weight, bias, num_groups):
    groups = jax.nn.standardize(x.reshape(len(x), num_groups, -1), epsilon=1e-5)
    return groups.reshape(x.shape) * weight + bias


STD_NN = {
    **{name: getattr(jax.nn, name) for name in ("relu", "sigmoid", "silu", "softmax", "log_softmax")},
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "logsumexp": lambda x: jax.nn.logsumexp(x, -1),
    "layer_norm": lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    "rms_norm": lambda x, weight: x / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "attention": _attention,
    "rope": _rope,
    "cross_entropy": lambda x, labels: -jnp.mean(jax.nn.log_softmax(x)[np.arange(len(labels)), labels]),
    "mse": lambda a, b: jnp.mean((a - b) ** 2),
    "conv2d": _conv2d,
    "conv_transpose2d": _conv_transpose2d,
    "max_pool2d": lambda *given, **named: _pool2d(-np.inf, lax.max, *given, **named),
    "avg_pool2d": lambda x, size, **named: _pool2d(0.0, lax.add, x, size, **named) / size**2,
}

_AS_IN_NUMPY = """
exp log log1p expm1 sqrt tanh sin cos abs floor maximum minimum sum prod mean max min any all argmax argmin
cumsum einsum reshape concat stack pad flip sort zeros ones zeros_like inf
"""

_BUILTINS = {
    **{name: getattr(jnp, name) for name in _AS_IN_NUMPY.split()},
    "rsqrt": lax.rsqrt,
    "erf": lax.erf,
    "select": jnp.where,
    "iota": np.arange,
    "tensor": jnp.array,
    "full": jnp.full,
    "flatten": jnp.ravel,
    "transpose": lambda x, perm=None: x.mT if perm is None else x.transpose(perm),
    "broadcast": jnp.broadcast_to,
    "windows": _windows,
    "take_along_axis": lambda x, indices, axis=-1: jnp.take_along_axis(x, indices, axis),
    "scatter_add": _scatter_add,
    "top_k": lax.top_k,
    "compress": lambda x, mask: x[mask],
    "f32": jnp.float32,
    "f64": jnp.float64,
    "i64": jnp.int64,
    "stop_gradient": lax.stop_gradient,
    "grad": jax.grad,
    "checkpoint": lambda f: f,
    "vmap": _vmap,
}

_OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "@": operator.matmul, "and": operator.and_, "or": operator.or_,
    "==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def evaluate(body, names):
    """The value of the statements `body`, with `names` in scope."""
    module, diagnostics = kina_syntax.parse(kina_syntax.Source("<body>", f"fn f() {{\n{body}\n}}"))
    assert not diagnostics
    return _value(module.declarations[0].body, ChainMap(names, STD_NN, _BUILTINS))


def _value(node, scope):
    def each(nodes):
        return [None if item is None else _value(item, scope) for item in nodes]

    match node:
        case ast.Name(name):
            return scope[name]
        case ast.Integer(value) | ast.Float(value) | ast.Boolean(value) | ast.String(value):
            return value
        case ast.NoneLiteral():
            return None
        case ast.EllipsisLiteral():
            return ...
        case ast.Tuple(items) | ast.ListLiteral(items):
            return each(items)
        case ast.Slice(start, stop, step):
            return slice(*each((start, stop, step)))
        case ast.Unary("-", operand):
            return -_value(operand, scope)
        case ast.Binary(symbol, left, right) | ast.Compare((symbol,), (left, right)):
            return _OPERATORS[symbol](*each((left, right)))
        case ast.Call(callee, arguments, keywords):
            return _value(callee, scope)(
                *each(arguments), **{k.name: _value(k.value, scope) for k in keywords}
            )
        case ast.Subscript(value, items):
            return _value(value, scope)[_key(items, scope)]
        case ast.TupleItem(value, index):
            return _value(value, scope)[index]
        case ast.If(condition, then, otherwise):
            return each([then if _value(condition, scope) else otherwise])[0]
        case ast.Closure(parameters, _, body):
            names = [parameter.name for parameter in parameters]
            return lambda *values: _value(body, scope.new_child(dict(zip(names, values, strict=True))))
        case ast.Block(statements):
            inner = scope.new_child()
            return [None, *(_run(statement, inner) for statement in statements)][-1]
    raise NotImplementedError(node)


def _key(items, scope):
    key = tuple(_value(item, scope) for item in items)
    return key[0] if len(key) == 1 else key


def _run(statement, scope):
    match statement:
        case ast.ExprStatement(value):
            return _value(value, scope)
        case ast.Let(ast.NamePattern(name), _, value):
            scope[name] = _value(value, scope)
        case ast.Assign(target, symbol, value):
            new = _value(value, scope)
            _assign(target, _OPERATORS[symbol](_value(target, scope), new) if symbol else new, scope)
        case ast.For(ast.NamePattern(name), ast.Range(start, stop), body):
            for position in range(_value(start, scope), _value(stop, scope)):
                _value(body, scope.new_child({name: position}))
        case ast.For(ast.NamePattern(name), items, body):
            for item in _value(items, scope):
                _value(body, scope.new_child({name: item}))
        case ast.While(condition, body):
            while _value(condition, scope):
                _value(body, scope)
        case _:
            raise NotImplementedError(statement)


def _assign(target, new, scope):
    match target:
        case ast.Name(name):
            next(names for names in scope.maps if name in names)[name] = new
        case ast.Tuple(targets):
            for part, value in zip(targets, new, strict=True):
                _assign(part, value, scope)
        case ast.Subscript(whole, items):
            _assign(whole, _value(whole, scope).at[_key(items, scope)].set(new), scope)
