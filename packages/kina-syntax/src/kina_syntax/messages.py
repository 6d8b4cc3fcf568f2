"""Says in words why the parser stopped at a token."""

from __future__ import annotations

from collections.abc import Iterable, Set
from difflib import get_close_matches

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.layout import DECLARATIONS
from kina_syntax.lexer import RESERVED, Token
from kina_syntax.source import Span

_OTHER_SPELLINGS = {
    "&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "~": "not", "^": "**", "=>": "->",
    "def": "fn", "func": "fn", "function": "fn", "class": "struct", "elif": "else if",
    "lambda": "fn(x) { ... }",
    "from": "import a.b { x, y }", "use": "import a.b { x, y }", "assert": "require", "mut": "var",
}  # fmt: skip

_STARTERS = ("let", "var", "for", "while", "require", "handle", "parallel", "else")
_CONTINUERS = ("where", "with", "requires", "else")

_WORDS = {
    "NAME": "a name", "COLON": "`:`", "_EQUALS": "`=`", "_IN": "`in`", "_ARROW": "`->`", "_COMMA": "`,`",
    "LPAR": "`(`", "RPAR": "`)`", "RBRACKET": "`]`", "LBRACE": "`{`", "RBRACE": "`}`", "_END": "a new line",
    "_GIVES": "`=>`", "_TO": "`to`",
}  # fmt: skip


def unexpected(tokens: list[Token], at: int, accepted: Set[str]) -> Diagnostic:
    """Why `tokens[at]`, or the end if there is none, cannot follow what is before it."""
    token = tokens[min(at, len(tokens) - 1)]
    if isinstance(token.value, Diagnostic):
        return token.value
    if at == 0:
        return _not_a_declaration(tokens)
    if at == len(tokens):
        end = Span(token.span.source, token.span.end, token.span.end)
        token = Token("_END", "\n", end)
    if token.text == "return":
        cure = "a block's value is its last expression; to leave early, put the rest under `else`"
        return Diagnostic("error", "K1070", "Kina has no `return`", token.span, help=cure)
    found = "the end of the line" if token.text == "\n" else f"`{token.text}`"
    title = f"expected {_expected(accepted)}, found {found}"
    return Diagnostic("error", "K1060", title, token.span, help=_cure(tokens, at, token, accepted))


def _not_a_declaration(tokens: list[Token]) -> Diagnostic:
    token = tokens[0]
    cure = (
        "a file holds `fn`, `kernel`, `struct`, `type`, `const`, `effect`, `format`, `structure` and `import`"
    )
    if token.text in ("//", "/"):
        cure = "a comment starts with `#`"
    if token.text in ("let", "var") or [second.text for second in tokens[1:2]] == ["="]:
        cure = "outside a function, name a value with `const name = ...`"
    title = f"expected a declaration, found `{token.text}`"
    return Diagnostic(
        "error",
        "K1060",
        title,
        token.span,
        help=_respelling(token) or _misspelling(token, DECLARATIONS) or cure,
    )


