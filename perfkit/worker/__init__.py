"""The processes that run user code.

This package is loaded into other interpreters under another name, so it uses relative imports, and needs only
the standard library until a suite asks for more.
"""
