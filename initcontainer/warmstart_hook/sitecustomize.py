"""Python imports this file at start-up, from the folder that warmstart puts first on PYTHONPATH.

A tracer's launcher may put its own `sitecustomize` before ours. So a copy lies there under each engine's name too.
"""

if "." not in __name__:
    from warmstart_hook.bootstrap import enter

    enter(__name__)