def _expected(accepted: Set[str]) -> str:
    if "LITERAL" in accepted and "SIGN" in accepted:
        return "a type or a dimension" if "QUESTION" in accepted else "an expression"
    if "NAME" in accepted:
        return "a name"
    if "DOT" in accepted and "SIGN" in accepted:
        # A whole operand has been read. Any operator could follow, but what would end it is more useful.
        accepted = accepted - {"LPAR"} - ({"_EQUALS", "COLON"} if "COMPARE" in accepted else set())
    words = [word for kind, word in _WORDS.items() if kind in accepted] or ["a new line"]
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _cure(tokens: list[Token], at: int, token: Token, accepted: Set[str]) -> str | None:
    previous = tokens[at - 1]
    starts_statement = previous.type in ("_END", "LBRACE")
    if token.text == "//" and starts_statement:
        return "a comment starts with `#`"
    if previous.text == "\n" and token.type in ("STAR", "PRODUCT", "POWER", "COMPARE", "AND", "OR", "DOT"):
        return f"the line above has ended; put the `{token.text}` at its end to continue it"
    if token.type == "NAME" and previous.text in DECLARATIONS and at > 1:
        if previous.text == "fn":
            return f"inside a function, write `let {token.text} = fn(...) {{ ... }}`"
        return f"`{previous.text}` stands only at the top level of a file"
    if token.type == "_IS":
        return "`is` stands only in a type, as in `let a: f32[N, N] is lower = ...`"
    if previous.type == "_IS":
        return "`is` takes a format, a structure or a layout, as in `f32[N, N] is csr and lower`"
    if previous.text == "route" or (
        "_WHERE" in accepted and "COMPARE" not in accepted and "POWER" in accepted
    ):
        return "routing is written `route x to experts where router(x) top 2`"
    if "_GIVES" in accepted or "RETURN" in accepted:
        return "a clause is written `operation(a, b) => ...` or `return y => ...`"
    if tokens[0].type == "EFFECT" and token.type != "_WITH":
        return "an effect lists operations with no bodies, as in `effect Log { fn log(x: f32) }`"
    if token.type == "_REQUIRES" or previous.type in ("_REQUIRES", "_HAS"):
        return (
            "capabilities come last in a signature or a function type, as in `requires mma(bf16), simd(512)`"
        )
    if token.type == "_BY":
        return "`by` follows a range, as in `for k in 0..K by 64`"
    if token.type == "_WITH":
        return "`with` follows the signature of a declared function, a function type, or what is handled"
    if token.type == "_COMMA" and previous.text == "Pure":
        return "`Pure` means no effect, so it stands alone: leave it out to allow others"
    if token.type == "LPAR" and accepted == {"NAME", "RPAR"}:
        return "a parameter is a name; unpack a tuple in the body, with `let (a, b) = pair`"
    if previous.text in ('""', "''") and token.text[0] == previous.text[0]:
        return "there are no docstrings: a `#` comment above a declaration documents it"
    if previous.text == "f" and token.text[0] in "'\"":
        return 'there are no f-strings: `print("loss", x)` writes each argument'
    if respelling := _respelling(token) or _respelling(previous):
        return respelling
    if token.type == "NAME" or token.type == "LBRACE":
        # A misspelt keyword reads as a name, so it is the token after it that cannot come next.
        starts = at >= 2 and tokens[at - 2].type in ("_END", "LBRACE")
        if cure := (starts and _misspelling(previous, _STARTERS)) or _misspelling(token, _CONTINUERS):
            return cure
    if tokens[0].type == "IMPORT" and tokens[1:] and tokens[1].text in ("numpy", "torch", "jax", "math"):
        return (
            "builtins such as `sum` and `exp` need no import; for layers, `import std.nn { gelu, softmax }`"
        )
    if token.text in RESERVED and "NAME" in accepted and "SIGN" not in accepted:
        return f"`{token.text}` is a reserved word"
    if tokens[0].type == "IMPORT":
        return "an import lists its names, as in `import std.nn { gelu, softmax }`"
    if token.type == "IF" and "DOT" in accepted:
        return "a choice is written `if condition { a } else { b }`"
    if token.type == "FOR" and accepted & {"RBRACKET", "RPAR"}:
        return "Kina has no comprehensions; `vmap(fn(i) { ... })(iota(N))` stacks a value for each i"
    if token.type == "COLON" and "LBRACE" in accepted:
        return "a body stands between `{` and `}`"
    if token.type == "_EQUALS" and "COMPARE" in accepted:
        return "a comparison is `==`"
    if token.type == "_COMMA" and accepted & {"_END", "_IN", "_EQUALS"}:
        return "a tuple needs its parentheses: `(a, b)`"
    if token.type == "QUESTION":
        return "`?K` stands only in a type, as in `let kept: f32[?K] = ...`"
    if token.type == "_RANGE":
        return "`a..b` stands only in a `for`; a slice is `x[a:b]`, and `iota(N)` counts from 0"
    if "_END" in accepted and token.type in ("NAME", "BINDER", "FOR", "WHILE", "REQUIRE", "LITERAL"):
        return "a newline or `;` separates statements"
    return None


def _misspelling(token: Token, keywords: Iterable[str]) -> str | None:
    close = get_close_matches(token.text, list(keywords), n=1, cutoff=0.65) if token.type == "NAME" else []
    return f"did you mean `{close[0]}`?" if close and close[0] != token.text else None


def _respelling(token: Token) -> str | None:
    spelling = _OTHER_SPELLINGS.get(token.text)
    return spelling and f"in Kina, `{token.text}` is written `{spelling}`"
