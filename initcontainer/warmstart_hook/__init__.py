"""The part of warmstart that runs inside the engine. It uses the standard library alone, on Python 3.9 to 3.14.

It patches the engines in `engines/` as they are imported. Any other program calls `warmstart_hook.api`.
"""
