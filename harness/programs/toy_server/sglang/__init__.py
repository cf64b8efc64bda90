"""A stand-in for SGLang, with the settings of ../serve.py. Run `python -m sglang.launch_server`.

Unlike in SGLang, its scheduler is in the server's process.
"""

from sglang.srt.environ import redirect_third_party_caches

__version__ = "0.0.0+toy"
redirect_third_party_caches()
