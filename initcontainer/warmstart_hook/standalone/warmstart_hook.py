"""With only this folder on PYTHONPATH, a program can import the hook's API, and nothing else of warmstart."""

import os

__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
