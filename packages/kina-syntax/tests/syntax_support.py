"""Short ways to parse a fragment."""

from kina_syntax import Source, parse


def module(text):
    tree, errors = parse(Source("test.kina", text))
    assert not errors, "\n".join(map(str, errors))
    return tree


def declaration(text):
    (only,) = module(text).declarations
    return only


def statements(text):
    return declaration(f"fn f() {{\n{text}\n}}").body.statements


def expression(text):
    return declaration(f"const c = {text}").value


def errors(text):
    return parse(Source("test.kina", text))[1]
