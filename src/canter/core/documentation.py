"""Reads the docstrings of settings, from which the flags' help and the config reference are made."""

import ast
import inspect
import itertools
import textwrap


def field_docs(kind: type) -> dict[str, str]:
    """The text under each field of a dataclass and its bases."""
    docs = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("canter."):
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            assert isinstance(definition, ast.ClassDef)
            for field, below in itertools.pairwise(definition.body):
                match field, below:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        docs[name] = " ".join(text.split())
    return docs
