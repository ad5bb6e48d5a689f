"""The processes that run user code. Only `processes/` starts them, and nothing imports this package.

This package is loaded into other interpreters under another name, so it uses relative imports, and needs only
the standard library until a suite asks for more.
"""
